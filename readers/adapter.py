"""What the framework adapters share: passes that can be repeated, their state, and what a tensor can hold."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from unischema_io.arguments import whole_number
from unischema_io.errors import DatasetError
from unischema_io.readers.blocks import SKIPPED, Convert, Form
from unischema_io.readers.closing import Closing
from unischema_io.readers.ranks import process_group
from unischema_io.readers.readable import Readable


class Adapter(Closing):
    """Each pass is a new epoch, also after a loop was left early. A look at one batch is no pass.

    It shares its position with the reader, which still yields its own rows or batches when iterated directly.
    """

    def __init__(self, reader: Readable, form: Form) -> None:
        self.reader, self.form = reader, form
        self._passes = 0
        check_shards(reader)

    def __iter__(self) -> Iterator[Any]:
        check_shards(self.reader)
        begin_pass(self.reader)
        self.reader.converted(self.form)
        self._passes += 1
        return self._iterate(self._passes)

    def __len__(self) -> int:
        """The items of a whole pass. A resumed pass has fewer, since trainers restore their own count."""
        return self.reader.count(self.form, whole=True)

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """Close the reader."""
        self.reader.close()

    def set_epoch(self, epoch: int) -> None:
        """Begin the next pass with this epoch. A state that was just loaded in it keeps its place."""
        _forget_peek(self.reader)
        if self.reader.steps_consumed or self.reader.first_epoch != epoch:
            self.reader.set_epoch(epoch)

    def state_dict(self, steps_consumed: int | None = None) -> dict[str, Any]:
        """The position as JSON. Behind other prefetching, say how many items of this pass were used."""
        return self.reader.state_dict(steps_consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass continue from a saved position."""
        self.reader.converted(self.form)
        self.reader.load_state_dict(state)

    def _iterate(self, number: int) -> Iterator[Any]:
        take, form = self.reader.take, self.form

        def next_item() -> Any:
            if number != self._passes:
                raise RuntimeError(
                    "A newer loop over this loader has begun. For two loops at once, make two readers."
                )
            try:
                return take(form)
            except StopIteration:
                self.reader.reset()
                raise

        # No generator, which after an error would pass for an epoch that has ended.
        return iter(next_item, SKIPPED)


def begin_pass(reader: Readable) -> None:
    """Move on to a new epoch, unless the reader has given one item at most."""
    _forget_peek(reader)
    if reader.steps_consumed:
        reader.reset()


def _forget_peek(reader: Readable) -> None:
    if reader.steps_consumed == 1:
        reader.rewind()


def as_reader(reader: Readable) -> Readable:
    """Refuse a path or a torch dataset, which are easily passed in a reader's place."""
    if not hasattr(reader, "form"):
        raise TypeError(f"Pass what make_reader or make_batch_reader returns, not a {type(reader).__name__}.")
    return reader


def batch_form(
    reader: Readable, convert: Convert, batch_size: int | None, defers_colour: bool = False
) -> Form:
    """Batches of `batch_size`, else of the reader's own size, which for a row reader is 1."""
    own = reader.form.batch_size if as_reader(reader).batched_output else 1
    size = own if batch_size is None else whole_number("batch_size", batch_size, 1)
    return Form(convert, True, size, defers_colour)


def check_shards(reader: Readable) -> None:
    """Refuse a reader that would give every rank of a process group the same rows by accident."""
    for part in getattr(reader, "readers", ()):  # Of a mix.
        check_shards(part)
    options, group = reader.options, process_group()
    if group is None:
        return
    if group[1] > 1 and options.cur_shard is None and options.shard_count is None:
        raise ValueError(
            f"This process is one of {group[1]} ranks, but its reader has no shard options. Pass "
            'cur_shard="auto" to divide the rows, or shard_count=1 to read all of them on every rank.'
        )
    if options.cur_shard == "auto" and group != (reader.cur_shard, reader.shard_count):
        raise ValueError(
            'The reader with cur_shard="auto" was made before the process group. Make it afterwards.'
        )


def tensor_values(name: str, values: np.ndarray) -> np.ndarray:
    """Numbers that a tensor can share: a null float is NaN, and times are int64 counts of their unit."""
    if isinstance(values, np.ma.MaskedArray):
        if values.dtype.kind not in "fc" and values.mask.any():
            raise DatasetError(
                f"Field {name!r} has nulls, which a tensor of {values.dtype} cannot hold. "
                f"Give the reader fill_nulls={{{name!r}: value}}, or a predicate that leaves them out."
            )
        values = values.filled(np.nan) if values.dtype.kind in "fc" else values.data
    if not values.flags.carray:  # Frameworks write in place, and need aligned memory.
        values = values.copy()
    return values.view(np.int64) if values.dtype.kind in "mM" else values
