"""Getting examples out of a pipeline: one by one, as views, or for a framework."""

import copy
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.codecs import codec_for
from unischema_io.datasets.stages.base import Stage
from unischema_io.datasets.stages.mapping import Map
from unischema_io.datasets.stages.ordering import Slice
from unischema_io.datasets.stored import Where, only_source, row_ids
from unischema_io.inference import infer_schema
from unischema_io.messages import counted
from unischema_io.readers.reader import Reader
from unischema_io.readers.transforms.frames import to_frame
from unischema_io.schema import Unischema

_PREVIEWED = 5


class Examples:
    """The half of `Dataset` that adds no stage."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    @property
    def indexable(self) -> bool:
        """Whether examples can be had by position."""
        return self._stage.indexable

    @property
    def ordered(self) -> bool:
        """Whether every pass has the same order."""
        return self._stage.ordered

    @property
    def schema(self) -> Unischema | None:
        """The fields, as long as the examples are unchanged rows of one stored dataset."""
        source = only_source(self._stage)
        return source.schema if source else None

    def keys(self) -> tuple[str, ...]:
        """The examples' keys, in order."""
        return self._stage.keys()

    def __len__(self) -> int:
        if self._stage.size is None:
            raise TypeError(f"{self} has no length.")
        return self._stage.size

    def __bool__(self) -> bool:
        return self._stage.size != 0

    def __iter__(self) -> Iterator[Any]:
        return iter(self._stage)

    __call__ = __iter__  # For `tf.data.Dataset.from_generator`.

    def __contains__(self, item: object) -> bool:
        raise TypeError("`in` could mean a key or an example. Write `key in ds.keys()`.")

    def __getitem__(self, item: Any) -> Any:
        stage = self._stage
        if type(item) is int and stage.indexable and 0 <= item < (stage.size or 0):
            return stage.at(item)
        if isinstance(item, str):
            return stage.by_key(item)
        if isinstance(item, int | np.integer):
            if not stage.indexable:
                raise TypeError(_not_indexable(stage, "Access by position"))
            return stage.at(int(_within(stage, int(item), int(item), int(item))))
        return type(self)(Slice((stage,), positions_in(stage, item)))

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        """torch's DataLoader asks for a batch this way, so its rows are read together."""
        return list(self._stage.take(positions_in(self._stage, positions)))

    def __str__(self) -> str:
        return str(self._stage)

    def __repr__(self) -> str:
        return "\n".join(self._stage.lines())

    def _repr_html_(self) -> str:
        from unischema_io.inspection.page import rows_html

        if not _is_cheap(self._stage):
            return rows_html(repr(self), [], "No example is shown, since that would run the pipeline.")
        size = self._stage.size
        examples = self.__getitems__(range(_PREVIEWED if size is None else min(size, _PREVIEWED)))
        return rows_html(repr(self), examples, "Endless" if size is None else counted(size, "example"))

    def reader(self, batch_size: int | None = None, **options: Any) -> Reader:
        """A reader of these stored rows, or of batches of them. It takes `make_reader`'s options.

        The order is the dataset's, unless `shuffle` is given.
        """
        source = only_source(self._stage)
        if source is None:
            raise TypeError(
                f"This needs unchanged rows of one stored dataset, and these come from {self}. Convert "
                "before you map, use write_dataset, or give the Dataset itself to torch's DataLoader."
            )
        ids = None if source is self._stage else row_ids(self._stage)
        return source.reader(ids, batch_size, batch_size is None, **options)

    def to_torch(self, batch_size: int, device: Any = None, **options: Any) -> Any:
        """Our `DataLoader` over `reader(batch_size, **options)`."""
        from unischema_io.readers.pytorch import DataLoader

        return DataLoader(self.reader(batch_size, **options), device=device)

    def to_tf(self, batch_size: int | None = None, **options: Any) -> Any:
        """A `tf.data.Dataset` of named tuples, over `reader(batch_size, **options)`."""
        from unischema_io.readers.tensorflow import make_tf_dataset

        return make_tf_dataset(self.reader(batch_size, **options))

    def to_numpy(self) -> dict[str, Any]:
        """Each field as one array, as a batch would hold it."""
        if (schema := self.schema) is not None and len(self):
            with self.reader(len(self)) as reader:
                return next(reader)._asdict()
        rows = list(self)
        fields = (schema or infer_schema(rows, complete=True)).fields if rows or schema else {}
        stored = {
            name: codec_for(f).encode_column(f, [row.get(name) for row in rows]) for name, f in fields.items()
        }
        return {name: codec_for(f).decode_column(f, stored[name]) for name, f in fields.items()}

    def to_pandas(self) -> Any:
        """A frame with a row for each example."""
        return to_frame(self.to_numpy())

    def stored_batches(self, schema: Unischema) -> Iterator[pa.RecordBatch] | None:
        """For `write_dataset`, which then need not decode and encode again, at a loss for JPEG."""
        source = only_source(self._stage)
        return source.stored_batches(row_ids(self._stage), schema) if source else None


