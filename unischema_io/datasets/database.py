"""Named datasets in one document: `{"datasets": {name: {id: example}}, "alias": {alias: [name, ...]}}`."""

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from unischema_io.arguments import one_by_one
from unischema_io.datasets.dataset import Dataset
from unischema_io.datasets.documents import read_document
from unischema_io.datasets.opening import concatenate, new
from unischema_io.datasets.stages.base import unknown_key
from unischema_io.errors import DatasetError


class Database(ABC):
    """Named datasets in a document: `{"datasets": {name: {id: example}}, "alias": {name: [names]}}`.

    A subclass supplies the document as `data`.
    """

    @property
    @abstractmethod
    def data(self) -> Mapping[str, Any]:
        """The document."""

    @property
    def alias(self) -> Mapping[str, Sequence[str]]:
        """The datasets that each alias joins."""
        return self.data.get("alias") or {}

    @property
    def dataset_names(self) -> tuple[str, ...]:
        """The datasets, and then the aliases."""
        return (*self.data["datasets"], *self.alias)

    def get_examples(self, dataset_name: str) -> dict[str, Any]:
        """The examples by id, each with `example_id` and `dataset` added."""
        found: dict[str, Any] = {}
        for name in self.alias.get(dataset_name, [dataset_name]):
            if name not in self.data["datasets"]:
                raise unknown_key(name, self.dataset_names, "dataset")
            for key, example in self.data["datasets"][name].items():
                if key in found:
                    raise DatasetError(f"The alias {dataset_name!r} joins two examples with the id {key!r}.")
                found[key] = {**example, "example_id": key, "dataset": dataset_name}
        if not found:
            raise RuntimeError(f"The dataset {dataset_name!r} is empty.")
        return found

    def get_dataset(self, name: str | Sequence[str] | None = None) -> Dataset:
        """A dataset with the ids as keys. Several names give their concatenation."""
        if name is None:
            raise TypeError(f"get_dataset needs a name. There are: {', '.join(self.dataset_names)}.")
        if not isinstance(name, str):
            return concatenate([self.get_dataset(each) for each in name])
        if (dataset := self._in_use.get(name)) is None:
            dataset = self._in_use[name] = new(self.get_examples(name), name=name)
        return dataset

    @cached_property
    def _in_use(self) -> weakref.WeakValueDictionary[str, Dataset]:
        return weakref.WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_in_use"}


class DictDatabase(Database):
    """A `Database` of one or more documents in memory."""

    def __init__(self, *documents: Any) -> None:
        self._data = _merged(_listed(documents))

    @property
    def data(self) -> Mapping[str, Any]:
        return self._data


class JsonDatabase(Database):
    """A `Database` of one or more JSON files, which are read on first use."""

    def __init__(self, *paths: Any) -> None:
        self._paths = list(map(os.path.abspath, map(os.path.expanduser, _listed(paths))))

    @cached_property
    def data(self) -> Mapping[str, Any]:
        return _merged(map(read_document, self._paths))

    def __repr__(self) -> str:
        return f"JsonDatabase({', '.join(map(repr, self._paths))})"


def _listed(arguments: tuple[Any, ...]) -> Sequence[Any]:
    if not (listed := one_by_one(arguments)):
        raise ValueError("A database needs at least one document.")
    return listed


def _merged(documents: Iterable[Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {"datasets": {}, "alias": {}}
    for number, document in enumerate(documents):
        if not isinstance(document, Mapping) or not isinstance(document.get("datasets"), Mapping):
            raise DatasetError(f'Document {number + 1} is no database: it lacks the mapping "datasets".')
        for key, value in document.items():
            if key not in ("datasets", "alias"):
                if number:
                    raise DatasetError(f"Only the first document may have further keys, such as {key!r}.")
                merged[key] = value
            elif twice := (value or {}).keys() & {*merged["datasets"], *merged["alias"]}:
                raise DatasetError(f"The name {min(twice)!r} is defined twice.")
            else:
                merged[key].update(value or {})
    return merged
