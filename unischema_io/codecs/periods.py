"""pandas' periods, which Arrow holds as their numbers. We read each as the time at which it begins."""

import json
from string import digits

import numpy as np
import pyarrow as pa

from unischema_io.errors import SchemaError

_EXTENSION = "pandas.period"
_UNITS = {unit: unit for unit in ("M", "D", "h", "s", "ms", "us", "ns")} | {"min": "m", "B": "D"}
_UNITS |= {"H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}  # Before pandas 2.2.
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")

# NumPy's unit, how many of those a period takes, and the one with which period 0 begins.
_GRIDS = {
    **{name: (unit, 1, 0) for name, unit in _UNITS.items()},
    **{f"W-{last}": ("D", 7, place - 10) for place, last in enumerate(_DAYS)},
    **{
        f"{name}-{last}": ("M", months, place - 11)
        for name, months in (("Q", 3), ("Y", 12), ("A", 12))
        for place, last in enumerate(_MONTHS)
    },
    **dict.fromkeys(["Y-DEC", "A-DEC"], ("Y", 1, 0)),
}


def is_period(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) and kind.extension_name == _EXTENSION


def frequency_of(column: pa.Field) -> str | None:
    """None unless it holds periods. Until pandas has registered their type, pyarrow gives it as metadata."""
    if is_period(column.type):
        return str(column.type.freq)
    metadata = column.metadata or {}
    if metadata.get(b"ARROW:extension:name") != _EXTENSION.encode() or column.type != pa.int64():
        return None
    try:
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    except (ValueError, LookupError, TypeError):
        raise SchemaError(f"Column {column.name!r} holds periods, but does not say of what.") from None


def period_type(frequency: str) -> np.dtype:
    """The coarsest dtype that holds the starts."""
    return np.dtype(f"M8[{_grid(frequency)[0]}]")


def period_starts(numbers: np.ndarray, frequency: str) -> np.ndarray:
    if frequency.lstrip(digits) == "B":
        return np.busday_offset(np.datetime64(0, "D"), numbers)
    _, step, first = _grid(frequency)
    return (numbers * step + first).view(period_type(frequency))


def _grid(frequency: str) -> tuple[str, int, int]:
    base = frequency.lstrip(digits)  # Periods of "5min" are numbered by the minute too.
    if base not in _GRIDS:
        raise SchemaError(f"Periods of {frequency!r} are unknown. In pandas, `.dt.start_time` gives times.")
    return _GRIDS[base]
