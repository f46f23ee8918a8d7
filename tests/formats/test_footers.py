from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from format_samples import parquet_of

from unischema_io import DecodeError, make_batch_reader
from unischema_io._native import skim_footer
from unischema_io.formats.parquet.footer import footer_size
from unischema_io.formats.parquet.pages import Chunk


def footer_of(content):
    return content[-footer_size(content) :]


def assert_skimmed_as_pyarrow_parses(content):
    metadata = pq.read_metadata(pa.BufferReader(content))
    groups = [np.frombuffer(group, np.int64) for group in skim_footer(footer_of(content))[1]]
    assert len(groups) == metadata.num_row_groups
    for numbers, group in zip(groups, map(metadata.row_group, range(len(groups))), strict=True):
        chunks = map(group.column, range(group.num_columns))
        sizes = [[getattr(chunk, name) or 0 for name in Chunk._fields[2:7]] for chunk in chunks]
        assert numbers[:2].tolist() == [group.num_rows, group.total_byte_size]
        assert numbers[2:].reshape(-1, 8)[:, 2:7].tolist() == sizes


TABLE = pa.table(
    {f"c{n}": [[n, None], ["a", "b"], [[0.5], []], [{"x": True}, None]][n % 4] for n in range(20)}
)


@pytest.mark.parametrize("rows", [0, 2, 40])
def test_a_skim_agrees_with_pyarrow(rows):
    table = pa.concat_tables([TABLE] * 20)[:rows]
    sorting = [pq.SortingColumn(0, descending=True)]
    assert_skimmed_as_pyarrow_parses(parquet_of(table, row_group_size=2, sorting_columns=sorting))


def test_a_skim_agrees_with_pyarrow_on_other_writers_files(corpus):
    count = 0
    for path in corpus.rglob("*.parquet"):
        with suppress(pa.ArrowException, OSError):
            pq.ParquetFile(path).read()  # Else pyarrow might end the process when asked about a chunk.
            assert_skimmed_as_pyarrow_parses(path.read_bytes())
            count += 1
    assert count > 10


def test_a_skim_refuses_cut_and_nested_input_and_survives_any():
    footer, random = footer_of(parquet_of(TABLE, store_schema=False))[:-8], np.random.default_rng(0)
    for content in [
        *(footer[:size] for size in range(len(footer))),
        b"\x1c" * 10**6,
        b"\x19\xf5" + b"\xff" * 9,
    ]:
        with pytest.raises(ValueError):
            skim_footer(content)
    for _ in range(3000):
        mutant = np.frombuffer(footer, np.uint8).copy()
        mutant[random.integers(len(mutant), size=2)] = random.integers(256, size=2)
        with suppress(ValueError):
            assert all(len(group) % 64 == 16 for group in skim_footer(mutant.tobytes())[1])


def test_files_share_a_schema_only_if_all_of_it_is_equal(tmp_path):
    for number, name in enumerate("aab"):
        pq.write_table(pa.table({name: [{"x": number}]}), tmp_path / f"{number}.parquet", store_schema=False)
    with make_batch_reader(tmp_path, 3, shuffle=False) as reader:
        batch = next(reader)
    assert (batch.a.tolist(), batch.b.tolist()) == ([{"x": 0}, {"x": 1}, None], [None, None, {"x": 2}])


def test_a_footer_longer_than_its_file_is_refused():
    with pytest.raises(DecodeError, match="cut off"):
        make_batch_reader(parquet_of(TABLE)[:-8] + (2**31).to_bytes(4, "little") + b"PAR1")
