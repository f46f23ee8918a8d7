"""Copies and weighs the Python values that a writer is given."""

import copy
import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

SMALL = frozenset(
    {type(None), bool, int, float, complex, Decimal, datetime.date, datetime.datetime, datetime.timedelta}
    | {np.dtype(code).type for code in "?bhilqBHILQefdFDMm"}
)
_TEXT = frozenset({str, bytes, np.str_, np.bytes_})


def snapshot(value: Any) -> Any:
    """A copy that later changes to `value` do not reach."""
    kind = type(value)
    if kind in _TEXT or kind in SMALL:
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if kind is list:
        return value.copy() if SMALL.issuperset(map(type, value)) else list(map(snapshot, value))
    if kind is dict:
        return {key: snapshot(item) for key, item in value.items()}
    if kind is memoryview:
        return value.tobytes() if value.format == "B" and value.ndim == 1 else np.array(value)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return pa.concat_arrays(getattr(value, "chunks", [value]))
    if hasattr(value, "detach") and hasattr(value, "clone"):
        return value.detach().clone()  # A deep copy of a tensor's row takes the whole tensor.
    try:
        return copy.deepcopy(value)
    except TypeError:  # What cannot be copied is left for its codec to judge.
        return value


def size_of(value: Any) -> int:
    """Roughly the bytes that a cell takes."""
    kind = type(value)
    if kind in SMALL:
        return 8
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.nbytes
    if kind in _TEXT or kind is bytearray:
        return len(value)
    if isinstance(value, list | tuple):
        return 32 * len(value) if value and type(value[0]) in (int, float) else sum(map(size_of, value))
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return sum(map(size_of, value.flat))
    if hasattr(value, "nnz"):
        return 12 * value.nnz
    if hasattr(value, "getbands"):
        return value.width * value.height * len(value.getbands())
    attributes = getattr(value, "__dict__", {}).values()
    return getattr(value, "nbytes", None) or 64 + sum(getattr(part, "nbytes", 0) for part in attributes)
