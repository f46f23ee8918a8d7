"""A reader's state as small JSON. It names a position in a plan, and the data that the plan is over."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

from unischema_io import limits
from unischema_io.arguments import check_choice, whole_number
from unischema_io.errors import CheckpointError
from unischema_io.readers.planning.plan import AllBut, Layout, Ordering, Planner, Ranges, Taken
from unischema_io.readers.planning.position import Position, Route

_FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    data: str  # The catalog's fingerprint.
    files: list[int]  # How many each source had. An append only adds files after these.
    selection: str
    ordering: Ordering
    layout: Layout
    position: Position
    rank: int | None  # Only where ranks drew their own seeds.

    def to_dict(self) -> dict[str, Any]:
        position = self.position
        return {
            "format": _FORMAT,
            "data": self.data,
            "files": self.files,
            "selection": self.selection,
            "ordering": asdict(self.ordering),
            "rank": self.rank,
            "first_epoch": position.first_epoch,
            "epoch": position.epoch,
            "runs_on": position.runs_on,
            "history": [
                {**asdict(layout), "steps": _as_json(steps)}
                for layout, steps in (*position.history, (self.layout, position.step))
            ],
        }

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> "Checkpoint":
        try:
            if state["format"] != _FORMAT:
                raise CheckpointError(
                    f"The state has format {state['format']!r}. Upgrade unischema-io to load it."
                )
            *history, (layout, step) = map(_parse_layout, state["history"])
            first_epoch, epoch = (_count(name, state[name]) for name in ("first_epoch", "epoch"))
            position = Position(
                first_epoch, epoch, _count("steps", step), tuple(history), bool(state["runs_on"])
            )
            files = [_count("files", count) for count in state["files"]]
            ordering = Ordering(**state["ordering"])
            for seed in (ordering.seed, ordering.cut_seed):
                whole_number("seed", seed, None)
            return cls(state["data"], files, state["selection"], ordering, layout, position, state["rank"])
        except CheckpointError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise CheckpointError(f"This is not a state that state_dict() returned: {error!r}") from error

    def position_under(self, layout: Layout, rank: int, planner: Planner) -> Position:
        """The same rows consumed, counted in another layout's steps."""
        position = self.position
        if self.rank is not None and position.is_mid_epoch and (self.rank, self.layout) != (rank, layout):
            raise CheckpointError(
                f"The state was saved by rank {self.rank} with seed=None, so only that rank can load it, "
                "with the same settings. To resume on any layout, give the readers a seed."
            )
        if self.rank is not None and position.history:
            raise CheckpointError(
                "The state was saved with seed=None behind several of torch's workers, so only an "
                "IterableDataset can load it. To resume with any loader, give the readers a seed."
            )
        self._check_position(planner)
        if position.runs_on and layout != self.layout:
            position = Route(planner, self.layout, 0, position, None).settled_origin()
        return position.recounted(self.layout, layout)

    def with_gaps(self, left: Ranges) -> "Checkpoint":
        """Of the epoch only these steps are left, which are counted from the position."""
        position = self.position
        taken = AllBut([(position.step + start, position.step + stop) for start, stop in left])
        return replace(
            self, position=replace(position, step=0, history=(*position.history, (self.layout, taken)))
        )

    def without_gaps(self) -> tuple["Checkpoint", Ranges | None]:
        """What `with_gaps` made this from, or else itself."""
        position = self.position
        layout, taken = position.history[-1] if position.history else (None, None)
        if position.step or layout != self.layout or not isinstance(taken, AllBut):
            return self, None
        step = taken.left[0][0]
        left = [(start - step, stop - step) for start, stop in taken.left]
        return replace(self, position=replace(position, step=step, history=position.history[:-1])), left

    def _check_position(self, planner: Planner) -> None:
        """A place that no reader can have reached would end an epoch early, without a word."""
        position = self.position
        try:
            steps = planner.plan(position.epoch, position.history, self.layout, 0).steps.most
            if position.epoch < position.first_epoch or (position.step > steps and not position.runs_on):
                raise ValueError(f"it is at step {position.step} of {steps} in epoch {position.epoch}")
        except (ValueError, ArithmeticError, IndexError) as error:
            raise CheckpointError(f"The state is damaged: {error}") from error


def _as_json(taken: Taken) -> Any:
    if isinstance(taken, AllBut):
        return {"left": list(map(list, taken.left))}
    return list(taken) if isinstance(taken, tuple) else taken


def _parse_layout(entry: Mapping[str, Any]) -> tuple[Layout, Taken]:
    layout = Layout(**{name: value for name, value in entry.items() if name != "steps"})
    check_choice("last_batch", layout.last_batch, ("keep", "drop", "pad", "pieces"))
    counts: dict[str, Any] = {
        name: _count(name, value, 1)
        for name, value in asdict(layout).items()
        if name != "last_batch" and (name, value) != ("batch_size", None)
    }
    layout = replace(layout, **counts)
    steps = entry["steps"]
    if isinstance(steps, Mapping):
        left = [(_count("steps", start), _count("steps", stop)) for start, stop in steps["left"]]
        if not left or [*chain(*left)] != sorted(chain(*left)):
            raise ValueError("the steps that are left do not ascend")
        return layout, AllBut(left)
    if isinstance(steps, list) and len(steps) == layout.shard_count:
        return layout, tuple(_count("steps", each) for each in steps)
    return layout, _count("steps", steps)


def _count(name: str, value: Any, least: int = 0) -> int:
    most = limits.RANKS if name == "shard_count" else 2**62
    if (count := whole_number(name, value, least)) > most:
        raise ValueError(f"{name} is {count}, which is above the limit of {most}")
    return count
