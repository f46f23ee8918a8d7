"""The tests that run on whole columns without decoding them, and prune by bounds."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.errors import SchemaError
from unischema_io.predicates.keysets import KeySet
from unischema_io.predicates.literals import NUMBER, exact
from unischema_io.predicates.nodes import Node
from unischema_io.predicates.operands import Operand, Span, is_valid
from unischema_io.predicates.scales import Floats, Keys, common_keys, compare
from unischema_io.predicates.statistics import Pieces, Verdict

OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class IsNull(Node):
    """True for a null cell of any type, and false for every other."""

    def __init__(self, operand: Operand) -> None:
        self.operand, self.fields = operand, (operand.name,)

    def where(self, outcome: bool, batch: pa.RecordBatch, needed: np.ndarray | None) -> np.ndarray:
        return is_valid(batch.column(self.operand.name)) != outcome

    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        nulls = self.operand.null_counts(pieces)
        none, every = nulls == 0, nulls == pieces.rows
        return Verdict(~none, every) if outcome else Verdict(~every, none)

    def identity(self) -> object:
        return "is null", self.fields


class ValueTest(Node):
    """A test of one ordered field. It is unknown for null, and `on_nan` for NaN."""

    on_nan = False

    def __init__(self, operand: Operand) -> None:
        self.operand, self.fields, self.scale = operand, (operand.name,), operand.ordered_scale()

    @abstractmethod
    def holds(self, keys: Keys) -> np.ndarray:
        """Which keys pass."""

    @abstractmethod
    def settle(self, span: Span) -> tuple[np.ndarray, np.ndarray]:
        """Where every value within the bounds passes, and where none does."""

    def where(self, outcome: bool, batch: pa.RecordBatch, needed: np.ndarray | None) -> np.ndarray:
        column = self.operand.column(batch)
        return _known_rows(outcome, self.holds(self.scale.keys(column)), column)

    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        span = self.operand.span(pieces)
        return _verdict(outcome, *self.settle(span), self.on_nan, span)


class Threshold(ValueTest):
    """`<`, `<=`, `>` or `>=` against a key."""

    def __init__(self, operand: Operand, symbol: str, key: Any) -> None:
        super().__init__(operand)
        self.symbol, self.key, self.packed = symbol, key, self.scale.pack([key])[0]

    def holds(self, keys: Keys) -> np.ndarray:
        return compare(self.symbol, keys, self.packed)

    def settle(self, span: Span) -> tuple[np.ndarray, np.ndarray]:
        def surely(symbol: str) -> np.ndarray:
            bound, known = _furthest(span, upwards="<" in symbol)
            return compare(symbol, bound, self.packed) & known

        return surely(self.symbol), surely(OPPOSITE[self.symbol])

    def identity(self) -> object:
        return self.symbol, self.fields, self.key


class Membership(ValueTest):
    """Equality with any of some exact values. One that the field cannot hold matches nothing."""

    def __init__(self, operand: Operand, values: Sequence[Any], on_nan: bool = False) -> None:
        super().__init__(operand)
        self.on_nan = on_nan and isinstance(self.scale, Floats)
        self.keys = KeySet(self.scale, values)

    def holds(self, keys: Keys) -> np.ndarray:
        found = self.keys.contains(keys)
        return found | np.isnan(keys) if self.on_nan else found

    def settle(self, span: Span) -> tuple[np.ndarray, np.ndarray]:
        first = np.where(span.has_low, self.keys.count("<", span.low), 0)
        last = np.where(span.has_high, self.keys.count("<=", span.high), len(self.keys.members))
        one_value = compare("==", span.low, span.high) & span.has_low & span.has_high
        return one_value & (first < last), first >= last

    def identity(self) -> object:
        return "in", self.fields, self.keys.members, self.on_nan


class ColumnComparison(Node):
    """One field against another of the same row."""

    def __init__(self, left: Operand, symbol: str, right: Operand) -> None:
        if left.ordered_scale().kind != right.ordered_scale().kind:
            raise SchemaError(
                f"Field {left.name!r} ({left.type}) cannot be compared with {right.name!r} ({right.type})."
            )
        self.left, self.symbol, self.right = left, symbol, right
        self.fields = tuple(dict.fromkeys((left.name, right.name)))

    def where(self, outcome: bool, batch: pa.RecordBatch, needed: np.ndarray | None) -> np.ndarray:
        left, right = self.left.column(batch), self.right.column(batch)
        keys = self.left.ordered_scale().keys(left), self.right.ordered_scale().keys(right)
        return _known_rows(outcome, self._compare(self.symbol, *keys), left, right)

    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        left, right = self.left.span(pieces), self.right.span(pieces)

        def surely(symbol: str) -> np.ndarray:
            ours, ours_known = _furthest(left, upwards="<" in symbol)
            theirs, theirs_known = _furthest(right, upwards=">" in symbol)
            return self._compare(symbol, ours, theirs) & ours_known & theirs_known

        if self.symbol == "==":
            always, never = surely("<=") & surely(">="), surely("<") | surely(">")
        else:
            always, never = surely(self.symbol), surely(OPPOSITE[self.symbol])
        return _verdict(outcome, always, never, False, left, right)

    def identity(self) -> object:
        return self.symbol, self.left.name, self.right.name

    def _compare(self, symbol: str, left: Keys, right: Keys) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # NaN among Python objects sets the flag.
            return compare(symbol, *common_keys(self.left.scale, left, self.right.scale, right))


def literal_reader(operand: Operand) -> Callable[[Any], Any]:
    """A function that gives the exact value which a literal means for this field, and checks its kind."""
    scale = operand.ordered_scale()

    def read(literal: Any) -> Any:
        if type(literal) is int and scale.kind == NUMBER:
            return literal
        kind, value = exact(literal)
        if not scale.takes(kind):
            raise SchemaError(
                f"The field {operand.name!r} holds {operand.type}, which cannot be compared with "
                f"{literal!r:.80} ({type(literal).__name__}). Give {scale.kind}."
            )
        return scale.intended(literal, value)

    return read


def literal_comparison(operand: Operand, symbol: str, literal: Any) -> Node:
    """A comparison with any literal, as a test that needs only keys of the field's own scale."""
    value = literal_reader(operand)(literal)
    if symbol == "==" or value != value:
        return Membership(operand, [value])
    below, above = operand.ordered_scale().neighbours(value)
    if below == above:
        return Threshold(operand, symbol, below)
    symbol, key = ("<=", below) if "<" in symbol else (">=", above)
    return Membership(operand, []) if key is None else Threshold(operand, symbol, key)


def _furthest(span: Span, upwards: bool) -> tuple[Keys, np.ndarray]:
    return (span.high, span.has_high) if upwards else (span.low, span.has_low)


def _known_rows(outcome: bool, holds: np.ndarray, *columns: pa.Array) -> np.ndarray:
    found = holds if outcome else ~holds
    for column in columns:
        if column.null_count:
            found &= is_valid(column)
    return found


def _verdict(outcome: bool, always: np.ndarray, never: np.ndarray, on_nan: bool, *spans: Span) -> Verdict:
    """Add the cells that bounds leave out, nulls and NaN, to what the bounds say of the others."""
    surely, surely_not = (always, never) if outcome else (never, always)
    may_value = np.all([span.may_value for span in spans], axis=0)
    may_null = np.any([span.may_null for span in spans], axis=0)
    may_nan = np.any([span.may_nan for span in spans], axis=0)
    may_nan &= np.all([span.may_value | span.may_nan for span in spans], axis=0)  # Null outweighs NaN.
    possible = may_value & ~surely_not
    certain = (surely | ~may_value) & ~may_null
    return (
        Verdict(possible | may_nan, certain) if on_nan == outcome else Verdict(possible, certain & ~may_nan)
    )
