"""Selectors choose whole row groups by stored indexes. Their rows are not filtered."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from unischema_io.indexes.indexers import RowGroupIndexerBase

Indexes = Mapping[str, RowGroupIndexerBase]


class RowGroupSelectorBase(ABC):
    """Derive from this for a selector of your own. It must choose the same on every rank."""

    @abstractmethod
    def get_index_names(self) -> list[str]:
        """The indexes that it needs."""

    @abstractmethod
    def select_row_groups(self, index_dict: Indexes) -> set[int]:
        """The numbers of the row groups to read."""


class SingleIndexSelector(RowGroupSelectorBase):
    """The row groups that hold any of these values."""

    def __init__(self, index_name: str, values_list: Iterable[Any]) -> None:
        if isinstance(values_list, str | bytes):
            raise TypeError(f"values_list must be a list of values, such as [{values_list!r}].")
        self._name, self._values = index_name, list(values_list)

    def get_index_names(self) -> list[str]:
        return [self._name]

    def select_row_groups(self, index_dict: Indexes) -> set[int]:
        return set().union(*map(index_dict[self._name].get_row_group_indexes, self._values))


class _Combination(RowGroupSelectorBase):
    def __init__(self, single_index_selectors: Iterable[RowGroupSelectorBase]) -> None:
        self._parts = list(single_index_selectors)
        if not self._parts:
            raise ValueError(f"{type(self).__name__} needs at least one selector.")

    def get_index_names(self) -> list[str]:
        return [name for part in self._parts for name in part.get_index_names()]

    def _choices(self, index_dict: Indexes) -> list[set[int]]:
        return [set(part.select_row_groups(index_dict)) for part in self._parts]


class IntersectIndexSelector(_Combination):
    """The row groups that all of these selectors choose."""

    def select_row_groups(self, index_dict: Indexes) -> set[int]:
        return set.intersection(*self._choices(index_dict))


class UnionIndexSelector(_Combination):
    """The row groups that any of these selectors chooses."""

    def select_row_groups(self, index_dict: Indexes) -> set[int]:
        return set.union(*self._choices(index_dict))
