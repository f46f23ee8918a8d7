"""`col`: conditions on fields, with SQL's rule for nulls and IEEE's for NaN."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.errors import SchemaError
from unischema_io.predicates.base import Condition, Predicate
from unischema_io.predicates.comparisons import (
    ColumnComparison,
    IsNull,
    Membership,
    literal_comparison,
    literal_reader,
)
from unischema_io.predicates.literals import NUMBER, plain
from unischema_io.predicates.nodes import IsTrue, Junction, Node, Not, Unknown
from unischema_io.predicates.operands import Operand
from unischema_io.schema import Unischema


class Column(Predicate):
    """A field, to be compared with a literal or another field. A boolean field is a predicate itself."""

    __array_ufunc__ = None  # Makes `np.int64(3) < col("x")` come here, with the literal's type intact.

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"col takes the name of a field, not {name!r:.80}.")
        self.name = name

    def __eq__(self, other: object) -> Predicate:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: object) -> Predicate:  # type: ignore[override]
        return self._compare("!=", other)

    def __lt__(self, other: Any) -> Predicate:
        return self._compare("<", other)

    def __le__(self, other: Any) -> Predicate:
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> Predicate:
        return self._compare(">", other)

    def __ge__(self, other: Any) -> Predicate:
        return self._compare(">=", other)

    def between(self, low: Any, high: Any) -> Predicate:
        """From `low` to `high`, both included."""
        return (self >= low) & (self <= high)

    def isin(self, values: Iterable[Any]) -> Predicate:
        """Equal to one of the values. As with `==`, neither None nor NaN equals anything."""
        literals = listed(values)
        return self._test(f".isin({reprlib.repr(literals)})", _sql_membership, literals)

    def is_null(self) -> Predicate:
        """Null, in a field of any type. NaN is not null."""
        return self._test(".is_null()", IsNull)

    def is_nan(self) -> Predicate:
        """NaN. Like a comparison, this is unknown for a null."""
        return self._test(".is_nan()", _is_nan)

    def __repr__(self) -> str:
        return f"col({self.name!r})"

    def _compile(self, schema: Unischema) -> Node:
        operand = Operand(schema, self.name)
        if operand.type != pa.bool_():
            raise SchemaError(
                f"{self!r} holds {operand.type}, so it is no condition. Compare it with a value."
            )
        return literal_comparison(operand, "==", True)

    def _compare(self, symbol: str, other: Any) -> Predicate:
        other = plain(other)
        if other is None:
            raise TypeError(
                f"A comparison with null is never true. Write {self!r}.is_null() or ~{self!r}.is_null()."
            )
        return Condition(f"{self!r} {symbol} {other!r}", partial(_comparison, self.name, symbol, other))

    def _test(self, text: str, build: Callable[..., Node], *arguments: Any) -> Predicate:
        return Condition(f"{self!r}{text}", partial(_on_field, self.name, build, arguments))


def col(name: str) -> Column:
    """Refer to a field in a predicate, as in `(col("label") < 10) & col("split").isin(["a", "b"])`."""
    return Column(name)


def listed(values: Iterable[Any]) -> list[Any]:
    """The literals of any collection."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"Expected a collection of values, but got {values!r:.80}. Put it in a list.")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = list(values) if pa.types.is_time(values.type) else values.to_pylist()
    elif isinstance(values, np.ndarray) and values.dtype.kind in "biuSU":
        values = values.tolist()
    return [value if type(value) in (int, str) else plain(value) for value in values]


def arrow_membership(column: Column, values: Iterable[Any]) -> Predicate:
    """`in` as pyarrow's filters mean it: never unknown, and None and NaN match themselves."""
    literals = listed(values)
    return column._test(f" in {reprlib.repr(literals)}", _arrow_membership, literals)


def two_valued(operand: Operand, test: Node, on_null: bool) -> Node:
    """A test that gives `on_null` for a null, instead of unknown."""
    return Junction(False, [test, IsNull(operand)]) if on_null else IsTrue(test)


def _on_field(name: str, build: Callable[..., Node], arguments: tuple[Any, ...], schema: Unischema) -> Node:
    return build(Operand(schema, name), *arguments)


def _comparison(name: str, symbol: str, other: Any, schema: Unischema) -> Node:
    if symbol == "!=":
        return Not(_comparison(name, "==", other, schema))
    operand = Operand(schema, name)
    if isinstance(other, Column):
        return ColumnComparison(operand, symbol, Operand(schema, other.name))
    return literal_comparison(operand, symbol, other)


def _values(operand: Operand, literals: list[Any]) -> list[Any]:
    read = literal_reader(operand)
    return [read(literal) for literal in literals if literal is not None]


def _sql_membership(operand: Operand, literals: list[Any]) -> Node:
    values = _values(operand, literals)
    test = Membership(operand, values)
    return test if len(values) == len(literals) else Junction(False, [test, Unknown()])


def _arrow_membership(operand: Operand, literals: list[Any]) -> Node:
    values = _values(operand, literals)
    test = Membership(operand, values, on_nan=any(value != value for value in values))
    return two_valued(operand, test, on_null=len(values) < len(literals))


def _is_nan(operand: Operand) -> Node:
    if operand.ordered_scale().kind != NUMBER:
        raise SchemaError(
            f"The field {operand.name!r} holds {operand.type}, which has no NaN. Use is_null()."
        )
    return Membership(operand, [], on_nan=True)
