"""Reads a literal of any Python or NumPy type as a kind and an exact value."""

import datetime as dt
import math
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from unischema_io.codecs.columns import is_null

NUMBER = "a number"
TEXT = "a str or bytes"
INSTANT = "a date, datetime or np.datetime64"
DURATION = "a timedelta or np.timedelta64"
TIME = "a datetime.time"

SECONDS: dict[str, int | Fraction] = {
    "W": 604_800,
    "D": 86_400,
    "h": 3_600,
    "m": 60,
    **{
        unit: Fraction(1, 1000**power) for power, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
    },
}


def plain(literal: Any) -> Any:
    """The literal out of its wrapper, and None for each spelling of null."""
    if isinstance(literal, pa.Time64Scalar) and literal.type.unit == "ns" and (literal.value or 0) % 1000:
        literal = np.timedelta64(literal.value, "ns")  # `datetime.time` has no nanoseconds.
    elif isinstance(literal, pa.Scalar):
        literal = literal.as_py()
    elif type(literal) is np.ndarray and not literal.ndim:
        literal = literal[()]
    return None if is_null(literal) else literal


def exact(literal: Any) -> tuple[str | None, Any]:
    """The kind, or None for no known kind, and the value.

    Text becomes bytes and anything temporal a count of seconds. A number is an int or a Fraction, or a
    float if it is infinite or NaN.
    """
    if isinstance(literal, str):
        return TEXT, literal.encode("utf-8", "surrogatepass")
    if isinstance(literal, np.datetime64 | np.timedelta64):  # First, because timedelta64 is an np.integer.
        return _numpy_time(literal)
    if isinstance(literal, int | np.integer | np.bool_):
        return NUMBER, int(literal)
    if isinstance(literal, float | np.floating | Decimal | Fraction):
        try:
            return NUMBER, Fraction(*literal.as_integer_ratio())
        except OverflowError:
            return NUMBER, float(literal)
        except ValueError:
            return NUMBER, math.nan
    if isinstance(literal, bytes | bytearray):
        return TEXT, bytes(literal)
    if isinstance(literal, UUID):
        return TEXT, literal.bytes
    return _python_time(literal)


def _numpy_time(literal: np.datetime64 | np.timedelta64) -> tuple[str | None, Any]:
    is_instant = isinstance(literal, np.datetime64)
    if is_instant and np.datetime_data(literal.dtype)[0] in ("Y", "M"):
        literal = literal.astype("datetime64[D]")
    unit, multiple = np.datetime_data(literal.dtype)
    if unit not in SECONDS:
        return None, None
    return INSTANT if is_instant else DURATION, int(literal.astype(np.int64)) * multiple * SECONDS[unit]


def _python_time(literal: Any) -> tuple[str | None, Any]:
    if hasattr(literal, "asm8"):  # A pandas Timestamp or Timedelta, which may hold nanoseconds.
        return _numpy_time(literal.asm8)
    if isinstance(literal, dt.datetime):
        zone = None if literal.utcoffset() is None else dt.timezone.utc
        return INSTANT, _seconds(literal - dt.datetime(1970, 1, 1, tzinfo=zone))
    if isinstance(literal, dt.date):
        return INSTANT, _seconds(literal - dt.date(1970, 1, 1))
    if isinstance(literal, dt.timedelta):
        return DURATION, _seconds(literal)
    if isinstance(literal, dt.time) and literal.tzinfo is None:
        return TIME, _seconds(dt.datetime.combine(dt.date.min, literal) - dt.datetime.min)
    return None, None


def _seconds(span: dt.timedelta) -> Fraction:
    return Fraction(span // dt.timedelta(microseconds=1), 10**6)
