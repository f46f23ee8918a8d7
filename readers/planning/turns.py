"""Divides a rank's steps between a framework's worker processes, whose items are taken in turn.

Each worker gets one stretch of every epoch, so that it reads only the windows of that stretch.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from unischema_io.readers.planning.plan import Ranges


@dataclass(frozen=True)
class Turns:
    """Steps are counted from the start of the pass."""

    lengths: Iterable[int]  # The steps of each epoch of the pass. It may be endless.
    left: Ranges | None  # What a resumed pass still has to take of its first epoch, if that has gaps.
    workers: int

    def share(self, worker: int) -> Iterator[tuple[int, int]]:
        """The worker's steps. No range reaches into another epoch."""
        taken = 0
        for ranges, _ in self._epochs():
            # Whoever is next in turn goes first, so that no item of an epoch comes before the last one's end.
            yield from self._part(ranges, (worker - taken) % self.workers, 0)
            taken += _size(ranges)

    def after(self, taken: int) -> tuple[int, Ranges | None]:
        """The first step that is left once so many items were taken, and from there what is `left`."""
        end = 0
        for ranges, end in self._epochs():
            if taken < _size(ranges):
                turns = range(self.workers)
                left = [
                    part
                    for turn in turns
                    for part in self._part(ranges, turn, len(range(taken)[turn :: self.workers]))
                ]
                first = left[0][0]
                has_gaps = _size(left) < end - first
                return first, [(start - first, stop - first) for start, stop in left] if has_gaps else None
            taken -= _size(ranges)
        if taken:
            raise ValueError(f"steps_consumed is {taken} more than the steps of this pass.")
        return end, None

    def _epochs(self) -> Iterator[tuple[Ranges, int]]:
        start = 0
        for length in self.lengths:
            yield (self.left if self.left and not start else [(start, start + length)]), start + length
            start += length

    def _part(self, ranges: Ranges, turn: int, skip: int) -> Iterator[tuple[int, int]]:
        each, extra = divmod(_size(ranges), self.workers)
        first, last = (each * number + min(number, extra) for number in (turn, turn + 1))
        first += skip
        for start, stop in ranges:
            if max(start, start + first) < min(stop, start + last):
                yield max(start, start + first), min(stop, start + last)
            first, last = first - (stop - start), last - (stop - start)


def _size(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)
