"""A reader as a dataset for torch's own DataLoader."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils.data import get_worker_info

from unischema_io.arguments import whole_number
from unischema_io.errors import CheckpointError
from unischema_io.readers.adapter import as_reader, batch_form, begin_pass, check_shards
from unischema_io.readers.blocks import SKIPPED, Block, Form
from unischema_io.readers.planning.turns import Ranges, Turns
from unischema_io.readers.pool import usable_cores
from unischema_io.readers.pytorch.ledger import Ledger, State
from unischema_io.readers.pytorch.loader import MakeBatches, pads
from unischema_io.readers.pytorch.tensors import as_row_dicts
from unischema_io.readers.reader import Reader
from unischema_io.readers.recipe import Recipe


class IterableDataset(torch.utils.data.IterableDataset):
    """For `torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=n)`. Each pass is a new epoch.

    It yields the batches that our `DataLoader` would, and each worker reads only its own part of them. A row
    reader without `batch_size` yields rows as dicts, for torch to collate. The dataset begins where the
    reader stands, and from then on keeps the position itself.
    """

    def __init__(self, reader: Reader, batch_size: int | None = None) -> None:
        if not isinstance(as_reader(reader), Reader):
            raise TypeError(
                "torch's workers cannot divide a mix of readers. Use unischema_io's own DataLoader."
            )
        check_shards(reader)
        if reader.batched_output or batch_size is not None:
            self._form = batch_form(reader, partial(_make_batches, pads(reader)), batch_size)
        else:
            self._form = Form(as_row_dicts, batched=False)
        begin_pass(reader)
        self._ledger, self._recipe = Ledger(reader.state_dict()), Recipe.of(reader)
        self._twins: dict[int, Reader] = {}  # By process. A forked worker must leave its parent's alone.
        self._taken = 0  # The steps of a pass in this process, with those of skipped rows.

    def __iter__(self) -> Iterator[Any]:
        # No generator: every worker must join the pass, even one that is never asked for an item.
        worker, reader = get_worker_info(), self._reader
        if worker is None:
            check_shards(reader)
            start, self._taken = self._ledger.begin_alone(), 0
            return self._counted(_read(reader, start, 0, 1, with_skipped=True), _following(reader, start))
        crew = worker.seed - worker.id  # torch draws one seed for the workers that it starts together.
        start = self._ledger.join(crew, worker.id, worker.num_workers, partial(_following, reader))
        return _read(reader, start, worker.id, worker.num_workers)

    def __len__(self) -> int:
        """The items of a whole pass."""
        check_shards(self._reader)
        return self._reader.count(self._form, whole=True)

    def __enter__(self) -> "IterableDataset":
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_twins": {}}

    def set_epoch(self, epoch: int) -> None:
        """Begin the next pass with this epoch. A state that was just loaded in it keeps its place."""
        reader, upcoming = self._reader, self._ledger.upcoming()
        left = _load(reader, upcoming)
        if reader.first_epoch != epoch:
            left = left if reader.epoch == epoch else None
            reader.set_epoch(epoch)
        self._ledger.restart(_state(reader, 0, left))

    def state_dict(self, steps_consumed: int | None = None) -> dict[str, Any]:
        """The position as JSON. torch's workers run ahead, so with them say how many batches were used."""
        current = self._ledger.current()
        start, workers = current or (self._ledger.upcoming(), 0)
        if workers and (steps_consumed is None or not self._form.batched):
            raise ValueError(
                "torch's workers read ahead of your loop. Give the dataset a batch_size or a batch reader, "
                "and pass state_dict(steps_consumed=n), where n counts the batches taken in this pass."
            )
        if steps_consumed is None:
            steps_consumed = self._taken if current else 0
        turns = _turns(self._reader, start, max(1, workers))
        return _state(self._reader, *turns.after(whole_number("steps_consumed", steps_consumed, 0)))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass continue from a saved position, with any number of workers."""
        self._ledger.restart(_state(self._reader, 0, _load(self._reader, state)))

    @property
    def _reader(self) -> Reader:
        if os.getpid() not in self._twins:
            options, changes = self._recipe.options, dict[str, Any]()
            if worker := get_worker_info():
                changes["workers_count"] = -(-(options.workers_count or usable_cores()) // worker.num_workers)
                if options.reader_pool_type == "process":  # torch's workers may have no children.
                    changes["reader_pool_type"] = "thread"
            self._twins[os.getpid()] = self._recipe.open(**changes)
            self._twins[os.getpid()].converted(self._form)
        return self._twins[os.getpid()]

    def _counted(self, items: Iterator[Any], following: State) -> Iterator[Any]:
        given = (item for self._taken, item in enumerate(items, 1) if item is not SKIPPED)
        for count, item in enumerate(given, 1):
            if count == 2:  # Until now it may have been a peek.
                self._ledger.advance(following)
            yield item
        self._ledger.advance(following)


def _make_batches(pads: bool, block: Block) -> list[Any]:
    if get_worker_info() is None:
        return MakeBatches(pads)(block)
    # torch shares each storage whole, through a file descriptor of its own, so one a batch is the cheapest.
    packed = MakeBatches(pads, device=torch.device("cpu"))
    return [batch for step in block.steps() for batch, _ in packed(step)]


def _read(
    reader: Reader, start: State, worker: int, workers: int, with_skipped: bool = False
) -> Iterator[Any]:
    for first, last in _turns(reader, start, workers).share(worker):
        _load(reader, start)  # The dataset's other methods move the reader too.
        yield from reader.read_steps(first, last, with_skipped)


def _state(reader: Reader, first: int, left: Ranges | None) -> dict[str, Any]:
    # Gaps go in a wrapper, so that a reader refuses the state rather than repeat the rows between them.
    state = reader.state_dict(first)
    return state if left is None else {"reader": state, "steps_left": list(map(list, left))}


def _load(reader: Reader, state: State) -> Ranges | None:
    """Move the reader to the state. Gives what is left of the epoch, if workers left gaps in it."""
    if not isinstance(state, Mapping) or "steps_left" not in state:
        reader.load_state_dict(state)
        return None
    reader.load_state_dict(state["reader"])
    if reader.state_dict()["history"] != state["reader"]["history"]:
        raise CheckpointError(
            "The state was saved mid-epoch behind several of torch's workers, so it needs the same "
            "shard_count, batch_size, last_batch and memory_limit. Our DataLoader's states need none of them."
        )
    return state["steps_left"]


def _turns(reader: Reader, start: State, workers: int) -> Turns:
    left = _load(reader, start)
    return Turns(reader.epoch_lengths(), left, workers)


def _following(reader: Reader, start: State) -> State:
    """The start of the pass after this one."""
    _load(reader, start)
    epochs = reader.options.num_epochs
    reader.set_epoch(reader.epoch + 1 if epochs is None else reader.first_epoch + epochs)
    return reader.state_dict()
