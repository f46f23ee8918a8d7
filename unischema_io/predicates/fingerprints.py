"""A digest of a predicate that is the same in every process, so that a checkpoint can recognise it.

Neither `hash`, `repr` nor a pickle will do: they vary with the hash seed, addresses and Python's version.
"""

import ast
import dis
import inspect
import linecache
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

MAX_DEPTH = 100
PLAIN = (type(None), bool, int, float, complex, str, bytes)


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
    if isinstance(value, type):
        methods = {name: part for name, part in vars(value).items() if _is_users_function(part)}
        return value.__name__, methods, value.__bases__ if methods else None
    if isinstance(value, ModuleType):
        return [value.__name__]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # A lock, a file or a connection.
        return [type(value)]
    if isinstance(recipe, str):
        return [recipe]
    return type(value), [list(part) if isinstance(part, Iterator) else part for part in recipe[1:] if part]


def _is_users_function(value: Any) -> bool:
    if not isinstance(value, FunctionType) or (value.__module__ or "").startswith("unischema_io."):
        return False
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return not value.__code__.co_filename.startswith((*installed, "<frozen"))


def _function_parts(function: FunctionType) -> list[Any]:
    """Its text and the values that it uses. A library's function counts by name, to survive an upgrade."""
    code = function.__code__
    parts: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            parts.append(cell.cell_contents)
    if not _is_users_function(function):
        is_anonymous = "<" in function.__qualname__
        return [_source(code), *parts] if is_anonymous else [function.__name__]
    steps = list(_instructions(code))
    names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
    return [_source(code) or _bytecode(steps), {name: function.__globals__[name] for name in names}, *parts]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _source(code: CodeType) -> str | None:
    """The text of just this function, without the rest of its line. None if it cannot be singled out."""
    text = "".join(linecache.getlines(inspect.getfile(code)))
    try:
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
