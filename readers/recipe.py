"""What it takes to open a reader's twin, in this process or another, without listing or counting again."""

import pickle
from dataclasses import dataclass
from typing import Any

from unischema_io.readers.engine import Blueprint
from unischema_io.readers.reader import Reader


@dataclass(frozen=True)
class Recipe:
    engine: Blueprint
    shard: tuple[int, int]
    batch_size: int | None
    rows: bool

    @classmethod
    def of(cls, reader: Reader) -> "Recipe":
        shard = reader.cur_shard, reader.shard_count
        return cls(Blueprint.of(reader.engine), shard, reader.form.batch_size, not reader.batched_output)

    def open(self, **changes: Any) -> Reader:
        """A reader at the first epoch, with these options changed."""
        return Reader(self.engine.build(**changes), self.shard, self.batch_size, self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # For lambdas, in predicates and transforms.

        return _restore, (cloudpickle.dumps(vars(self)),)


def _restore(pickled: bytes) -> Recipe:
    return Recipe(**pickle.loads(pickled))
