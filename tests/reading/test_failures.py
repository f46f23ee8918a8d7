"""Damage, bad options, and readers that are closed, dropped or shared."""

import gc
import io
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from tables import all_ids, assert_whole_rows, ids_alone, numbered, our_threads, write_files

from unischema_io import (
    CompressedImageCodec,
    DatasetError,
    DecodeError,
    SchemaError,
    Unischema,
    UnischemaField,
    augment,
    col,
    in_lambda,
    make_batch_reader,
    make_reader,
    write_dataset,
)

IMAGE = UnischemaField("image", np.uint8, (8, 8), CompressedImageCodec("png"))
BAD = [0, 13, 14, 20, 21, 22, 23, 39]


@pytest.fixture
def damaged_images(tmp_path):
    def png(level):
        Image.new("L", (8, 8), level).save(stream := io.BytesIO(), "png")
        return stream.getvalue()[: 40 if level in BAD else None]

    pq.write_table(
        ids_alone(40).append_column("image", [[png(i) for i in range(40)]]), tmp_path / "a.parquet", 10
    )
    return {"source": tmp_path, "schema_fields": ["id", IMAGE]}


@pytest.mark.parametrize("pool", ["thread", "dummy"])
def test_a_damaged_image_is_located_and_raised_again(damaged_images, pool):
    reader = make_batch_reader(
        **damaged_images, batch_size=4, skip_rows=1, shuffle=False, reader_pool_type=pool
    )
    with pytest.raises(DecodeError, match=r"a\.parquet, row group 1, row 3, field 'image'"):
        list(reader)
    with pytest.raises(DecodeError):
        list(reader)
    assert not our_threads()


def test_skipped_rows_shorten_batches_but_keep_the_steps(damaged_images, caplog):
    with caplog.at_level(logging.WARNING, "unischema_io"):
        reader = make_batch_reader(**damaged_images, batch_size=4, shuffle=False, on_bad_rows="skip")
        batches = list(reader)
    assert [len(batch.id) for batch in batches] == [3, 4, 4, 2, 4, 0, 4, 4, 4, 3]
    assert all((batch.image == batch.id[:, None, None]).all() for batch in batches)
    assert reader.diagnostics["rows_skipped"] == len(caplog.records) == len(BAD)


def test_a_row_reader_that_skips_resumes_exactly(damaged_images):
    options = {**damaged_images, "on_bad_rows": "skip", "augment": {"image": [augment.RandomCrop(4)]}}
    first, second = make_reader(**options), make_reader(**options)
    seen = all_ids(islice(first, 17))
    second.load_state_dict(first.state_dict())
    first.close()
    assert sorted(seen + all_ids(second)) == [i for i in range(40) if i not in BAD]
    with pytest.raises(TypeError, match="no length"):
        len(second)


def test_rows_that_the_predicate_drops_are_not_decoded(damaged_images):
    assert len(all_ids(make_reader(**damaged_images, predicate=~col("id").isin(BAD)))) == 32


