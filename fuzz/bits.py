"""Flips every bit of small datasets that we wrote, and cuts them at every byte."""

from collections import Counter
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import pyarrow.parquet as pq

from fuzz.targets.base import plain
from fuzz.targets.datasets import PHOTOS, READS, WRITES, damaged, expected, files_of, written
from unischema_io import DatasetError

MASKS = [0, *(1 << bit for bit in range(8))]


def is_refused(number: int, way: str, path: Path, place: int, mask: int) -> bool:
    """If it is not, the rows must be the right ones."""
    right = expected(number, way)
    with damaged(path, place, mask):
        try:
            assert plain(READS[way](written(number))) == right, (WRITES[number], way, path.name, place, mask)
        except DatasetError:
            return True
    return False


def one_of_each_kind(number: int) -> list[Path]:
    return list({path.parent.name + path.suffix: path for path in files_of(written(number))}.values())


def cases(number: int) -> Iterator[tuple[str, Path, int, int]]:
    """Parquet's pages are read in every way. One checksum covers each other part, where ways take turns."""
    turns = cycle([*READS, "whole"])  # One more than there are masks.
    for path in one_of_each_kind(number):
        if number and path.parent != written(number):
            continue
        content = path.read_bytes()
        pages = len(content) - pq.read_metadata(path).serialized_size if path.suffix == ".parquet" else 0
        for place in range(len(content)):
            if number == PHOTOS and place % 500 and not any(content[max(0, place - 16) : place + 16]):
                continue  # A photo's padding.
            for mask in MASKS:
                for way in READS if place < pages and number != PHOTOS else [next(turns)]:
                    yield way, path, place, mask


if __name__ == "__main__":
    for number, options in enumerate(WRITES):
        counts = Counter(is_refused(number, *case) for case in cases(number))
        print(f"{options}: {counts[True]} refused, {counts[False]} gave the right rows", flush=True)
