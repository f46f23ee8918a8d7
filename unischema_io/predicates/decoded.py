"""Tests that statistics cannot see into, and among them those that need decoded cells."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs.faults import renumbered
from unischema_io.codecs.types import is_text
from unischema_io.errors import CellError
from unischema_io.predicates.nodes import Node
from unischema_io.predicates.operands import Operand
from unischema_io.predicates.statistics import Pieces, Verdict

# How many rows are held decoded at a time.
SCALAR_ROWS = 16_384
ARRAY_ROWS = 64
FAILURES = (CellError, pa.ArrowException)


class OpaqueTest(Node):
    """It prunes where its fields are constant in each piece, by running once for each distinct value."""

    costly = True

    @abstractmethod
    def evaluate(self, outcome: bool, batch: pa.RecordBatch) -> np.ndarray:
        """Mark the rows with this outcome, in a batch of just this node's fields."""

    def where(self, outcome: bool, batch: pa.RecordBatch, needed: np.ndarray | None) -> np.ndarray:
        batch = batch.select(self.fields)
        if needed is None or needed.all():
            return self.evaluate(outcome, batch)
        rows = np.flatnonzero(needed)
        found = np.zeros(batch.num_rows, bool)
        if len(rows):
            with renumbered(rows.__getitem__):
                found[rows] = self.evaluate(outcome, batch.take(arrays.wrap(rows)))
        return found

    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        if not all(pieces.statistics(name).constant for name in self.fields):
            return Verdict.undecided(len(pieces.rows))
        values, positions = distinct_constants(pieces, self.fields)
        possible, certain = Verdict.undecided(values.num_rows)
        try:
            possible = certain = self.evaluate(outcome, values)
        except FAILURES:
            # Another test may shield the value at fault. If none does, reading raises and names the row.
            for index in range(values.num_rows):
                with suppress(*FAILURES):
                    possible[index] = certain[index] = self.evaluate(outcome, values.slice(index, 1))[0]
        return Verdict(possible[positions], certain[positions])


class DecodedTest(OpaqueTest):
    """Hands a list of decoded cells for each field to `judge`, which returns a boolean for each row."""

    def __init__(
        self, operands: Sequence[Operand], judge: Callable[..., np.ndarray], source: object, user_code: bool
    ) -> None:
        self.operands, self.judge, self.source, self.calls_user_code = operands, judge, source, user_code
        self.fields = tuple(operand.name for operand in operands)
        self.chunk_rows = SCALAR_ROWS if all(operand.scale for operand in operands) else ARRAY_ROWS
        # Our own judges look at one field and nothing else, so they need not see a key twice.
        stored = operands[0].stored_type
        self.by_value = not user_code and (pa.types.is_integer(stored) or is_text(stored))

    def evaluate(self, outcome: bool, batch: pa.RecordBatch) -> np.ndarray:
        if self.by_value and batch.num_rows > ARRAY_ROWS:
            values, positions = _encode(batch.column(0))
            with renumbered(lambda value: np.argmax(positions == value)):
                return self._ask(outcome, pa.RecordBatch.from_arrays([values], list(self.fields)))[positions]
        return self._ask(outcome, batch)

    def _ask(self, outcome: bool, batch: pa.RecordBatch) -> np.ndarray:
        found = np.empty(batch.num_rows, bool)
        for start in range(0, batch.num_rows, self.chunk_rows):
            chunk = batch.slice(start, self.chunk_rows)
            with renumbered(partial(add, start)):
                columns = [_cells(operand, chunk) for operand in self.operands]
                found[start : start + self.chunk_rows] = self.judge(*columns)
        return found if outcome else ~found

    def identity(self) -> object:
        return self.fields, self.source


def ask_each_row(predicate: Any, names: Sequence[str], *columns: list[Any]) -> np.ndarray:
    """The judge that calls `do_include`."""
    answers: list[bool] = []
    try:
        for row in zip(*columns, strict=True):
            answers.append(bool(predicate.do_include(dict(zip(names, row, strict=True)))))
    except Exception as error:
        reason = f"the predicate on {', '.join(map(repr, names))} raised {type(error).__name__}: {error}"
        raise CellError(len(answers), reason) from error
    return np.array(answers, bool)


def distinct_constants(pieces: Pieces, names: Sequence[str]) -> tuple[pa.RecordBatch, np.ndarray]:
    """The distinct combinations of some constant fields, and which of them each piece has."""
    columns = [pieces.statistics(name).min for name in names]
    first = positions = np.zeros(len(pieces.rows), np.int64)
    for column in columns:
        values, codes = _encode(column)
        combined = positions * len(values) + codes
        _, first, positions = np.unique(combined, return_index=True, return_inverse=True)
    return pa.RecordBatch.from_arrays(columns, list(names)).take(arrays.wrap(first)), positions


def _encode(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells, null among them, and each row's index into those."""
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, arrays.view(encoded.indices, np.int32)


def _cells(operand: Operand, batch: pa.RecordBatch) -> list[Any]:
    """The values that rows hold in this field."""
    stored = batch.column(operand.name)
    if operand.field.shape:  # Arrays may be views of cached cells, and a user's function may change them.
        stored = pa.concat_arrays([stored])
    try:
        decoded = operand.codec.decode_column(operand.field, stored)
    except CellError as error:
        raise CellError(error.index, f"field {operand.name!r}: {error.reason}") from error.__cause__
    if not isinstance(decoded, np.ma.MaskedArray):
        return list(decoded)
    cells = list(decoded.data)
    for row in np.flatnonzero(np.ma.getmaskarray(decoded).any(axis=tuple(range(1, decoded.ndim)))):
        cells[row] = decoded[row] if decoded.ndim > 1 and stored[row].is_valid else None
    return cells
