"""How an epoch's rows are dealt to ranks and cut into steps, so that every rank takes the same number."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Steps:
    """The steps of all ranks over `total` rows. A `batch_size` of None stands for a row reader."""

    total: int
    shard_count: int
    batch_size: int | None
    last_batch: str

    def __post_init__(self) -> None:
        fewest = self.total // self.shard_count
        if self.last_batch == "keep" and self.batch_size is not None and fewest < self.most:
            raise ValueError(
                f"{self.total} rows cannot give each of {self.shard_count} ranks {self.most} batches, which "
                'they need to stay in step. Pass last_batch="drop" or last_batch="pad".'
            )

    @property
    def most(self) -> int:
        """The number of steps in the epoch. Only a row reader that keeps every row may take one fewer."""
        size = self.batch_size or 1
        if self.last_batch == "drop":
            return self.total // self.shard_count // size
        return -(-self.total // (self.shard_count * size))

    def count(self, rank: int) -> int:
        return self.rows(rank) if self.last_batch == "keep" and self.batch_size is None else self.most

    def share(self, rank: int) -> tuple[int, int]:
        """The rank's range of the tape."""
        return self.total * rank // self.shard_count, self.total * (rank + 1) // self.shard_count

    def rows(self, rank: int) -> int:
        start, stop = self.share(rank)
        return stop - start

    def positions(self, rank: int, first: int, last: int) -> np.ndarray:
        """How many of its rows the rank has consumed before each step from `first` to `last` inclusive."""
        size, rows, steps = self.batch_size or 1, self.rows(rank), np.arange(first, last + 1)
        positions = np.minimum(steps * size, rows)
        if self.last_batch == "keep" and self.batch_size is not None and rows == (self.most - 1) * size:
            # This rank is a row short of a last batch, so it halves the one before.
            positions[steps == self.most - 1] -= size // 2
        return positions

    def position(self, rank: int, step: int) -> int:
        return int(self.positions(rank, step, step)[0])


@dataclass(frozen=True)
class PieceSteps(Steps):
    """A step for each run of a lone rank's tape, so that no batch spans two pieces."""

    bounds: np.ndarray

    @property
    def most(self) -> int:
        return len(self.bounds) - 1

    def positions(self, rank: int, first: int, last: int) -> np.ndarray:
        return self.bounds.take(np.arange(first, last + 1), mode="clip")
