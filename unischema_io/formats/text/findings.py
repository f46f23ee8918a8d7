"""What was seen in a column, and the narrowest type that holds all of it unchanged."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import pyarrow as pa

from unischema_io import limits

# JSON, with the keys "kinds" (a sum of `Kind`), "item" (findings) and "fields" (findings by name).
Findings = dict[str, Any]


class Kind(IntEnum):
    INTEGER = 1
    NEGATIVE = 2
    BEYOND_FLOAT = 4  # An integer that float64 may round.
    BEYOND_SIGNED = 8
    FLOAT = 16
    BOOLEAN = 32
    TEXT = 64
    PLUS = 128  # An integer with a plus sign, as a telephone number has.
    PUNCTUATED = 256  # Such as 1,234, which the options do not explain.
    LIST = 512
    OBJECT = 1024


_OF_INTEGERS = Kind.INTEGER | Kind.NEGATIVE | Kind.BEYOND_FLOAT | Kind.BEYOND_SIGNED | Kind.PLUS


def joined(parts: Iterable[Findings]) -> Findings:
    total: Findings = {}
    for part in parts:
        _add(total, part, limits.COLUMNS)
    return total


def _add(total: Findings, part: Findings, most_keys: int = limits.OBJECT_KEYS) -> None:
    """One key more than `most_keys` is enough to tell that there are too many."""
    total["kinds"] = total.get("kinds", 0) | part.get("kinds", 0)
    if "item" in part:
        _add(total.setdefault("item", {}), part["item"])
    for name, field in part.get("fields", {}).items():
        if len(fields := total.setdefault("fields", {})) <= most_keys or name in fields:
            _add(fields.setdefault(name, {}), field)


def type_of(findings: Findings) -> pa.DataType:
    """Text is the type that holds anything."""
    kinds = findings.get("kinds", 0)
    if kinds == Kind.LIST:
        return pa.list_(type_of(findings.get("item", {})))
    if kinds == Kind.OBJECT and 0 < len(findings.get("fields", ())) <= limits.OBJECT_KEYS:
        return pa.struct({name: type_of(field) for name, field in findings["fields"].items()})
    if kinds == Kind.BOOLEAN:
        return pa.bool_()
    if not kinds or kinds & ~(_OF_INTEGERS | Kind.FLOAT):
        return pa.string()
    if kinds & Kind.FLOAT:
        return pa.string() if kinds & Kind.BEYOND_FLOAT else pa.float64()
    if kinds & Kind.NEGATIVE:
        return pa.string() if kinds & Kind.BEYOND_SIGNED else pa.int64()
    if kinds & Kind.PLUS:
        return pa.string()
    return pa.uint64() if kinds & Kind.BEYOND_SIGNED else pa.int64()


def is_punctuated_number(findings: Findings) -> bool:
    kinds = findings.get("kinds", 0)
    return bool(kinds & ~(_OF_INTEGERS | Kind.FLOAT) == Kind.PUNCTUATED)


def fits(findings: Findings, kind: pa.DataType) -> bool:
    """Whether a type that was inferred from other rows holds these values too."""
    kinds = findings.get("kinds", 0)
    if pa.types.is_string(kind) or not kinds:
        return True
    if pa.types.is_list(kind):
        return kinds == Kind.LIST and fits(findings.get("item", {}), kind.value_type)
    if pa.types.is_struct(kind):
        types = {field.name: field.type for field in kind}
        fields = findings.get("fields", {}).items()
        return kinds == Kind.OBJECT and all(
            name in types and fits(each, types[name]) for name, each in fields
        )
    implied = {pa.float64(): Kind.FLOAT, pa.int64(): Kind.NEGATIVE, pa.uint64(): Kind.BEYOND_SIGNED}
    return bool(type_of({"kinds": kinds | implied.get(kind, Kind.BOOLEAN)}) == kind)
