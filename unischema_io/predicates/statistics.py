"""What is known of the pieces of a dataset before they are read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Statistics:
    """One field over all pieces.

    `min` and `max` are bounds of the stored type that leave out nulls and NaN. They are null where unknown,
    and need not be values that occur. `nulls` and `nans` are counts, -1 where unknown. `constant` marks a
    partition field: `min` is then the value of every row in the piece.
    """

    min: pa.Array
    max: pa.Array
    nulls: np.ndarray
    nans: np.ndarray
    constant: bool = False


class Pieces(NamedTuple):
    """The row count of each piece, and the statistics of a field by its name."""

    rows: np.ndarray
    statistics: Callable[[str], Statistics]


class Verdict(NamedTuple):
    """For each piece, whether some row may have an outcome, and whether every row surely has it."""

    possible: np.ndarray
    certain: np.ndarray

    @classmethod
    def undecided(cls, count: int) -> "Verdict":
        return cls(np.ones(count, bool), np.zeros(count, bool))
