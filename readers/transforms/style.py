"""Tells a function written for pandas from one written for a dict of arrays, without running it."""

import dis
import inspect
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

_FRAME_WORDS = {"df", "pdf", "pd", "pandas", "dataframe"}
_LOADS = ("LOAD_FAST", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
# These make masks and lists, which a dict does not take as keys.
_SELECTORS = ("COMPARE_OP", "UNARY_INVERT", "BUILD_LIST", "LIST_EXTEND")
_ARRAY_NAMES = {*dir(np.ma.MaskedArray), *dir(np.ndarray)}
_SPARSE_NAMES = {"toarray", "todense", "tocoo", "tocsc", "tocsr", "indices", "indptr", "nnz", "multiply"}


def wants_frame(func: Callable[..., Any]) -> bool:
    """Goes by the parameter's annotation, then by its name, then by what the function does with it."""
    try:
        parameter = next(iter(inspect.signature(func).parameters.values()))
    except (StopIteration, TypeError, ValueError):
        return False
    annotation = str(parameter.annotation).lower()
    if "dataframe" in annotation or "dict" in annotation or "mapping" in annotation:
        return "dataframe" in annotation
    if _FRAME_WORDS & set(parameter.name.lower().split("_")):
        return True
    while isinstance(func, partial):
        func = func.func
    func = inspect.unwrap(func)
    code = getattr(func, "__code__", None) or getattr(type(func).__call__, "__code__", None)
    return code is not None and _uses_as_frame(code, parameter.name)


def _uses_as_frame(code: CodeType, name: str) -> bool:
    steps = _steps(code)
    for at, (operation, argument, _) in enumerate(steps):
        if argument != name:
            continue
        if operation.startswith(("STORE_FAST", "STORE_DEREF")):
            return False
        if not operation.startswith(_LOADS):
            continue
        following, attribute, _ = steps[at + 1]
        if following in _ATTRIBUTES and not hasattr(dict, attribute):
            return True
        if any(step[:2] == ("LOAD_GLOBAL", "len") for step in steps[at - 1 : at]) and "CALL" in following:
            return True
        end = _subscript_end(steps, at)
        if end is not None:
            following, attribute, _ = steps[end + 1]
            is_unknown = following in _ATTRIBUTES and attribute not in _ARRAY_NAMES | _SPARSE_NAMES
            if is_unknown or steps[end - 1][0] in _SELECTORS:
                return True
    return False


def _steps(code: CodeType) -> list[tuple[str, Any, int]]:
    """Each instruction's name, argument and effect on the stack. Those that Python fuses are taken apart."""
    steps: list[tuple[str, Any, int]] = []
    for step in dis.get_instructions(code):
        if "FAST" in step.opname and isinstance(step.argval, tuple):
            kinds = [word for word in step.opname.split("_") if word in ("LOAD", "STORE")]
            pairs = zip(kinds, step.argval, strict=True)
            steps += [(f"{kind}_FAST", name, 1 if kind == "LOAD" else -1) for kind, name in pairs]
        elif step.opname != "EXTENDED_ARG":
            operation = "BINARY_SUBSCR" if (step.opname, step.argrepr) == ("BINARY_OP", "[]") else step.opname
            steps.append((operation, step.argval, dis.stack_effect(step.opcode, step.arg)))
    return steps


def _subscript_end(steps: list[tuple[str, Any, int]], start: int) -> int | None:
    """Where `value[key]` is complete, if that is what becomes of the value loaded at `start`."""
    above = 0
    for at in range(start + 1, len(steps)):
        above += steps[at][2]
        if above <= 0:
            return at if steps[at][0] == "BINARY_SUBSCR" and not above else None
    return None
