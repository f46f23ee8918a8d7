"""Split slices, by the rules of TensorFlow Datasets: `train[:90%]+test[:10]`."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate

from unischema_io.errors import SplitError

_BOUND = r"(?:(-?[0-9][0-9_]*(?:\.[0-9]+)?)(%|shard)?)?"
_TERM = re.compile(rf"([\w-]+)(?:\[{_BOUND}(:)?{_BOUND}\])?")


def ranges_of(spec: str, shards: Mapping[str, Sequence[int]]) -> list[tuple[str, int, int]]:
    """Each term's split, start and stop. `shards` has the rows of each file of each split."""
    found = []
    for term in map(str.strip, spec.split("+")):
        if term == "all":
            found += [(name, 0, sum(sizes)) for name, sizes in shards.items()]
            continue
        match = _TERM.fullmatch(term)
        if match and match[1] not in shards:
            raise SplitError(
                f"There is no split {match[1]!r} to take {term!r} from. There are: {list(shards)}."
            )
        try:
            if not match:
                raise ValueError("it is not of the form train, train[10:20], train[:90%] or train[:2shard]")
            found.append((match[1], *_bounds(match, shards[match[1]])))
        except ValueError as error:
            raise SplitError(f"Cannot take the slice {term!r}: {error}.") from None
    return found


def _bounds(match: re.Match[str], sizes: Sequence[int]) -> tuple[int, int]:
    name, low, low_unit, colon, high, high_unit = match.groups()
    unit, rows = low_unit or high_unit, sum(sizes)
    if match[0] == name:
        return 0, rows
    if not (low or high) or not (colon or (low_unit == "shard" and not high)):
        raise ValueError("a slice has a colon and at least one bound, or is one shard, as in [3shard]")
    if high_unit not in (None, unit):
        raise ValueError("its bounds have different units")
    size = len(sizes) if unit == "shard" else rows

    def place(text: str) -> int:
        if abs(float(text)) > (100 if unit == "%" else size):
            raise ValueError(
                f"{text} is beyond the {100 if unit == '%' else size} {unit or 'rows'} there are"
            )
        number = round(float(text) * rows / 100) if unit == "%" else int(text)
        return number + size * (float(text) < 0)  # Less than a row from the end is the end, not the start.

    start = place(low) if low else 0
    stop = place(high) if high else size if colon else place(str(start + 1))
    if unit == "shard":
        firsts = list(accumulate(sizes, initial=0))
        start, stop = firsts[start], firsts[stop]
    return start, max(start, stop)
