"""What an adapter needs of a reader. `Reader` describes each member."""

from collections.abc import Mapping
from typing import Any, Protocol

from unischema_io.readers.blocks import Form
from unischema_io.readers.ngram import NGram
from unischema_io.readers.options import ReaderOptions
from unischema_io.schema import Unischema


class Readable(Protocol):
    """A reader, or a mix of readers."""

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