def sized(stage: Stage, purpose: str) -> Stage:
    """The stage, if it has a length and positions."""
    if not stage.indexable or stage.size is None:
        raise RuntimeError(_not_indexable(stage, purpose))
    return stage


def positions_in(stage: Stage, item: Any) -> np.ndarray:
    """What a slice, a mask, or a list of positions or keys stands for."""
    if not isinstance(item, slice | Sequence) and not hasattr(item, "__array__"):
        raise TypeError(f"An index is a position, a key, a slice, a mask or a list, not {item!r:.80}.")
    if not stage.indexable:
        raise RuntimeError(_not_indexable(stage, "A view"))
    if isinstance(item, slice):
        if stage.size is not None:
            return np.arange(*item.indices(stage.size))
        furthest = item.start if (item.step or 1) < 0 else item.stop
        if furthest is None or min(item.start or 0, item.stop or 0) < 0:
            raise ValueError("A slice of an endless dataset needs an end, and cannot count from it.")
        return np.arange(*item.indices(furthest + 1))
    if isinstance(item, Sequence) and item and isinstance(item[0], str):
        return np.array([stage.position_of(key) for key in item], np.int64)
    index = np.asarray(item)
    if index.ndim != 1 or (index.size and index.dtype.kind not in "biuUO"):
        raise TypeError(f"An index array has one dimension, and whole numbers or booleans. Got {item!r:.80}.")
    if index.dtype.kind in "UO":
        return positions_in(stage, list(map(str, index)) if index.dtype.kind == "U" else _plain(index))
    if index.dtype == bool:
        if len(index) != stage.size:
            raise IndexError(f"The mask has {len(index)} entries, and the dataset {stage.size} examples.")
        return np.flatnonzero(index & ~np.ma.getmaskarray(item) if np.ma.isMaskedArray(item) else index)
    return (
        _within(stage, index.astype(np.int64), int(index.min()), int(index.max()))
        if index.size
        else np.arange(0)
    )


def _is_cheap(stage: Stage) -> bool:
    """Whether the first examples come without a scan, a user's function or a random draw."""
    if isinstance(stage, Where) or not all(map(_is_cheap, stage.inputs)):
        return False
    only_copies = isinstance(stage, Map) and stage.function in (pickle.loads, copy.deepcopy)  # As `new` does.
    return (stage.keeps_rows or only_copies or not stage.inputs) and stage.ordered and stage.indexable


def _plain(index: np.ndarray) -> list[Any]:
    items = index.tolist()
    if not all(isinstance(item, str) for item in items) and np.array(items).dtype.kind in "UO":
        raise TypeError(f"An index holds keys or positions, not {items!r:.80}.")
    return items


def _within(stage: Stage, positions: Any, least: int, most: int) -> Any:
    size = stage.size
    if least < -(size or 0) or (size is not None and most >= size):
        odd = least if least < -(size or 0) else most
        raise IndexError(f"There is no position {odd} among {'endless' if size is None else size} examples.")
    return positions % size if least < 0 else positions


def _not_indexable(stage: Stage, purpose: str) -> str:
    return (
        f"{purpose} needs a length and positions, and {stage} lacks them. Do it earlier in the pipeline, "
        "or first use filter(..., lazy=False), copy(freeze=True) or new(dataset)."
    )
