"""Where a reader stands, and the steps of the pass that lies before it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

from unischema_io.errors import CheckpointError
from unischema_io.readers.planning.plan import Layout, Planner, RankPlan, Stretch


@dataclass(frozen=True)
class Position:
    first_epoch: int  # Of the pass, which has `num_epochs` epochs.
    epoch: int
    step: int = 0
    history: tuple[tuple[Layout, int], ...] = ()  # Of this epoch, under other layouts.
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
                "These row readers differ by a row in each epoch, and have gone through several, so their "
                "state fits only the same ranks and settings. To resume on any layout, pass "
                'last_batch="drop" or "pad", or read one epoch in each pass.'
            )
        history = (*self.history, (old, self.step)) if self.step else self.history
        if history and history[-1][0] == new:
            return replace(self, step=history[-1][1], history=history[:-1])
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

    @cached_property
    def epoch_steps(self) -> int:
        """The steps of a whole epoch."""
        return self.layout.steps(self.planner.counts).count(self.rank)

    @property
    def length(self) -> int | None:
        if self.end_epoch is None:
            return None
        later_epochs = self.end_epoch - self.origin.epoch - 1
        return 0 if later_epochs < 0 else max(0, self._first_steps + later_epochs * self.epoch_steps)

    def position_after(self, steps: int) -> Position:
        """Where this rank stands."""
        origin = self.origin
        if not steps and not origin.runs_on:
            return origin
        epochs, step = 0, origin.step + steps
        if steps > self._first_steps:
            if not self.epoch_steps:
                return Position(origin.first_epoch, origin.epoch + 1)
            epochs, step = divmod(steps - self._first_steps - 1, self.epoch_steps)
            epochs, step = epochs + 1, step + 1
        history = () if epochs else origin.history
        cut = self.layout.steps(self.planner.counts) if epochs else self._first_plan.steps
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
    def _first_plan(self) -> RankPlan:
        return self.planner.plan(self.origin.epoch, self.origin.history, self.layout, self.rank)

    @property
    def _first_steps(self) -> int:
        return self._first_plan.steps.count(self.rank) - self.origin.step
