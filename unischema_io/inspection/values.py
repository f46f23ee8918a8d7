"""Values as people and JSON take them."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from unischema_io.messages import shortened

_SHOWN_ITEMS = 6


def brief(value: Any, width: int = 40) -> str:
    """A cell in one short line."""
    if value is None or value is np.ma.masked:
        return "null"
    if getattr(value, "ndim", 0) > 1 or hasattr(value, "nnz"):
        return f"{'sparse ' * hasattr(value, 'nnz')}{value.dtype}{list(value.shape)}"
    if isinstance(value, list) or getattr(value, "ndim", 0) > 0:
        items = ", ".join(brief(item) for item in value[:_SHOWN_ITEMS])
        count = f"({len(value):,}) " if len(value) > _SHOWN_ITEMS else ""
        return shortened(f"{count}[{items}{', …' if count else ''}]", width)
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    return shortened(str(value[:width] if isinstance(value, bytes) else value), width)


def jsonable(value: Any) -> Any:
    """Strict JSON: NaN, infinities, times and decimals become text, and bytes become Base64."""
    if type(value) in (int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) is list:
        return list(map(jsonable, value))
    if value is None or value is np.ma.masked:
        return None
    if isinstance(value, Mapping):
        return {key if isinstance(key, str) else str(jsonable(key)): jsonable(value[key]) for key in value}
    if hasattr(value, "tocoo"):
        sparse = value.tocoo()
        return jsonable({"shape": value.shape, "indices": sparse.col, "values": sparse.data})
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        value = value.tolist()
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return [jsonable(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    is_plain = isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)
