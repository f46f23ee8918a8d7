"""The keys of an index: one spelling for each value, and its form in JSON."""

import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from unischema_io.errors import SchemaError


def key_of(value: Any) -> Any:
    """A value that equals, and hashes like, every other spelling of this one."""
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    if isinstance(value, datetime.date | datetime.timedelta):
        kind = np.datetime64 if isinstance(value, datetime.date) else np.timedelta64
        value = kind(getattr(value, "asm8", value))  # pandas' own hold nanoseconds.
    if isinstance(value, np.datetime64 | np.timedelta64):
        coarse = value.astype(f"{value.dtype.char}8[us]")  # NumPy 1 hashes a time by its bare count.
        return coarse if coarse == value else value.astype(f"{value.dtype.char}8[ns]")
    return value.item() if isinstance(value, np.generic) else value


def key_to_json(key: Any) -> Any:
    if isinstance(key, np.datetime64 | np.timedelta64):
        return {key.dtype.name: int(key.astype(np.int64))}
    if isinstance(key, bytes):
        return {"bytes": key.hex()}
    if isinstance(key, Decimal) or (isinstance(key, float) and not np.isfinite(key)):
        return {"decimal" if isinstance(key, Decimal) else "float": str(key)}
    if key is None or isinstance(key, str | int | float):
        return key
    raise SchemaError(f"An index holds numbers, strings, bytes, decimals and times, but not {key!r}.")


def key_from_json(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    [(kind, value)] = stored.items()
    if kind.startswith(("datetime64[", "timedelta64[")):
        return np.int64(value).astype(kind)
    parse: Any = {"bytes": bytes.fromhex, "decimal": Decimal, "float": float}[kind]
    return parse(value)
