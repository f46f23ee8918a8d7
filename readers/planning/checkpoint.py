"""A reader's state as small JSON. It names a position in a plan, and the data that the plan is over."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from unischema_io.arguments import check_choice, whole_number
from unischema_io.errors import CheckpointError
from unischema_io.readers.planning.plan import Layout, Ordering, Planner, Taken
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
                {**asdict(layout), "steps": steps if isinstance(steps, int) else list(steps)}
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
            first_epoch, epoch = (whole_number(name, state[name], 0) for name in ("first_epoch", "epoch"))
            position = Position(
                first_epoch, epoch, whole_number("steps", step, 0), tuple(history), bool(state["runs_on"])
            )
            files = [whole_number("files", count, 0) for count in state["files"]]
            ordering = Ordering(**state["ordering"])
            return cls(state["data"], files, state["selection"], ordering, layout, position, state["rank"])
        except CheckpointError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise CheckpointError(f"This is not a state that state_dict() returned: {error!r}") from error

    def position_under(self, layout: Layout, rank: int, planner: Planner) -> Position:
        """The same rows consumed, counted in another layout's steps."""
        position = self.position
        if self.rank is not None and position.is_mid_epoch and (self.rank, self.layout) != (rank, layout):
            raise CheckpointError(
                f"The state was saved by rank {self.rank} with seed=None, so only that rank can load it, "
                "with the same settings. To resume on any layout, give the readers a seed."
            )
        if position.runs_on and layout != self.layout:
            position = Route(planner, self.layout, 0, position, None).settled_origin()
        return position.recounted(self.layout, layout)


def _parse_layout(entry: Mapping[str, Any]) -> tuple[Layout, Taken]:
    layout = Layout(**{name: value for name, value in entry.items() if name != "steps"})
    check_choice("last_batch", layout.last_batch, ("keep", "drop", "pad", "pieces"))
    for name, value in asdict(layout).items():
        if name != "last_batch" and (name, value) != ("batch_size", None):
            whole_number(name, value, 1)
    steps = entry["steps"]
    if isinstance(steps, list) and len(steps) == layout.shard_count:
        return layout, tuple(whole_number("steps", each, 0) for each in steps)
    return layout, whole_number("steps", steps, 0)
