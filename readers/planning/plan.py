"""Plans an epoch: which rank reads which rows, in what order. It is pure, with no I/O and no threads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from unischema_io.readers.planning import order
from unischema_io.readers.planning.steps import PieceSteps, Steps
from unischema_io.readers.planning.tape import Tape
from unischema_io.readers.planning.windows import Window, WindowCutter


@dataclass(frozen=True)
class Layout:
    """The settings that may change when a run is resumed."""

    shard_count: int
    batch_size: int | None  # None for a row reader.
    last_batch: str  # Or "pieces", where each piece is a batch.
    window_bytes: int
    stream_bytes: int

    def steps(self, sizes: np.ndarray) -> Steps:
        """The steps over runs of these sizes."""
        total = int(sizes.sum())
        if self.last_batch == "pieces":
            return PieceSteps(total, 1, self.batch_size, "pieces", np.append(0, np.cumsum(sizes[sizes > 0])))
        return Steps(total, self.shard_count, self.batch_size, self.last_batch)


@dataclass(frozen=True)
class Ordering:
    """The settings that a resumed run keeps."""

    shuffle: bool | str
    cut_seed: int  # Shared by all ranks.
    seed: int  # A rank's own, if it drew it.
    reshard_each_epoch: bool


Ranges = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class AllBut:
    """Every step of an epoch but those that are left. Workers that each read a stretch leave such gaps."""

    left: Ranges


Taken = int | tuple[int, ...] | AllBut  # The steps of every rank, or of each.
History = Sequence[tuple[Layout, Taken]]  # The layouts under which an epoch was begun.


@dataclass(frozen=True)
class RankPlan:
    """One rank's part of one epoch, or of what is left of it."""

    epoch: int
    rank: int
    steps: Steps
    tape: Tape
    filler: Tape  # A row to repeat in a padded step that has none of its own.
    key: int | None
    cutter: WindowCutter

    def windows(self, first_step: int, last_step: int) -> Iterator[tuple[Window, int, int]]:
        """The ranges of windows that hold the rows of these steps, the last excluded, in order."""
        position = self.steps.position(self.rank, first_step)
        wanted = self.steps.position(self.rank, last_step) - position
        for window, start, stop in self.cutter.windows(self.tape, self.key, position) if wanted else ():
            yield window, start, min(stop, start + wanted)
            wanted -= stop - start
            if wanted <= 0:
                break
        if first_step < last_step and self.steps.position(self.rank, last_step - 1) == self.steps.rows(
            self.rank
        ):
            yield from islice(self.cutter.windows(self.filler, None, 0), 1)

    def remainder(self, taken: Taken) -> Tape:
        """The rank's rows that have not come in these steps."""
        position = partial(self.steps.position, self.rank)
        if not isinstance(taken, AllBut):
            steps = taken[self.rank] if isinstance(taken, tuple) else taken
            return self.cutter.remainder(self.tape, self.key, position(steps))
        gaps = (self.cutter.between(self.tape, self.key, *map(position, steps)) for steps in taken.left)
        return Tape.join([*gaps, self.remainder(self.steps.most)])


class Stretch(NamedTuple):
    """Steps `first` to `last` of a plan, the last excluded."""

    plan: RankPlan
    first: int
    last: int


@dataclass(frozen=True)
class Planner:
    counts: np.ndarray  # The selected rows of each piece.
    piece_rows: np.ndarray
    piece_bytes: np.ndarray
    ordering: Ordering

    def plan(self, epoch: int, history: History, layout: Layout, rank: int) -> RankPlan:
        tape = Tape.of_pieces(self.counts)
        if self.ordering.shuffle:
            cut_epoch = epoch if self.ordering.reshard_each_epoch else 0
            tape = tape.permuted(order.derive_key("tape", self.ordering.cut_seed, cut_epoch))
        for generation, (old, taken) in enumerate(history):
            plans = self._deal(tape, epoch, generation, old, range(old.shard_count))
            tape = Tape.join(plan.remainder(taken) for plan in plans)
        return next(self._deal(tape, epoch, len(history), layout, [rank]))

    def _deal(
        self, tape: Tape, epoch: int, generation: int, layout: Layout, ranks: Sequence[int]
    ) -> Iterator[RankPlan]:
        ordering = self.ordering
        steps = layout.steps(tape.sizes)
        cutter = WindowCutter(self.piece_rows, self.piece_bytes, layout.window_bytes, layout.stream_bytes)
        filler, *shares = tape.cut([(0, min(1, steps.total)), *map(steps.share, ranks)])
        for rank, share in zip(ranks, shares, strict=True):
            plan = RankPlan(epoch, rank, steps, share, filler, None, cutter)
            if ordering.shuffle:
                key = order.derive_key("rank", ordering.seed, epoch, generation, rank)
                mixes_rows = ordering.shuffle != "row-groups"
                plan = replace(plan, tape=share.permuted(key), key=key if mixes_rows else None)
            yield (
                replace(plan, steps=layout.steps(plan.tape.sizes)) if layout.last_batch == "pieces" else plan
            )
