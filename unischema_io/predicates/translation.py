"""Rewrites simple pyarrow expressions with `col`, so that statistics can prune for them.

An expression shows its structure only as text, which is ambiguous and may change. So it is built again from
what was read, and the reading is used only if pyarrow finds the two equal.
"""

import datetime as dt
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unischema_io.codecs.types import is_text
from unischema_io.predicates.base import Predicate
from unischema_io.predicates.expressions import arrow_membership, col
from unischema_io.predicates.filters import OPERATORS
from unischema_io.predicates.operands import Operand


def translate(expression: pc.Expression, operands: Sequence[Operand]) -> Predicate | None:
    """The same condition, if it only joins tests of fields against literals of their own type."""
    try:
        rebuilt, predicate = _Parser(str(expression), operands).condition()
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    return predicate if rebuilt.equals(expression) else None


class _Parser:
    def __init__(self, text: str, operands: Sequence[Operand]) -> None:
        self.text, self.position = text, 0
        self.types = {operand.name: operand.type for operand in operands if operand.scale}
        self.name = f"({'|'.join(map(re.escape, self.types)) or '(?!)'})"

    def take(self, pattern: str) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self.text, self.position):
            self.position = match.end()
        return match

    def condition(self) -> tuple[pc.Expression, Predicate]:
        if match := self.take(rf'\({self.name} (==|!=|<=?|>=?) ("(?:[^"\\]|\\.)*"|[^()]+)\)'):
            name, symbol, text = match.groups()
            compare, value = OPERATORS[symbol], _literal(text, self.types[name])
            return compare(pc.field(name), value), compare(col(name), value)
        if match := self.take(rf"is_in\({self.name}, {{value_set=\w+:(\[[^\]]*\]), \w+=MATCH}}\)"):
            name, values = match[1], json.loads(match[2])
            kind = self.types[name]
            plain_type = int if pa.types.is_integer(kind) else str if is_text(kind) else None
            if any(type(value) is not plain_type for value in values):
                raise ValueError("pyarrow would cast the values, or tell 0.0 from -0.0")
            return pc.field(name).isin(values), arrow_membership(col(name), values)
        if match := self.take(rf"is_null\({self.name}, {{nan_is_null=false}}\)"):
            return pc.field(match[1]).is_null(), col(match[1]).is_null()
        if match := self.take(rf"is_valid\({self.name}\)"):
            return pc.field(match[1]).is_valid(), ~col(match[1]).is_null()
        if self.take(r"invert\("):
            theirs, ours = self.condition()
            if self.take(r"\)"):
                return ~theirs, ~ours
        elif self.take(r"\("):
            theirs, ours = self.condition()
            if match := self.take(" (and|or) "):
                theirs_too, ours_too = self.condition()
                self.take(r"\)")
                if match[1] == "and":
                    return theirs & theirs_too, ours & ours_too
                return theirs | theirs_too, ours | ours_too
        raise ValueError("not a simple condition")


def _literal(text: str, column: pa.DataType) -> Any:
    """Raises `ValueError` where pyarrow might convert the column, and so differ from an exact comparison."""
    if column == pa.date32():
        return dt.date.fromisoformat(text)
    if pa.types.is_timestamp(column):
        return dt.datetime.fromisoformat(text.replace("Z", "+00:00"))
    value = json.loads(text)
    if pa.types.is_floating(column) and type(value) is float:
        return np.float64(value)  # pyarrow does not round it to the column's precision.
    is_number = pa.types.is_integer(column) or pa.types.is_floating(column)
    if {int: is_number, str: is_text(column), bool: column == pa.bool_()}.get(type(value)):
        return value
    raise ValueError("a literal of another type")
