"""The reader of a pipe. It learns where an epoch ends only on getting there."""

import secrets
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import pyarrow as pa

from unischema_io.arguments import whole_number
from unischema_io.errors import CheckpointError
from unischema_io.readers.blocks import SKIPPED, Form, as_batches, as_rows
from unischema_io.readers.finishing import Output
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.pipes.channel import Channel
from unischema_io.readers.pipes.fifo import SageMakerPipe
from unischema_io.readers.pipes.supply import Supply
from unischema_io.readers.planning import order
from unischema_io.readers.pool import Pool
from unischema_io.readers.prefetch import Task
from unischema_io.readers.readable import BaseReader
from unischema_io.schema import Unischema

_DEFAULT_BATCH_SIZE = 1024
_BLOCK_BYTES, _MOST_ROWS = 2**22, 2**16
_NO_RESUME = "A pipe cannot be resumed, since it cannot seek. Save the epoch, and go on with set_epoch()."


class _Block(NamedTuple):
    stored: pa.RecordBatch
    task: Task
    done: Future[tuple[list[Any], int]]


class PipeReader(BaseReader):
    """As `Reader`, without shards, resume and `len`. A FIFO is opened when a row or the schema is needed."""

    cur_shard, shard_count, ngram = 0, 1, None

    def __init__(
        self, pipe: SageMakerPipe, options: ReaderOptions, batch_size: int | None, rows: bool
    ) -> None:
        self.options, self.batched_output = options, not rows
        batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self.form = self._form = Form(as_rows if rows else as_batches, not rows, batch_size)
        self.epoch = self.first_epoch = self.steps_consumed = 0
        self._channel = Channel(pipe, options)
        self._seed = secrets.randbits(53) if options.seed is None else options.seed
        self._pool = Pool.for_options(options, is_local=True)
        self._lock = threading.RLock()
        self._blocks: deque[_Block] = deque()
        self._has_ended = False
        self._taken = 0  # Items of the first block.
        self._block_steps, self._in_flight = 1, 1  # Until a block has shown what a step takes.
        self._first_step: pa.RecordBatch | None = None  # Kept, so that a peek can be taken back.
        self._finalizer = weakref.finalize(self, _end, self._channel, self._pool)

    @property
    def schema(self) -> Unischema:
        """The fields of what is yielded. The first use waits for the pipe's first data."""
        with self._lock:
            return self._channel.finisher.schema

    @property
    def batch_size(self) -> int | None:
        """The rows of a full batch, or None for a row reader."""
        return _step_rows(self.form) if self.batched_output else None

    @property
    def diagnostics(self) -> dict[str, Any]:
        """As `Reader.diagnostics`. The time of the stage "read" includes waiting for the writer."""
        return {**self._channel.diagnostics.report(), "bytes_read": self._channel.bytes_read}

    def __next__(self, form: Form | None = None) -> Any:
        with self._lock:
            if not self._finalizer.alive:
                raise RuntimeError("The reader was closed.")
            self.converted(form or self.form)
            while (item := self._next_item()) is SKIPPED:
                pass
            return item

    take = __next__

    def close(self) -> None:
        """Close the FIFO, and stop the workers."""
        self._finalizer()
        self._pool.close()

    def reset(self) -> None:
        """Begin a new pass. If this one was begun, the rest of its FIFO is left, and the next is read."""
        with self._lock:
            self.set_epoch(self.epoch + bool(self.steps_consumed or self._has_ended))

    def set_epoch(self, epoch: int) -> None:
        """Begin a pass whose random draws are those of this epoch. FIFOs are read in turn all the same."""
        with self._lock:
            self.epoch = self.first_epoch = whole_number("epoch", epoch, 0)
            if self.steps_consumed or self._has_ended:
                self._blocks.clear()
                self._channel.end_epoch()
            self.steps_consumed, self._taken, self._has_ended = 0, 0, False

    def rewind(self) -> None:
        """Take back a look at the first item."""
        with self._lock:
            if self.steps_consumed > 1:
                raise CheckpointError(_NO_RESUME)
            if self.steps_consumed:
                self._put_back()
                self._supply.put_back(self._first_step)
                self.steps_consumed, self._has_ended = 0, False

    def converted(self, form: Form) -> None:
        """For adapters: have the workers make items of this form, from the same row on."""
        if form is not self._form:
            with self._lock:
                self._put_back()
                self._form, self._block_steps, self._in_flight = form, 1, 1

    def count(self, form: Form, whole: bool = False, rank: int | None = None) -> int:
        raise TypeError("A pipe has no length: its rows cannot be counted before they are read.")

    def state_dict(self, steps_consumed: int | None = None) -> dict[str, Any]:
        raise CheckpointError(_NO_RESUME)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        raise CheckpointError(_NO_RESUME)

    @property
    def _supply(self) -> Supply:
        return self._channel.supply(order.derive_key("pipe", self._seed, self.epoch))

    def _next_item(self) -> Any:
        if not self._taken:
            self._top_up()
        block = self._blocks[0]
        items, size = block.done.result()
        if not self.steps_consumed:
            self._first_step = block.stored.slice(0, block.task.sizes[0])
        item, items[self._taken] = items[self._taken], None
        self._taken, self.steps_consumed = self._taken + 1, self.steps_consumed + 1
        if self._taken == len(items):
            self._blocks.popleft()
            self._taken = 0
            self._resize(max(size, block.stored.nbytes, 1) / len(items))
        return item

    def _resize(self, step_bytes: float) -> None:
        room, most_blocks = self._channel.budget.prefetch_bytes, max(1, 2 * self._pool.workers)
        affordable = int(min(_BLOCK_BYTES, room / most_blocks) / step_bytes)
        self._block_steps = max(1, min(affordable, _MOST_ROWS // _step_rows(self._form)))
        self._in_flight = max(1, min(most_blocks, int(room / step_bytes / self._block_steps)))

    def _top_up(self) -> None:
        """Waits only while there is nothing to hand out. Raises StopIteration at the end of the pass."""
        form, size, last_batch = self._form, _step_rows(self._form), self.options.last_batch
        output = Output.of(form, self._seed, not self.batched_output)
        while len(self._blocks) < self._in_flight:
            with self._channel.diagnostics.timing("wait"):
                stored = self._supply.take(size, self._block_steps, waits=not self._blocks)
            if stored is None:
                if self._blocks:
                    return
                self._next_epoch()
            elif len(stored) >= size or last_batch != "drop":
                sizes = [size] * (len(stored) // size) or [len(stored)]
                task = Task(self.epoch, sizes, (size - sizes[0]) * (last_batch == "pad"))
                self._blocks.append(
                    _Block(stored, task, self._channel.start(output, stored, task, self._pool))
                )

    def _next_epoch(self) -> None:
        if self.epoch + 1 - self.first_epoch == self.options.num_epochs:
            self._has_ended = True
            raise StopIteration
        self._channel.end_epoch()
        self.epoch += 1

    def _put_back(self) -> None:
        while self._blocks:
            stored, task, _ = self._blocks.pop()
            self._supply.put_back(stored.slice(0 if self._blocks else sum(task.sizes[: self._taken])))
        self._taken = 0


def _step_rows(form: Form) -> int:
    return (form.batch_size or _DEFAULT_BATCH_SIZE) if form.batched else 1


def _end(channel: Channel, pool: Pool) -> None:
    channel.close()
    pool.close(wait=False)
