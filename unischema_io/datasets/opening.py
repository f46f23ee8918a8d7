"""The ways to begin a pipeline, and to join several."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from unischema_io.datasets.dataset import Dataset, datasets_in, evaluated
from unischema_io.datasets.documents import read_document
from unischema_io.datasets.stages.memory import hold
from unischema_io.datasets.stored import Stored
from unischema_io.indexes.building import selected_pieces
from unischema_io.predicates import as_predicate
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.sources import open_source

# Options that would move rows from their positions, and what takes their place.
_INSTEAD = {
    **dict.fromkeys(["skip_rows", "max_rows"], "a slice"),
    **dict.fromkeys(["cur_shard", "shard_count", "last_batch", "reshard_each_epoch"], "shard() or reader()"),
    "sample_ratio": "random_choice()",
    "shuffle": "shuffle() or reader()",
    "num_epochs": "tile() or cycle()",
    "transform_spec": "map()",
    "pad": "reader()",
    "batch_size": "batch() or reader()",
    "on_bad_rows": "catch(DecodeError)",
}


def new(examples: Any, immutable_warranty: str = "pickle", name: str | None = None) -> Dataset:
    """A dataset in memory, from a dict (which gives keys), a list, a Dataset, or a JSON or YAML file.

    Each access gives a copy: unpickled (`"pickle"`), unpickled from one buffer that forked workers share
    (`"wu"`), or deep-copied from the caller's own objects (`"copy"`).
    """
    if isinstance(examples, str | os.PathLike):
        examples = read_document(examples)
    if isinstance(examples, Dataset):
        return evaluated(examples, immutable_warranty, name)
    if isinstance(examples, Mapping):
        if not all(issubclass(kind, str) for kind in set(map(type, examples))):
            raise TypeError("Keys must be text, since a number stands for a position. Use str(key).")
        return Dataset(hold(examples.values(), tuple(examples), immutable_warranty, name))
    if isinstance(examples, list | tuple):
        return Dataset(hold(examples, None, immutable_warranty, name))
    raise TypeError(f"new takes a dict, a list, a Dataset or a file's path, not a {type(examples).__name__}.")


def open_dataset(url: Any, key: str | None = None, **options: Any) -> Dataset:
    """Stored rows as dicts, in stored order. `key` names a field whose values, as text, are their keys.

    It takes the sources of `make_reader`, and its options for what, where, values, resources and cache.
    """
    for name in options.keys() & _INSTEAD.keys():
        raise TypeError(f"open_dataset takes no {name}. Use {_INSTEAD[name]} on the Dataset.")
    predicate = as_predicate(options.pop("predicate", None), options.pop("filters", None))
    selector = options.pop("rowgroup_selector", None)
    settled = ReaderOptions.from_keywords({**options, "shuffle": False})
    catalog = open_source(url, settled)
    if key is not None and len(catalog.schema.create_schema_view([key]).fields.keys() | {key}) > 1:
        raise ValueError(f"key must be the name of one field, but is {key!r}.")
    source = Stored((), catalog, settled, key)
    source.schema  # noqa: B018 - Wrong options fail now.
    rows = Dataset(source)
    if selector is not None:
        rows = rows[np.repeat(selected_pieces(catalog, selector), catalog.rows)]
    return rows if predicate is None else rows.filter(predicate)


def concatenate(*datasets: Any) -> Dataset:
    """`Dataset.concatenate`, for datasets or a list of them."""
    first, *rest = datasets_in(datasets)
    return first.concatenate(*rest)


def intersperse(*datasets: Any) -> Dataset:
    """`Dataset.intersperse`, for datasets or a list of them."""
    first, *rest = datasets_in(datasets)
    return first.intersperse(*rest)


def zip(*datasets: Any) -> Dataset:
    """`Dataset.zip`, for datasets or a list of them."""
    first, *rest = datasets_in(datasets)
    return first.zip(*rest)


def key_zip(*datasets: Any) -> Dataset:
    """`Dataset.key_zip`, for datasets or a list of them."""
    first, *rest = datasets_in(datasets)
    return first.key_zip(*rest)
