"""A sample of what `make fuzz TARGETS=bits` tries in full."""

import random

import pyarrow.parquet as pq
import pytest

from fuzz.bits import MASKS, is_refused, one_of_each_kind
from fuzz.targets.datasets import READS, WRITES, written


@pytest.mark.parametrize("number", range(len(WRITES)), ids=lambda number: " ".join(WRITES[number].values()))
def test_damage_gives_the_right_rows_or_an_error(number):
    draws, paths = random.Random(number), one_of_each_kind(number)
    refused = [
        is_refused(number, way, path, draws.randrange(path.stat().st_size), draws.choice(MASKS))
        for path in paths
        for way in READS
    ]
    assert sum(refused) >= len(READS)


@pytest.mark.parametrize("way", ["whole", "streamed", "remote", "remote streamed"])
def test_a_page_header_is_checked(way):
    path = next(written(0).glob("*.parquet"))
    chunk = pq.read_metadata(path).row_group(0).column(2)
    for start in (chunk.dictionary_page_offset, chunk.data_page_offset):
        assert all(is_refused(0, way, path, start + place, 8) for place in range(18))


def test_an_index_is_checked():
    (path,) = written(0).glob("_unischema/indexes/*")
    assert is_refused(0, "index", path, path.read_bytes().index(b"[22,[1]]") + 5, 1)
