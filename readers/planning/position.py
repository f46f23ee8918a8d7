"""Where a reader stands, and the steps of the pass that lies before it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

from unischema_io.errors import CheckpointError
from unischema_io.readers.planning.plan import Layout, Planner, RankPlan, Stretch, Taken
from unischema_io.readers.planning.steps import Steps


@dataclass(frozen=True)
class Position:
    first_epoch: int  # Of the pass, which has `num_epochs` epochs.
    epoch: int
    step: int = 0
    history: tuple[tuple[Layout, Taken], ...] = ()  # Of this epoch, under other layouts.
    runs_on: bool = False  # `step` counts on through later epochs, whose length differs from rank to rank.

    @classmethod
    def start_of(cls, epoch: int) -> "Position":
        return cls(epoch, epoch)

    @property
    def is_mid_epoch(self) -> bool:
        return bool(self.step or self.history)

    def recounted(self, old: Layout, new: Layout) -> "Position":
        """The same rows consumed, counted in another layout's steps."""
        if self.runs_on and old != new:
            raise CheckpointError(
                "These row readers differ by a row in each epoch, and stood in different epochs, so their "
                "state fits only the same ranks and settings. To resume any state on any layout, pass "
                'last_batch="drop" or "pad", or read one epoch in each pass.'
            )
        history = (*self.history, (old, self.step)) if self.step else self.history
        if history and history[-1][0] == new and isinstance(taken := history[-1][1], int):
            return replace(self, step=taken, history=history[:-1])
        return replace(self, step=0, history=history)


@dataclass(frozen=True)
class Route:
    """One rank's steps from a position to the end of its pass."""

    planner: Planner
    layout: Layout
    rank: int
    origin: Position
    num_epochs: int | None

    @property
    def end_epoch(self) -> int | None:
        return None if self.num_epochs is None else self.origin.first_epoch + self.num_epochs

    @property
    def epoch_steps(self) -> int:
        """The steps of a whole epoch."""
        return self._whole_steps.count(self.rank)

    @property
    def length(self) -> int | None:
        if self.end_epoch is None:
            return None
        later_epochs = self.end_epoch - self.origin.epoch - 1
        return 0 if later_epochs < 0 else max(0, self._first_steps + later_epochs * self.epoch_steps)

    def position_after(self, steps: int, rank: int | None = None) -> Position:
        """Where this rank stands, or another."""
        origin, rank = self.origin, self.rank if rank is None else rank
        if not steps and not origin.runs_on:
            return origin
        epochs, step, cut = 0, origin.step + steps, self._first_plan.steps
        if (beyond := step - cut.count(rank)) > 0:
            cut = self._whole_steps
            if not cut.count(rank):
                return Position(origin.first_epoch, origin.epoch + 1)
            epochs, step = divmod(beyond - 1, cut.count(rank))
            epochs, step = epochs + 1, step + 1
        history = () if epochs else origin.history
        if step >= cut.most:
            return Position(origin.first_epoch, origin.epoch + epochs + 1)
        return Position(origin.first_epoch, origin.epoch + epochs, step, history)

    def shared_position_after(self, steps: int) -> Position:
        """Where all ranks stand. A row reader that is a row short begins each next epoch a step earlier."""
        origin, first = self.origin, self._first_plan.steps
        is_uneven = first.total % first.shard_count or self.planner.counts.sum() % first.shard_count
        drifts = is_uneven and first.batch_size is None and first.last_batch == "keep"
        goes_on = self.end_epoch is None or self.end_epoch > origin.epoch + 1
        if drifts and goes_on and origin.step + steps >= first.most:
            return replace(origin, step=origin.step + steps, runs_on=True)
        return self.position_after(steps)

    def settled_origin(self) -> Position:
        """An origin that runs on, as the steps that each rank has taken of one epoch, if all are in one."""
        places = [self.position_after(0, rank) for rank in range(self.layout.shard_count)]
        if len({place.epoch for place in places}) > 1:
            return self.origin
        taken = tuple(place.step for place in places)
        history = (*places[0].history, (self.layout, taken)) if any(taken) else ()
        return replace(places[0], step=0, history=history)

    def stretches(self, skip: int) -> Iterator[Stretch]:
        """What comes after the first `skip` steps."""
        start = self.position_after(skip)
        for epoch in count(start.epoch):
            if self.end_epoch is not None and epoch >= self.end_epoch:
                return
            if epoch == self.origin.epoch:
                plan = self._first_plan
            elif self.epoch_steps:
                plan = self.planner.plan(epoch, (), self.layout, self.rank)
            else:
                return
            first, last = start.step * (epoch == start.epoch), plan.steps.count(self.rank)
            if first < last:
                yield Stretch(plan, first, last)

    @cached_property
    def _whole_steps(self) -> Steps:
        return self.layout.steps(self.planner.counts)

    @cached_property
    def _first_plan(self) -> RankPlan:
        return self.planner.plan(self.origin.epoch, self.origin.history, self.layout, self.rank)

    @property
    def _first_steps(self) -> int:
        return self._first_plan.steps.count(self.rank) - self.origin.step
