"""Tests that statistics cannot see into, and among them those that need decoded cells."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.errors import CellError
from unischema_io.predicates.nodes import Node
from unischema_io.predicates.operands import Operand
from unischema_io.predicates.statistics import Pieces, Verdict

# How many rows are held decoded at a time.
SCALAR_ROWS = 16_384
ARRAY_ROWS = 64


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
        try:
            found[rows] = self.evaluate(outcome, batch.take(arrays.wrap(rows)))
        except CellError as error:
            raise CellError(int(rows[error.index]), error.reason) from error.__cause__
        return found

    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        if not all(pieces.statistics(name).constant for name in self.fields):
            return Verdict.undecided(len(pieces.rows))
        values, positions = distinct_constants(pieces, self.fields)
        possible, certain = Verdict.undecided(values.num_rows)
        for index in range(values.num_rows):
            try:
                possible[index] = certain[index] = self.evaluate(outcome, values.slice(index, 1))[0]
            except (CellError, pa.ArrowException):
                continue  # Another test may shield this value. If none does, reading raises and names the row.
        return Verdict(possible[positions], certain[positions])


class DecodedTest(OpaqueTest):
    """Hands decoded columns to `judge`, which returns a boolean for each row."""

    def __init__(
        self, operands: Sequence[Operand], judge: Callable[..., np.ndarray], source: object, user_code: bool
    ) -> None:
        self.operands, self.judge, self.source, self.calls_user_code = operands, judge, source, user_code
        self.fields = tuple(operand.name for operand in operands)
        self.chunk_rows = SCALAR_ROWS if all(operand.scale for operand in operands) else ARRAY_ROWS

    def evaluate(self, outcome: bool, batch: pa.RecordBatch) -> np.ndarray:
        found = np.empty(batch.num_rows, bool)
        for start in range(0, batch.num_rows, self.chunk_rows):
            chunk = batch.slice(start, self.chunk_rows)
            try:
                columns = [_decode(operand, chunk) for operand in self.operands]
                found[start : start + self.chunk_rows] = self.judge(*columns)
            except CellError as error:
                raise CellError(start + error.index, error.reason) from error.__cause__
        return found if outcome else ~found

    def identity(self) -> object:
        return self.fields, self.source


def ask_each_row(predicate: Any, names: Sequence[str], *columns: Any) -> np.ndarray:
    """The judge that calls `do_include`."""
    answers: list[bool] = []
    rows = zip(*map(cells, columns), strict=True)
    try:
        for row in rows:
            answers.append(bool(predicate.do_include(dict(zip(names, row, strict=True)))))
    except Exception as error:
        reason = f"the predicate on {', '.join(map(repr, names))} raised {type(error).__name__}: {error}"
        raise CellError(len(answers), reason) from error
    return np.array(answers, bool)


def cells(column: Any) -> list[Any]:
    """A decoded column as the values that rows hold."""
    if not isinstance(column, np.ma.MaskedArray):
        return list(column)
    nulls = np.ma.getmaskarray(column).all(axis=tuple(range(1, column.ndim)))
    return [None if null else cell for cell, null in zip(column.data, nulls.tolist(), strict=True)]


def distinct_constants(pieces: Pieces, names: Sequence[str]) -> tuple[pa.RecordBatch, np.ndarray]:
    """The distinct combinations of some constant fields, and which of them each piece has."""
    columns = [pieces.statistics(name).min for name in names]
    first = positions = np.zeros(len(pieces.rows), np.int64)
    for column in columns:
        encoded = column.dictionary_encode(null_encoding="encode")
        combined = positions * len(encoded.dictionary) + arrays.view(encoded.indices, np.int32)
        _, first, positions = np.unique(combined, return_index=True, return_inverse=True)
    return pa.RecordBatch.from_arrays(columns, list(names)).take(arrays.wrap(first)), positions


def _decode(operand: Operand, batch: pa.RecordBatch) -> Any:
    try:
        return operand.codec.decode_column(operand.field, batch.column(operand.name))
    except CellError as error:
        raise CellError(error.index, f"field {operand.name!r}: {error.reason}") from error
