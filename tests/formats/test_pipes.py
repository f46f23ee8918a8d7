import gzip
import os
import threading
import tracemalloc
from contextlib import suppress
from itertools import chain, islice

import pyarrow as pa
import pytest
from crafted_parquet import dictionary_file
from format_samples import RECORD_FORMATS, file_of, parquet_of

from unischema_io import (
    CheckpointError,
    DecodeError,
    SageMakerPipe,
    TransformSpec,
    col,
    make_batch_reader,
    make_reader,
)
from unischema_io.formats.piped import lines, parquet

EVERY = list(range(100))
CSV = ("id,x\n" + "".join(f"{n},{n if n % 10 else ''}\n" for n in EVERY)).encode()


@pytest.fixture
def serve(tmp_path):
    """Writes each epoch to a real FIFO. An epoch is bytes, or parts of which an event is waited for."""
    threads, paths = [], []

    def write(path, parts):
        with suppress(BrokenPipeError), open(path, "wb", 0) as fifo:
            for part in [parts] if isinstance(parts, bytes) else parts:
                part.wait(10) if isinstance(part, threading.Event) else fifo.write(part)

    def serve(*epochs, **options):
        for parts in epochs:
            paths.append(path := tmp_path / f"train_{len(paths)}")
            os.mkfifo(path)
            threads.append(threading.Thread(target=write, args=(path, parts), daemon=True))
            threads[-1].start()
        return SageMakerPipe(tmp_path / "train", **{"timeout": 10, **options})

    yield serve
    for thread, path in zip(threads, paths, strict=True):
        while thread.is_alive():  # Its writer may still be waiting for a reader.
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
            thread.join(0.02)


def ids(batches):
    return [int(n) for batch in batches for n in batch["id"]]


@pytest.mark.parametrize("format", ["csv", "csv.gz", "jsonl", "parquet", *RECORD_FORMATS, "tfrecord.gz"])
def test_one_fifo_an_epoch(serve, format, tmp_path):
    files = [file_of(format, EVERY[n : n + 25], tmp_path / str(n))[1] for n in range(0, 100, 25)]
    options = {"format": format.removesuffix(".gz"), "shuffle": False, "num_epochs": 2}
    with make_batch_reader(serve(files, files[::-1], files[:1]), 30, **options) as reader:
        batches = list(reader)
        assert [len(batch.id) for batch in batches] == [30, 30, 30, 10] * 2
        assert ids(batches[:4]) == sorted(ids(batches[4:])) == EVERY
        assert list(reader) == []
        reader.reset()
        assert ids([next(reader)]) == EVERY[:25]


def test_a_writer_that_comes_late(serve, tmp_path):
    reader = make_reader(SageMakerPipe(tmp_path / "train"), format="text", shuffle=False)
    os.mkfifo(tmp_path / "late")
    threading.Timer(0.05, os.rename, [tmp_path / "late", tmp_path / "train_0"]).start()
    threading.Timer(0.2, (tmp_path / "train_0").write_text, ["a\n\nb"]).start()
    assert [row.value for row in reader] == ["a", "", "b"]


def test_time_outs(serve, tmp_path):
    reader = make_reader(serve(timeout=0.1), format="csv")
    with pytest.raises(TimeoutError, match=r"did not appear within 0\.1 s.*train_0"):
        next(reader)
    os.mkfifo(tmp_path / "train_0")
    with pytest.raises(TimeoutError, match=r"had no data.*train_0"):
        next(reader)
    (tmp_path / "train_0").unlink()
    serve([b"id\n" + b"1\n" * 2**22, stall := threading.Event()])
    with make_batch_reader(serve(timeout=0.3), 2**20, format="csv", shuffle=False) as reader:
        assert len(next(reader).id) == 2**20
        for _ in range(2):  # A stall is never taken for the end.
            with pytest.raises(TimeoutError, match="no more data after byte 8388611"):
                list(reader)
    stall.set()


def test_a_fifo_whose_writer_came_is_used_up_even_if_it_gave_nothing(serve, tmp_path):
    os.mkfifo(tmp_path / "train_0")
    (tmp_path / "train_1").write_text("next")
    silent_writer = os.open(tmp_path / "train_0", os.O_RDWR)
    with make_reader(serve(timeout=0.1), format="text") as reader:
        with pytest.raises(TimeoutError, match=r"had no data.*train_0"):
            next(reader)
        os.close(silent_writer)
        assert next(reader).value == "next"


def test_closing_ends_a_wait(serve):
    reader = make_reader(serve(timeout=None), format="csv")
    threading.Timer(0.1, reader.close).start()
    with pytest.raises(RuntimeError, match="closed"):
        next(reader)


def test_fifo_numbers_belong_to_the_process(serve):
    def first(pipe):
        with make_reader(pipe, format="text") as reader:
            return next(reader).value

    pipe = serve(b"0", b"1", b"2", b"3", b"4")
    assert [first(pipe), first(serve()), first(serve(fifo_id=3))] == ["0", "1", "3"]
    with make_reader(pipe, format="text") as reader:
        assert list(reader.schema.fields) == ["value"]
        with pytest.raises(RuntimeError, match="Another reader"):
            first(pipe)


