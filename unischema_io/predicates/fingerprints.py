"""A digest of a predicate that is the same in every process, so that a checkpoint can recognise it.

Neither `hash`, `repr` nor a pickle will do: they vary with the hash seed, addresses and Python's version.
"""

import ast
import dis
import inspect
import linecache
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.cores import parsing_python

MAX_DEPTH = 100
PLAIN = (type(None), bool, int, float, complex, str, bytes)
_PYTHONS_MEMBER = re.compile(r"_.*_|_abc_impl|_is_protocol")


def fingerprint(value: object) -> str:
    """A digest of plain data, or of a function or object together with the values that it uses."""
    return _digest(_describe(value, {}, 0))


def _digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def _describe(value: Any, seen: dict[int, tuple[Any, str]], depth: int) -> str:
    """`seen` holds on to each object, so that no other can take its id."""
    if type(value) in PLAIN:
        return repr(value)
    if id(value) not in seen and depth < MAX_DEPTH:
        seen[id(value)] = value, "cycle"
        parts = [_describe(part, seen, depth + 1) for part in _parts(value)]
        if isinstance(value, set | frozenset | Mapping):
            parts.sort()
        seen[id(value)] = value, _digest(",".join(parts))
    return seen[id(value)][1] if id(value) in seen else "deep"


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, pa.Array):
        return [repr(value.to_pylist())]
    if isinstance(value, pa.Buffer):
        return [sha256(value).hexdigest()]
    if isinstance(value, np.ndarray | np.generic):
        data = value.tolist() if value.dtype.hasobject else sha256(value.tobytes()).hexdigest()
        return value.dtype.str, value.shape, data
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, re.Pattern):
        return value.pattern, value.flags
    if isinstance(value, type):
        is_own = value.__module__ not in sys.modules or _is_users_module(sys.modules[value.__module__])
        members = {
            name: part
            for name, part in vars(value).items()
            if _is_users_function(part) or (is_own and not _PYTHONS_MEMBER.fullmatch(name))
        }
        return value.__name__, members, value.__bases__ if members or is_own else None
    if isinstance(value, ModuleType):
        return [value.__name__]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # A lock, a file or a connection.
        return [type(value)]
    if isinstance(recipe, str):
        return [recipe, *_wrapped(value)]
    return type(value), [list(part) if isinstance(part, Iterator) else part for part in recipe[1:] if part]


def _is_users_code(module: str | None, path: str | None) -> bool:
    if path is None or f"{module}.".startswith("unischema_io."):
        return module == "__main__"
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return not path.startswith((*installed, "<frozen"))


def _is_users_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and _is_users_code(value.__module__, value.__code__.co_filename)


def _is_users_module(value: Any) -> bool:
    if not isinstance(value, ModuleType):
        return False
    own = vars(value)  # A package without __init__.py has only a folder.
    return _is_users_code(value.__name__, own.get("__file__") or next(iter(own.get("__path__", ())), None))


def _wrapped(value: Any) -> list[Any]:
    """The user's function below a library's decorator, such as `lru_cache`."""
    inner = inspect.unwrap(value)
    return [inner] if _is_users_function(inner) else []


def _function_parts(function: FunctionType) -> list[Any]:
    """Its text and the values that it uses. A library's function counts by name, to survive an upgrade."""
    code = function.__code__
    parts: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            parts.append(cell.cell_contents)
    if not _is_users_function(function):
        is_anonymous = "<" in function.__qualname__
        return [_source(code), *parts] if is_anonymous else [function.__name__, *_wrapped(function)]
    steps = list(_instructions(code))
    names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
    used = {name: function.__globals__[name] for name in names}
    modules = [*used.values(), *parts, *_imports(steps, function.__globals__)]
    return [_source(code) or _bytecode(steps), used | _taken_from(modules, steps), *parts]


def _imports(steps: list[dis.Instruction], scope: dict[str, Any]) -> Iterator[ModuleType]:
    """The user's modules that a function imports as it runs. They must count before its first run too."""
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):  # The function may allow for that.
                if level.argval or _is_users_package(step.argval.partition(".")[0]):
                    yield __import__(step.argval, scope, None, members.argval, level.argval)


def _is_users_package(name: str) -> bool:
    """Found out without importing it, which takes seconds for a framework."""
    if (spec := find_spec(name)) is None:
        return False
    paths = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return _is_users_code(name, next(iter(paths), None))


def _taken_from(values: list[Any], steps: list[dis.Instruction]) -> dict[str, Any]:
    """What a function may reach as `module.name`, in those values that are the user's modules."""
    names = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")}
    taken, waiting = {}, list(values)
    while waiting:
        if _is_users_module(module := waiting.pop()):
            for name in names & vars(module).keys():
                if (key := f"{module.__name__}.{name}") not in taken:
                    taken[key] = vars(module)[name]
                    waiting.append(taken[key])
    return taken


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _source(code: CodeType) -> str | None:
    """The text of just this function, without the rest of its line. None if it cannot be singled out."""
    text = "".join(linecache.getlines(inspect.getfile(code)))
    try:
        with parsing_python:
            nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:
        return None
    found = [
        node
        for node in nodes
        if isinstance(node, ast.Lambda | ast.FunctionDef)
        and getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    return ast.get_source_segment(text, found[0]) if len(found) == 1 else None


def _bytecode(steps: list[dis.Instruction]) -> list[Any]:
    """The last resort, since it differs between versions of Python."""
    return [(step.opname, None if isinstance(step.argval, CodeType) else step.argval) for step in steps]
