"""The tree that a predicate becomes once it is bound to a schema, and its logical connectives.

A row's outcome is true, false or unknown. A node is asked about one of the first two at a time, so that
negation only changes the question and the unknown outcome needs no array of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from unischema_io.predicates.statistics import Pieces, Verdict


class Node(ABC):
    """A test of rows. It holds no state that changes, so threads may share it."""

    fields: tuple[str, ...] = ()
    costly = False  # It decodes cells, so it should see as few rows as possible.
    calls_user_code = False

    @abstractmethod
    def where(self, outcome: bool, batch: pa.RecordBatch, needed: np.ndarray | None) -> np.ndarray:
        """A new array that marks the rows with this outcome. Outside `needed` it may hold anything."""

    @abstractmethod
    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        """What statistics tell of this outcome."""

    @abstractmethod
    def identity(self) -> object:
        """Everything that decides which rows are kept, for the fingerprint."""


class Unknown(Node):
    """Neither true nor false for any row, like a comparison with null."""

    def __init__(self, *fields: str) -> None:
        self.fields = fields

    def where(self, outcome: bool, batch: pa.RecordBatch, needed: np.ndarray | None) -> np.ndarray:
        return np.zeros(batch.num_rows, bool)

    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        return Verdict(*np.zeros((2, len(pieces.rows)), bool))

    def identity(self) -> object:
        return "unknown"


class Compound(Node):
    """A node made of others."""

    def __init__(self, parts: Iterable[Node]) -> None:
        self.parts = list(parts)
        self.fields = tuple(dict.fromkeys(name for part in self.parts for name in part.fields))
        self.costly = any(part.costly for part in self.parts)
        self.calls_user_code = any(part.calls_user_code for part in self.parts)


class Not(Compound):
    """SQL's NOT: unknown stays unknown."""

    def __init__(self, part: Node) -> None:
        super().__init__([part])

    def where(self, outcome: bool, batch: pa.RecordBatch, needed: np.ndarray | None) -> np.ndarray:
        return self.parts[0].where(not outcome, batch, needed)

    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        return self.parts[0].prune(not outcome, pieces)

    def identity(self) -> object:
        return "not", self.parts[0].identity()


class IsTrue(Compound):
    """SQL's IS TRUE: unknown becomes false, as in Petastorm's two-valued logic."""

    def __init__(self, part: Node) -> None:
        super().__init__([part])

    def where(self, outcome: bool, batch: pa.RecordBatch, needed: np.ndarray | None) -> np.ndarray:
        true = self.parts[0].where(True, batch, needed)
        return true if outcome else ~true

    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        true = self.parts[0].prune(True, pieces)
        return true if outcome else Verdict(~true.certain, ~true.possible)

    def identity(self) -> object:
        return "is true", self.parts[0].identity()


class Junction(Compound):
    """AND if `every`, else OR. Costly parts come last, and see only the rows that are still open."""

    def __init__(self, every: bool, parts: Iterable[Node]) -> None:
        super().__init__(sorted(parts, key=lambda part: part.costly))
        self.every = every

    def where(self, outcome: bool, batch: pa.RecordBatch, needed: np.ndarray | None) -> np.ndarray:
        needs_all = self.every == outcome
        join = np.logical_and if needs_all else np.logical_or
        found = np.full(batch.num_rows, needs_all)
        for part in self.parts:
            still_open = None
            if part.costly:
                still_open = found == needs_all
                if needed is not None:
                    still_open &= needed
            join(found, part.where(outcome, batch, still_open), out=found)
        return found

    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        needs_all = self.every == outcome
        join = np.logical_and if needs_all else np.logical_or
        found = np.full((2, len(pieces.rows)), needs_all)
        for part in self.parts:
            join(found, part.prune(outcome, pieces), out=found)
        return Verdict(*found)

    def identity(self) -> object:
        return "and" if self.every else "or", [part.identity() for part in self.parts]