@pytest.mark.parametrize("compression", ["auto", "zstd"])
@pytest.mark.parametrize("field", ["id", "name"])
def test_a_flipped_bit_names_file_row_group_and_field(tmp_path, compression, field):
    write_dataset(numbered(3000), tmp_path, row_group_size_mb=0.05, compression=compression)
    file = next(tmp_path.glob("*.parquet"))
    chunk = pq.read_metadata(file).row_group(1).column(numbered(1).column_names.index(field))
    content = bytearray(file.read_bytes())
    content[(chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size - 9] ^= 4
    file.write_bytes(content)
    with pytest.raises(DecodeError, match=rf"{file.name}, row group 1, field '{field}'"):
        list(make_batch_reader(tmp_path, 100))


def test_a_flipped_bit_anywhere_gives_the_right_rows_or_an_error(tmp_path):
    write_dataset(numbered(60), tmp_path, row_group_size_mb=0.002)
    file = next(tmp_path.glob("*.parquet"))
    content, rng, refused = file.read_bytes(), np.random.default_rng(0), 0
    for place in rng.choice(len(content), 400, replace=False):
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        file.write_bytes(damaged)
        try:
            batch = next(make_batch_reader(tmp_path, 60, shuffle=False, reader_pool_type="dummy"))
        except DecodeError as error:
            refused += file.name in str(error)
        else:
            assert (
                batch.id.tolist() == list(range(60))
                and place < len(content) - pq.read_metadata(file).serialized_size
            )
            assert_whole_rows(batch)
    assert refused > 300


def test_a_file_that_vanishes_is_the_stores_own_error(tmp_path):
    write_files(tmp_path, [[5], [5]])
    reader = make_reader(tmp_path)
    (tmp_path / "0001.parquet").unlink()
    with pytest.raises(FileNotFoundError, match=r"0001\.parquet"):
        list(reader)


def test_a_failing_predicate_names_the_row(tmp_path):
    write_files(tmp_path, [[10, 10]])
    with pytest.raises(DatasetError, match=r"row group 1, row 2.*ZeroDivisionError"):
        list(make_reader(tmp_path, predicate=in_lambda(["id"], lambda i: 1 / (int(i) - 12) > 0)))


def test_a_predicate_that_changes_its_mind_is_caught(tmp_path):
    write_files(tmp_path, [[4] * 300], ids_alone)
    calls = count()
    predicate = in_lambda(["id"], lambda i: i % 4 < (2 if next(calls) < 1200 else 1))
    with pytest.raises(DatasetError, match="depend on the row alone"):
        list(make_reader(tmp_path, predicate=predicate, memory_limit=2**20, reader_pool_type="dummy"))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cur_shard": 2, "shard_count": 2}, ValueError, "from 0 to 1"),
        ({"cur_shard": 0}, ValueError, "together"),
        ({"shard_count": 2}, ValueError, "together"),
        ({"batch_size": 0}, ValueError, "batch_size must be 1 or more"),
        ({"num_epochs": 0}, ValueError, "num_epochs"),
        ({"seed": "seven"}, TypeError, "seed"),
        ({"shufle": True}, TypeError, "Did you mean 'shuffle'"),
        ({"last_batch": "discard"}, ValueError, "'keep', 'drop', 'pad'"),
        ({"sample_ratio": 10}, ValueError, "at most 1"),
        ({"format": "orc"}, ValueError, "parquet"),
        ({"schema_fields": ["lable"]}, SchemaError, "Did you mean 'label'"),
        ({"schema_fields": []}, SchemaError, "no field"),
        ({"pad": {"id": 0}}, SchemaError, "no free dimension"),
        ({"pad": {"tokens": 0.5}}, SchemaError, "int64"),
        ({"fill_nulls": {"label": 2**40}}, SchemaError, "int32"),
        ({"fill_nulls": {"missing": 0}}, SchemaError, "missing"),
        ({"with_row_id": "id"}, SchemaError, "already named"),
    ],
)
def test_a_bad_option_is_refused_on_opening(tmp_path, options, error, message):
    write_files(tmp_path, [[5]])
    with pytest.raises(error, match=message):
        make_batch_reader(tmp_path, **options)


def test_auto_asks_the_launcher(tmp_path, monkeypatch):
    write_files(tmp_path, [[9]])
    assert len(make_reader(tmp_path, cur_shard="auto")) == 9
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert all_ids(make_reader(tmp_path, cur_shard="auto", shuffle=False)) == [6, 7, 8]
    assert len(make_reader(tmp_path)) == 9


def test_an_endless_reader_of_nothing_ends(tmp_path):
    write_dataset([], tmp_path, Unischema("empty", [UnischemaField("id", np.int64)]))
    assert list(make_reader(tmp_path, num_epochs=None)) == []
    assert len(make_batch_reader(tmp_path, predicate=col("id") > 0)) == 0


def test_no_pass_is_ever_empty_or_doubled(tmp_path):
    write_files(tmp_path, [[3, 3, 3]], ids_alone)
    for workers in (1, 10):
        reader = make_reader(tmp_path, workers_count=workers)
        for _ in range(150):
            assert sorted(all_ids(reader)) == list(range(9))
            reader.reset()


def test_many_threads_may_share_a_reader(tmp_path):
    write_files(tmp_path, [[500] * 8], ids_alone)
    with make_reader(tmp_path) as reader, ThreadPoolExecutor(8) as pool:
        assert sorted(i for ids in pool.map(all_ids, [reader] * 8) for i in ids) == list(range(4000))


def test_closing_finishing_or_dropping_a_reader_ends_its_threads(tmp_path):
    write_files(tmp_path, [[500] * 8], ids_alone)
    gc.collect()
    for thread in our_threads():
        thread.join(10)
    with make_reader(tmp_path) as reader:
        next(reader)
        assert our_threads()
    assert not our_threads()
    with pytest.raises(RuntimeError, match="closed"):
        next(reader)
    list(reader := make_reader(tmp_path))
    assert not our_threads()
    next(reader := make_reader(tmp_path))
    threads = our_threads()
    del reader
    for thread in threads:
        thread.join(10)
    assert not our_threads()


def test_closing_wakes_a_thread_that_is_reading(tmp_path):
    write_files(tmp_path, [[500] * 8], ids_alone)
    reader, started = make_batch_reader(tmp_path, 10, num_epochs=None), threading.Event()

    def consume():
        for _ in reader:
            started.set()

    with ThreadPoolExecutor(1) as pool:
        consuming = pool.submit(consume)
        started.wait()
        reader.close()
        with pytest.raises(RuntimeError, match="closed"):
            consuming.result()
