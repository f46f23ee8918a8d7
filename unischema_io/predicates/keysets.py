"""A set of keys that is prepared once and then searched for every batch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.predicates.scales import Keys, Scale, compare

FEW = 8  # Up to here, one pass for each member beats any look-up.
TABLE_BYTES = 1 << 24


class KeySet:
    """The sorted keys of some exact values. NaN, and a value that the scale does not have, are left out."""

    def __init__(self, scale: Scale, values: Sequence[Any]) -> None:
        self.members = scale.members(values)

    def contains(self, keys: Keys) -> np.ndarray:
        members = self.members
        if len(members) <= (FEW if isinstance(keys, np.ndarray) else 1):
            found = np.zeros(len(keys), bool)
            for member in members:
                found |= compare("==", keys, member)
            return found
        if isinstance(keys, pa.Array):
            return self._contains_arrow(keys)
        if self._table is None:
            return members.take(np.searchsorted(members, keys), mode="clip") == keys
        # A key below the first member wraps around, and lands beyond the last.
        offsets = (keys - members[0]).view(f"u{keys.itemsize}").astype(np.uint64, copy=False)
        return self._table.take(np.minimum(offsets, np.uint64(len(self._table) - 1)).view(np.int64))

    def count(self, symbol: str, keys: Keys) -> np.ndarray:
        """For each key, how many members are "<" or "<=" it."""
        if isinstance(keys, np.ndarray):
            return np.searchsorted(self.members, keys, "left" if symbol == "<" else "right")
        size = len(self.members)
        counts = np.zeros(len(keys), np.int64)
        for bit in reversed(range(size.bit_length())):  # Bisect for all keys at once.
            trial = np.minimum(counts + (1 << bit), size)
            counts = np.where(compare(symbol, self.members.take(arrays.wrap(trial - 1)), keys), trial, counts)
        return counts

    def _contains_arrow(self, keys: pa.Array) -> np.ndarray:
        import pyarrow.compute as pc

        if len(self.members) > 8 * len(keys):  # Arrow would hash every member again for each batch.
            return np.fromiter(map(self._objects.__contains__, keys.to_pylist()), bool, len(keys))
        return arrays.is_true(pc.is_in(keys, value_set=self.members))

    @cached_property
    def _objects(self) -> frozenset[Any]:
        return frozenset(self.members.to_pylist())

    @cached_property
    def _table(self) -> np.ndarray | None:
        """A flag for each integer from the first member to one past the last, if they are close enough."""
        members = self.members
        if members.dtype.kind == "f" or (reach := int(members[-1]) - int(members[0])) > TABLE_BYTES:
            return None
        table = np.zeros(reach + 2, bool)
        table[(members - members[0]).view(f"u{members.itemsize}")] = True
        return table