def test_selection_and_values(serve):
    def read(**options):
        return list(make_batch_reader(serve(CSV), 8, format="csv", shuffle=False, **options))

    batches = read(schema_fields=["id"], predicate=col("x") > 50, skip_rows=2, max_rows=9, with_row_id=True)
    assert batches[0]._fields == ("id", "row_id")
    assert ids(batches) == [53, 54, 55, 56, 57, 58, 59, 61, 62]
    assert 30 < len(half := ids(read(sample_ratio=0.5))) < 70
    assert half == ids(read(sample_ratio=0.5))
    assert ids(read(last_batch="drop")) == EVERY[:96]
    last = read(last_batch="pad", fill_nulls=-1)
    assert (last[-1].id.tolist(), last[-1]._padding, last[0].x[0]) == ([96, 97, 98, 99] * 2, 4, -1)
    doubled = TransformSpec(lambda batch: {**batch, "id": batch["id"] * 2}, batch_format="numpy")
    assert ids(read(transform_spec=doubled)) == list(range(0, 200, 2))


def test_the_shuffle_follows_seed_and_epoch(serve):
    def read(parts, **options):
        return ids(
            make_batch_reader(
                serve(parts, parts, shuffle_window=20), 7, format="csv", num_epochs=2, **options
            )
        )

    two = read(CSV)
    assert sorted(two[:100]) == sorted(two[100:]) == EVERY != two[:100] != two[100:]
    assert all(number < place + 20 for place, number in enumerate(two[:100]))
    assert read([CSV[n : n + 3] for n in range(0, len(CSV), 3)], reader_pool_type="dummy") == two
    assert read(CSV, seed=1) != two


def test_adapters_may_peek_and_leave_early(serve):
    from unischema_io.readers.pytorch import DataLoader

    reader = make_reader(serve(CSV, CSV, CSV), format="csv", schema_fields=["id"], shuffle=False)
    assert next(reader).id == 0
    with DataLoader(reader, batch_size=16) as loader:
        assert ids(islice(loader, 1)) == EVERY[:16]
        assert ids(loader) == EVERY
        assert ids(islice(loader, 2)) == EVERY[:32]
        assert ids(loader) == EVERY
        assert (reader.epoch, reader.diagnostics["bytes_read"]) == (3, 3 * len(CSV))


def test_refusals(serve):
    for options, message in [
        ({"cur_shard": 0, "shard_count": 2}, "shards"),
        ({"cache_type": "memory"}, "a cache"),
        ({"format": None}, "format="),
        ({"format": "images"}, "cannot be told apart"),
    ]:
        with pytest.raises(ValueError, match=message):
            make_reader(serve(), **{"format": "csv", **options})
    reader = make_reader(serve(), format="csv")
    with pytest.raises(TypeError, match="no length"):
        len(reader)
    with pytest.raises(CheckpointError, match="cannot be resumed"):
        reader.state_dict()


@pytest.mark.parametrize(
    ("format", "good", "bad", "message"),
    [
        ("csv", "{}\n", "007\n", "'id' does not fit int64"),
        ("csv", "{}\n", "1,2\n", "it has 2 fields"),
        ("jsonl", '{{"id": {}}}\n', '{"id": 1, "new": 2}\n', "it has 'new'"),
    ],
)
def test_a_late_row_that_does_not_fit(serve, monkeypatch, format, good, bad, message):
    monkeypatch.setattr(lines, "_SAMPLE_BYTES", 32)
    rows = ["id\n" if format == "csv" else "\n", *map(good.format, EVERY)]
    content = "".join([*rows[:51], bad, *rows[51:]]).encode()
    with make_reader(serve(content), format=format, shuffle=False) as reader:
        assert [row.id for row in islice(reader, 50)] == EVERY[:50]
        with pytest.raises(DecodeError, match=f"train_0, line 52: {message}"):
            next(reader)
    assert sorted(row.id for row in make_reader(serve(content), format=format, on_bad_rows="skip")) == EVERY


def test_parquet_inside_parquet(serve, monkeypatch):
    def stored(**columns):
        return parquet_of(pa.table(columns), compression="none")

    monkeypatch.setattr(parquet, "_BLOCK", 64)
    cells = [stored(inner=[1]), b"PAR1PAR1", 2 * stored(inner=[2])]
    rows = make_reader(serve(2 * stored(cell=cells)), format="parquet", shuffle=False)
    assert [row.cell for row in rows] == 2 * cells


@pytest.mark.parametrize("format", ["parquet", "recordio-protobuf", "csv.gz"])
def test_a_stream_that_is_cut_off(serve, format, tmp_path):
    content = file_of(format, EVERY, tmp_path / "work")[1]
    with pytest.raises(DecodeError, match=r"train_0.*cut off"):
        list(make_reader(serve([content, content[:-5]]), format=format.removesuffix(".gz")))


def test_memory_is_bounded(serve):
    block, most = gzip.compress(b"%s\n" % (b"x" * 1023) * 1024), 0
    pipe, before = serve(chain([block] * 200)), pa.total_allocated_bytes()
    tracemalloc.start()
    with make_batch_reader(pipe, 512, format="text", memory_limit=2**25) as reader:
        for steps, _ in enumerate(reader, 1):  # noqa: B007
            most = max(most, pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert steps == 400
    assert most < 2**25


def test_parquet_in_a_pipe_takes_its_options(serve):
    pipe = serve(dictionary_file(bytes(10**4), 100, says={6: 20}))
    with pytest.raises(DecodeError, match="max_hidden_bytes"):
        list(make_reader(pipe, format="parquet", format_options={"max_hidden_bytes": 0}))
