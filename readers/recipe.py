"""What it takes to open a reader's twin, in this process or another, without listing or counting again."""

import pickle
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unischema_io.formats.catalog import Catalog
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.engine import Engine
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.reader import Reader


@dataclass(frozen=True)
class Recipe:
    catalog: Catalog
    options: ReaderOptions
    matches: tuple[np.ndarray, np.ndarray]
    fingerprint: list[object]  # A function's own may change as it is called, or on its way to a process.
    shard: tuple[int, int]
    batch_size: int | None
    rows: bool

    @classmethod
    def of(cls, reader: Reader) -> "Recipe":
        engine, shard = reader.engine, (reader.cur_shard, reader.shard_count)
        selected = engine.selection.matches, engine.selection.fingerprint
        return cls(
            engine.catalog,
            engine.options,
            *selected,
            shard,
            reader.form.batch_size,
            not reader.batched_output,
        )

    def open(self, **changes: Any) -> Reader:
        """A reader at the first epoch, with these options changed."""
        engine = Engine(self.catalog.reconnected(), replace(self.options, **changes), Diagnostics())
        engine.selection.matches, engine.selection.fingerprint = self.matches, self.fingerprint
        return Reader(engine, self.shard, self.batch_size, self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # For lambdas, in predicates and transforms.

        return _restore, (cloudpickle.dumps(vars(self)),)


def _restore(pickled: bytes) -> Recipe:
    return Recipe(**pickle.loads(pickled))
