"""What the framework adapters share: passes that can be repeated, and their state."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from unischema_io.readers.ranks import process_group
from unischema_io.readers.reader import Reader

Self = TypeVar("Self", bound="Adapter")


class Adapter:
    """Each pass is a new epoch, also after a loop was left early. A look at one batch is no pass."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._passes = 0
        self._check_shards()

    def __iter__(self) -> Iterator[Any]:
        self._check_shards()
        if self.reader.steps_consumed > 1:
            self.reader.reset()
        elif self.reader.steps_consumed:
            self.reader.rewind()
        self._passes += 1
        return self._iterate(self._passes)

    def __len__(self) -> int:
        return len(self.reader)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.reader.close()

    def set_epoch(self, epoch: int) -> None:
        self.reader.set_epoch(epoch)

    def state_dict(self, steps_consumed: int | None = None) -> dict[str, Any]:
        return self.reader.state_dict(steps_consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.reader.load_state_dict(state)

    def _iterate(self, number: int) -> Iterator[Any]:
        while number == self._passes:
            try:
                item = next(self.reader)
            except StopIteration:
                self.reader.reset()
                return
            yield item
        raise RuntimeError(
            "A newer loop over this loader has begun. For two loops at once, make two readers."
        )

    def _check_shards(self) -> None:
        options, group = self.reader.options, process_group()
        if group is not None and group[1] > 1 and options.cur_shard is None and options.shard_count is None:
            raise ValueError(
                f"This process is one of {group[1]} ranks, but its reader has no shard options. Pass "
                'cur_shard="auto" to divide the rows, or shard_count=1 to read all of them on every rank.'
            )
        if (
            group is not None
            and options.cur_shard == "auto"
            and group != (self.reader.cur_shard, self.reader.shard_count)
        ):
            raise ValueError(
                'The reader with cur_shard="auto" was made before the process group. Make it afterwards.'
            )
