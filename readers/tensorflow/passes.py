"""What TensorFlow's threads call: the start of a pass, and its next arrays."""

import threading
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from unischema_io.readers.adapter import Adapter, as_reader, batch_form, begin_pass, check_shards
from unischema_io.readers.blocks import Form
from unischema_io.readers.planning.checkpoint import Checkpoint
from unischema_io.readers.readable import Readable
from unischema_io.readers.reader import Reader
from unischema_io.readers.tensorflow.elements import Batches, Elements, Rows

# The batches, for each replica, that a look at one may draw through tf.distribute or a prefetch.
_READ_AHEAD = 8


class Passes(Adapter):
    """A finished pass stays current until the next begins, since its last items may wait in a prefetch."""

    def __init__(self, reader: Readable, batch_size: int | None, replicas: int = 1) -> None:
        batched = as_reader(reader).batched_output or batch_size is not None
        self.elements: Elements = Batches(reader) if batched else Rows(reader)
        convert = self.elements.convert
        form = batch_form(reader, convert, batch_size) if batched else Form(convert, False)
        super().__init__(reader, form._replace(reads_ahead=True))
        self.is_direct = False  # The next pass has no prefetch between it and its consumer.
        self._read_ahead = _READ_AHEAD * replicas
        self._lock = threading.RLock()
        self._peek, self._has_ended = 1, False

    def begin(self) -> np.int64:
        """Start a pass, and give its number."""
        with self._lock:
            reader = self.reader
            check_shards(reader)
            self._end_pass()
            reader.converted(self.form)
            self._length = self.length(whole=False)
            # Mistaking a look for a pass would lose the rest of a resumed epoch, or put one rank ahead.
            is_costly = reader.shard_count > 1 or _is_mid_epoch(reader)
            self._peek = self._read_ahead if is_costly and not self.is_direct else 1
            self.is_direct = False
            return np.int64(self._passes)

    def pull(self, number: int) -> list[np.ndarray]:
        """The arrays of the next chunk of elements. Raises `StopIteration` at the end."""
        with self._lock:
            if number != self._passes:
                raise RuntimeError(
                    "A newer loop over this dataset has begun. For two loops at once, make two readers."
                )
            remaining = iter(partial(self.reader.take, self.form), None)
            items, taken = list(islice(remaining, 1)), self.reader.steps_consumed
            if items and taken > self._peek:  # Chunks grow, so that a short loop waits for little.
                items += islice(remaining, min(self.elements.followers(items[0]), 4 * taken))
            self._has_ended = not items or self.reader.steps_consumed == self._length
            if self._has_ended:
                # TensorFlow knows the length and will not ask again, but asking lets the workers go.
                next(remaining, None)
            if not items:
                raise StopIteration
            return self.elements.pack(items)

    def length(self, whole: bool = True) -> int | None:
        try:
            return self.reader.count(self.form, whole)
        except TypeError:
            return None

    def set_epoch(self, epoch: int) -> None:
        with self._lock:
            self._end_pass()
            super().set_epoch(epoch)

    def state_dict(self, steps_consumed: int | None = None) -> dict[str, Any]:
        with self._lock:
            taken = self.reader.steps_consumed
            if steps_consumed is not None and steps_consumed > taken:
                raise ValueError(
                    f"steps_consumed is {steps_consumed}, but this pass has given {taken} elements. Each "
                    "repeat() is a pass of its own: to count across epochs, give the reader num_epochs."
                )
            if steps_consumed and not self.form.batched and self.reader.options.on_bad_rows == "skip":
                raise ValueError(
                    'With on_bad_rows="skip", a count of rows does not give a position. '
                    "Pass make_tf_dataset a batch_size, and count batches."
                )
            if self._has_ended and steps_consumed == 0:  # Such a consumer stands before the next pass.
                self._end_pass()
            return self.reader.state_dict(steps_consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        with self._lock:
            super().load_state_dict(state)
            self._passes, self._has_ended = self._passes + 1, False

    def _end_pass(self) -> None:
        self._passes += 1  # An older iterator's prefetch may still be running.
        # The reader may have been moved since, by a call of its own.
        if self._has_ended and (self.reader.steps_consumed or self.length(whole=False) == 0):
            self.reader.reset()
        elif 1 < self.reader.steps_consumed <= self._peek:
            self.reader.rewind()
        begin_pass(self.reader)
        self._has_ended = False


def _is_mid_epoch(reader: Readable) -> bool:
    if isinstance(reader, Reader):
        return Checkpoint.from_dict(reader.state_dict()).position.is_mid_epoch
    return any(map(_is_mid_epoch, getattr(reader, "readers", ())))
