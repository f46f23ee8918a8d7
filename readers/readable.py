"""What all kinds of reader have in common. `Reader` describes each member."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, Protocol

from unischema_io.readers.blocks import Form
from unischema_io.readers.closing import Closing
from unischema_io.readers.ngram import NGram
from unischema_io.readers.options import ReaderOptions
from unischema_io.schema import Unischema


class Readable(Protocol):
    """What an adapter needs of a reader, a pipe or a mix."""

    form: Form
    batched_output: bool
    options: ReaderOptions
    cur_shard: int
    shard_count: int

    @property
    def schema(self) -> Unischema: ...

    @property
    def ngram(self) -> NGram | None: ...

    @property
    def steps_consumed(self) -> int: ...

    @property
    def epoch(self) -> int: ...

    @property
    def first_epoch(self) -> int: ...

    @property
    def diagnostics(self) -> dict[str, Any]: ...

    def take(self, form: Form | None = None) -> Any: ...

    def converted(self, form: Form) -> None: ...

    def count(self, form: Form, whole: bool = False, rank: int | None = None) -> int: ...

    def reset(self) -> None: ...

    def rewind(self) -> None: ...

    def set_epoch(self, epoch: int) -> None: ...

    def state_dict(self, steps_consumed: int | None = None) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...

    def close(self) -> None: ...


class BaseReader(Closing, Iterator[Any]):
    """Makes a `Readable` a sized iterator and a context manager."""

    def __len__(self: Readable) -> int:
        """The items that this rank yields in the pass; after `load_state_dict`, in the rest of it."""
        return self.count(self.form)

    def __getitem__(self, _: object) -> NoReturn:
        # torch's DataLoader takes whatever has a length for a dataset with positions, and comes here.
        raise TypeError(
            "A reader is iterated, and has no positions. For PyTorch, wrap it in the DataLoader or the "
            "IterableDataset of unischema_io.readers.pytorch. For access by position, use open_dataset."
        )

    def __bool__(self) -> bool:
        return True  # Otherwise `if reader:` would count the rows, or raise.
