"""A predicate as users build it, and as a reader uses it once the schema is known."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.errors import SchemaError
from unischema_io.predicates.decoded import DecodedTest, ask_each_row
from unischema_io.predicates.fingerprints import fingerprint
from unischema_io.predicates.nodes import Junction, Node, Not
from unischema_io.predicates.operands import Operand
from unischema_io.predicates.statistics import Pieces, Statistics, Verdict
from unischema_io.schema import Unischema


class BoundPredicate:
    """A predicate that was checked against a schema. Threads may share it.

    `fields` are the columns that it reads. `fingerprint` identifies the selection across processes. If it
    `calls_user_code`, that code may also depend on things that no fingerprint sees, such as a file.
    """

    def __init__(self, root: Node) -> None:
        if not root.fields:
            raise SchemaError("The predicate uses no field. It needs at least one.")
        self._root = root
        self.fields = root.fields
        self.calls_user_code = root.calls_user_code
        self.fingerprint = fingerprint(root.identity())

    def mask(self, batch: pa.RecordBatch) -> np.ndarray:
        """Which rows to keep, given their stored columns. Raises `CellError` if a row's test fails."""
        return self._root.where(True, batch, None)

    def prune(self, rows: np.ndarray, statistics: Callable[[str], Statistics]) -> Verdict:
        """For pieces with these row counts: which may hold a row to keep, and which surely hold no other."""
        if not len(rows):
            return Verdict.undecided(0)
        possible, certain = self._root.prune(True, Pieces(rows, cache(statistics)))
        possible = possible & (rows > 0)
        return Verdict(possible, certain & possible)


class Predicate(ABC):
    """A condition on rows. Join conditions with `&` and `|`, and negate one with `~`."""

    @abstractmethod
    def _compile(self, schema: Unischema) -> Node: ...

    def bind(self, schema: Unischema) -> BoundPredicate:
        """Check names and literals against a schema. Raises `SchemaError`."""
        return BoundPredicate(self._compile(schema))

    def conditions(self) -> list[Predicate]:
        """Predicates that a kept row meets, one and all."""
        return [self]

    def __and__(self, other: Any) -> Predicate:
        return Joined(True, [self, other])

    def __rand__(self, other: Any) -> Predicate:
        return Joined(True, [other, self])

    def __or__(self, other: Any) -> Predicate:
        return Joined(False, [self, other])

    def __ror__(self, other: Any) -> Predicate:
        return Joined(False, [other, self])

    def __invert__(self) -> Predicate:
        return Condition(f"~({self!r})", partial(_negated, self))

    def __bool__(self) -> bool:
        raise TypeError(
            "A predicate has no truth value. Write (a) & (b), (a) | (b) and ~(a) for and, or and not; "
            "col('x').between(low, high) for low <= col('x') <= high; and col('x').isin(values) for in."
        )


class Condition(Predicate):
    """A predicate given by its text and by the function that compiles it."""

    def __init__(self, text: str, compile: Callable[[Unischema], Node]) -> None:
        self._text, self._compiler = text, compile

    def _compile(self, schema: Unischema) -> Node:
        return self._compiler(schema)

    def __repr__(self) -> str:
        return self._text


class Joined(Predicate):
    """AND if `every`, else OR. A chain stays flat, so that thousands of terms need no deep recursion."""

    def __init__(self, every: bool, parts: Iterable[Any]) -> None:
        self._every = every
        self._parts: list[Predicate] = []
        for part in map(coerce, parts):
            self._parts += part._parts if isinstance(part, Joined) and part._every == every else [part]

    def conditions(self) -> list[Predicate]:
        if not self._every and len(self._parts) != 1:
            return [self]
        return [condition for part in self._parts for condition in part.conditions()]

    def _compile(self, schema: Unischema) -> Node:
        return Junction(self._every, (part._compile(schema) for part in self._parts))

    def __repr__(self) -> str:
        return (" & " if self._every else " | ").join(f"({part!r})" for part in self._parts)


class PredicateBase(Predicate):
    """The base of a predicate that is asked about each row, as in Petastorm."""

    @abstractmethod
    def get_fields(self) -> Collection[str]:
        """The names of the fields that `do_include` needs."""

    @abstractmethod
    def do_include(self, values: Mapping[str, Any]) -> Any:
        """Whether to keep the row that has these decoded values."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # An inherited shortcut would bypass the subclass's own test.
        if "_compile" not in vars(cls):
            cls._compile = PredicateBase._compile  # type: ignore[method-assign]

    def _compile(self, schema: Unischema) -> Node:
        return _row_by_row(self, schema)

    def __bool__(self) -> bool:
        return True  # Petastorm programs write `if predicate:`.


def coerce(predicate: Any) -> Predicate:
    """Any accepted kind of predicate as one of ours."""
    if isinstance(predicate, Predicate):
        return predicate
    if hasattr(predicate, "get_fields") and hasattr(predicate, "do_include"):
        return Condition(repr(predicate), partial(_row_by_row, predicate))
    compute = sys.modules.get("pyarrow.compute")
    if compute and isinstance(predicate, compute.Expression):
        from unischema_io.predicates.arrow import compile_expression  # It imports pandas.

        return Condition(str(predicate), partial(compile_expression, predicate))
    if callable(predicate):
        hint = "Wrap a function as in_lambda(['x'], function)."
    elif isinstance(predicate, list | tuple):
        hint = "Pass tuples as filters=, and join predicates with & or |."
    else:
        hint = "Write conditions with col, each in parentheses: (col('x') > 1) & (col('y') == 'a')."
    raise TypeError(f"{predicate!r:.80} is not a predicate. {hint}")


def _negated(predicate: Predicate, schema: Unischema) -> Node:
    return Not(predicate._compile(schema))


def _row_by_row(predicate: Any, schema: Unischema) -> Node:
    names = sorted(set(predicate.get_fields()))
    if not names:
        raise SchemaError(
            f"get_fields() of {type(predicate).__name__} names no field. It needs at least one."
        )
    operands = [Operand(schema, name) for name in names]
    return DecodedTest(operands, partial(ask_each_row, predicate, names), predicate, user_code=True)
