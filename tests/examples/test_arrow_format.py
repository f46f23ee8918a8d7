"""A format from outside the package gets everything from the engine."""

import json
import pickle
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from tables import all_ids, numbered

from unischema_io import col, formats, make_batch_reader, make_reader, verify_dataset, write_dataset
from unischema_io.formats.opening import open_catalog
from unischema_io.writing.task import WriteTask

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def arrow_format(monkeypatch):
    for table in ("_READERS", "_WRITERS"):
        monkeypatch.setattr(formats, table, dict(getattr(formats, table)))
    monkeypatch.syspath_prepend(EXAMPLES)
    yield __import__("arrow_format")
    del sys.modules["arrow_format"]


@pytest.mark.parametrize("options", [{}, {"shuffle": "global", "cache_type": "memory"}])
def test_it_is_written_selected_sharded_and_resumed(tmp_path, options):
    write_dataset(numbered(200), tmp_path, format="arrow", row_group_size_mb=0.001, compression="zstd")
    assert verify_dataset(tmp_path).ok and len(open_catalog(tmp_path).rows) > 1

    def open_ranks(ranks):
        wanted = {"predicate": col("id") >= 50, "shard_count": ranks, **options}
        return [make_batch_reader(tmp_path, 8, cur_shard=rank, **wanted) for rank in range(ranks)]

    before = open_ranks(3)
    seen = [number for reader in before for number in all_ids(islice(reader, 2))]
    for reader in open_ranks(2):
        reader.load_state_dict(json.loads(json.dumps(before[0].state_dict())))
        seen += all_ids(reader)
    assert sorted(seen) == list(range(50, 200)) != seen


def test_another_tools_file_is_known_by_its_extension(tmp_path):
    table = pa.table({"id": np.arange(10)})
    with pa.ipc.new_file(tmp_path / "a.feather", table.schema) as file:
        file.write_table(table, max_chunksize=3)
    assert all_ids(make_reader(tmp_path, shuffle=False)) == list(range(10))


def test_what_travels_to_an_executor_brings_the_format_along(tmp_path):
    write_dataset(numbered(10), tmp_path, format="arrow")
    catalog = open_catalog(tmp_path)
    task = WriteTask(None, "job", catalog.schema, "arrow", (), None, None)
    for sent in (catalog, task):
        program = (
            "import pickle, sys; from unischema_io import formats; pickle.load(sys.stdin.buffer); "
            "print(formats.reader_for('arrow').__name__, formats.writer_for('arrow').__name__)"
        )
        said = subprocess.check_output(
            [sys.executable, "-c", program], input=pickle.dumps(sent), cwd=EXAMPLES
        )
        assert said == b"ArrowReader ArrowWriter\n"


def test_a_built_in_format_cannot_be_replaced(arrow_format):
    with pytest.raises(ValueError, match="another name"):
        formats.register_format("parquet", arrow_format.ArrowReader)
