"""Indexers: each collects, for some values, the numbers of the row groups that hold them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unischema_io.indexes.keys import key_of


class RowGroupIndexerBase(ABC):
    """Derive from this for an index of your own. It is stored as its values and their row groups."""

    @property
    @abstractmethod
    def index_name(self) -> str:
        """The name by which selectors ask for it."""

    @property
    @abstractmethod
    def column_names(self) -> list[str]:
        """The fields that `build_index` needs."""

    @property
    @abstractmethod
    def indexed_values(self) -> list[Any]:
        """The values that have row groups."""

    @abstractmethod
    def get_row_group_indexes(self, value_key: Any) -> set[int]:
        """The numbers of the row groups that hold a value."""

    @abstractmethod
    def build_index(self, decoded_rows: Sequence[Mapping[str, Any]], piece_index: int) -> Any:
        """Take in the rows of one row group."""


class ValueIndex(RowGroupIndexerBase):
    """A table from values to row groups. An indexer of the user's own is loaded as one."""

    def __init__(self, index_name: str, index_field: str) -> None:
        self._name, self._field = index_name, index_field
        self.groups: dict[Any, set[int]] = {}

    @property
    def index_name(self) -> str:
        return self._name

    @property
    def column_names(self) -> list[str]:
        return [self._field]

    @property
    def indexed_values(self) -> list[Any]:
        return list(self.groups)

    def get_row_group_indexes(self, value_key: Any) -> set[int]:
        return set(self.groups.get(key_of(value_key), ()))

    def build_index(self, decoded_rows: Sequence[Mapping[str, Any]], piece_index: int) -> Any:
        cells = [row[self._field] for row in decoded_rows if row[self._field] is not None]
        self.add(self.keys_in(cells), [piece_index])
        return self.groups

    def keys_in(self, cells: Any) -> Iterable[Any]:
        """The keys for a list or array of cells, none of them null."""
        raise NotImplementedError

    def add(self, keys: Iterable[Any], row_groups: Sequence[int]) -> None:
        for key in keys if row_groups else ():
            self.groups.setdefault(key, set()).update(row_groups)

    def __add__(self, other: "ValueIndex") -> "ValueIndex":
        if type(other) is not type(self):
            raise TypeError(f"Cannot add a {type(other).__name__} to a {type(self).__name__}.")
        if other.column_names != self.column_names:
            raise ValueError(f"Cannot add an index of {other.column_names} to one of {self.column_names}.")
        for key, row_groups in other.groups.items():
            self.add([key], list(row_groups))
        return self


class SingleFieldIndexer(ValueIndex):
    """Indexes each value of a field, and each item of an array. Nulls and NaN are left out."""

    def keys_in(self, cells: Any) -> Iterable[Any]:
        if isinstance(cells, np.ndarray) and cells.dtype != object:
            items = np.unique(np.ma.compressed(cells))
            return map(key_of, items[items == items])
        keys: set[Any] = set()
        for cell in cells.flat if isinstance(cells, np.ndarray) else cells:
            if isinstance(cell, np.ndarray):
                keys.update(self.keys_in(cell))
            elif cell is not None and cell == cell:
                keys.add(key_of(cell))
        return keys


class FieldNotNullIndexer(ValueIndex):
    """Lists the row groups in which a field has a value. Any key finds them."""

    KEY = "Field is Not Null"

    @property
    def indexed_values(self) -> list[Any]:
        return [self.KEY]

    def get_row_group_indexes(self, value_key: Any = None) -> set[int]:
        return super().get_row_group_indexes(self.KEY)

    def keys_in(self, cells: Any) -> Iterable[Any]:
        return [self.KEY] if len(cells) else []
