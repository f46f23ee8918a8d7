"""A reader as a dataset for torch's own DataLoader."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils.data import get_worker_info

from unischema_io.arguments import whole_number
from unischema_io.errors import CheckpointError
from unischema_io.readers.adapter import as_reader, batch_form, begin_pass, check_shards
from unischema_io.readers.blocks import Block, Form
from unischema_io.readers.pool import usable_cores
from unischema_io.readers.pytorch.ledger import Ledger, State
from unischema_io.readers.pytorch.loader import MakeBatches, pads
from unischema_io.readers.pytorch.passes import (
    Pass,
    Share,
    held_at,
    reloaded,
    start_of_next,
    state_after,
    state_at,
)
from unischema_io.readers.pytorch.tensors import as_row_dicts
from unischema_io.readers.pytorch.watching import Report, Watched, watch_loaders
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
        self._last: Pass | None = None  # That from which this process last took an item.
        self._passed_over: Pass | None = None  # The last, if the dataset was moved since.
        self._announced: Pass | None = None  # While it is begun, and in the workers that it starts.
        self._joined: Pass | None = None  # In a worker: its own pass.
        self._loaded: Pass | None = None  # In a worker: where its next one goes on.
        watch_loaders(IterableDataset, IterableDataset._watch)

    def __iter__(self) -> Iterator[Any]:
        # No generator: every worker must join the pass, even one that is never asked for an item.
        worker, reader, announced = get_worker_info(), self._reader, self._announced
        if worker is None:
            again = partial(IterableDataset.__iter__, self)  # Not a subclass's.
            return Share(reader, announced, 0) if announced else Watched(partial(self._begin, again))
        # torch draws one seed for the workers that it starts together.
        crew = announced.crew if announced else worker.seed - worker.id
        following = None if announced else partial(start_of_next, reader)
        known, self._loaded = self._loaded or (None if self._joined else announced), None
        start, read = (known.start, known.read) if known else (None, 0)
        start = self._ledger.join(crew, worker.id, worker.num_workers, following, start)
        self._joined = Pass(start, worker.num_workers, read=read)
        return Share(reader, self._joined, worker.id)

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        watch_loaders(IterableDataset, IterableDataset._watch)

    def set_epoch(self, epoch: int) -> None:
        """Begin the next pass with this epoch. A state that was just loaded in it keeps its place."""
        reader, upcoming = self._reader, self._ledger.upcoming()
        with held_at(reader, upcoming) as left:
            if reader.first_epoch != epoch:
                left = left if reader.epoch == epoch else None
                reader.set_epoch(epoch)
            upcoming = state_at(reader, 0, left)
        self._restart(upcoming)

    def state_dict(self, steps_consumed: int | None = None) -> dict[str, Any]:
        """The position as JSON. Behind other prefetching, say how many batches of this pass were used."""
        if (own := self._joined) and steps_consumed is None:  # torchdata's loader asks each worker.
            return {"start": own.start, "workers": own.workers, "read": own.read}
        unwatched = self._ledger.unwatched()
        last = Pass(*unwatched, steps=None) if unwatched else self._last
        if last is None or (last.has_ended and not steps_consumed):
            last = Pass(self._ledger.upcoming(), 0)
        steps = last.steps if steps_consumed is None else whole_number("steps_consumed", steps_consumed, 0)
        if last.workers and not (self._form.batched and last.is_in_order):
            raise ValueError(
                "Behind torch's workers a position can be saved only for batches that come in order. Give "
                "the dataset a batch_size or a batch reader, leave the DataLoader's in_order on, and take no "
                "batch after an error."
            )
        if steps is None:
            raise ValueError(
                "torch's workers read ahead, and the dataset cannot see what your loop took. "
                "Pass state_dict(steps_consumed=n), where n counts its batches that were used in this pass."
            )
        return state_after(self._reader, last.start, steps, last.workers)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass continue from a saved position, with any number of workers."""
        if not (worker := get_worker_info()) or "workers" not in state:
            self._restart(reloaded(self._reader, state))
            return
        own = self._loaded = Pass(state["start"], state["workers"], read=state["read"])
        if own.workers != worker.num_workers or reloaded(self._reader, own.start) != own.start:
            raise CheckpointError(
                "A state that torch's workers saved one by one fits only the same number of workers and "
                "ranks, and the same settings. With torch's own DataLoader, dataset.state_dict() fits any."
            )

    @property
    def _reader(self) -> Reader:
        if os.getpid() not in self._twins:
            options, changes = self._recipe.engine.options, dict[str, Any]()
            if worker := get_worker_info():
                changes["workers_count"] = -(-(options.workers_count or usable_cores()) // worker.num_workers)
                if options.reader_pool_type == "process":  # torch's workers may have no children.
                    changes["reader_pool_type"] = "thread"
            self._twins[os.getpid()] = self._recipe.open(**changes)
            self._twins[os.getpid()].converted(self._form)
        return self._twins[os.getpid()]

    def _restart(self, upcoming: State) -> None:
        self._ledger.restart(upcoming)
        self._last, self._passed_over = None, self._last or self._passed_over

    def _watch(self, loader: Any, start: Callable[[], Iterator[Any]]) -> Watched:
        if self._reader.options.num_epochs is not None:
            # Lightning looks here. Resumed near an epoch's end, it never asks for that end.
            loader.sampler.set_epoch = self._set_pass
        in_order, collates = getattr(loader, "in_order", True), loader.batch_size is not None
        return Watched(partial(self._begin, start, loader.num_workers, in_order, collates))

    def _set_pass(self, number: int) -> None:
        self.set_epoch(number * (self._reader.options.num_epochs or 1))

    def _begin(
        self, start: Callable[[], Any], workers: int = 0, in_order: bool = True, collates: bool = False
    ) -> tuple[Any, Report, Callable[[], bool]]:
        check_shards(self._reader)
        if (last := self._last) and last.following and last.steps:
            self._ledger.advance(last.following, start_of_next(self._reader, last.start, last.steps))
        begun = Pass(self._ledger.announce(), workers, None if workers and collates else 0, in_order)
        self._last, self._announced, self._passed_over = begun, begun, None
        try:
            return start(), partial(self._note, begun), partial(self._is_outdated, begun)
        finally:
            self._announced = None

    def _is_outdated(self, begun: Pass) -> bool:
        """Trainers make their first iterator before they choose the epoch."""
        return begun is self._passed_over and begun.start != self._ledger.upcoming()

    def _note(self, current: Pass, taken: int, has_ended: bool, has_failed: bool) -> None:
        self._last, current.has_ended = current, has_ended
        current.is_in_order &= not has_failed  # A worker's error takes its turn.
        if current.steps is not None:
            current.steps = taken if current.workers else current.read
        if not current.following and (taken > 1 or has_ended):  # Until now it may have been a peek.
            current.following = start_of_next(self._reader, current.start)
            self._ledger.advance(current.start, current.following)


def _make_batches(pads: bool, block: Block) -> list[Any]:
    if get_worker_info() is None:
        return MakeBatches(pads)(block)
    # torch shares each storage whole, through a file descriptor of its own, so one a batch is the cheapest.
    packed = MakeBatches(pads, device=torch.device("cpu"))
    return [batch for step in block.steps() for batch, _ in packed(step)]
