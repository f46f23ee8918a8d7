"""Damage gives an error that says where, and never other rows."""

import gzip
import struct

import numpy as np
import pytest
from records.oracles import DATA, MAGIC, data_files, example, frame, read_rows, record, saved, tf_frame

from unischema_io import DecodeError, col, in_lambda, make_batch_reader, write_dataset

GOOD = {"a.pbr": frame(record(1, values=[1.0, 2.0])), "a.tfrecord": tf_frame(example(values=[1.0, 2.0]))}


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_cut_names_file_record_and_offset(tmp_path, name, compress):
    good = GOOD[name]
    for kept in range(1, len(good), 3):
        path = saved(tmp_path / name, compress(good * 3 + good[:kept]))
        with pytest.raises(DecodeError, match=f"{name}, record 3 at byte {3 * len(good)} is cut off"):
            read_rows(path, on_bad_rows="skip")


def test_cut_or_damaged_compression(tmp_path):
    packed = gzip.compress(GOOD["a.pbr"] * 100)
    for content in (packed[:-3], packed[:-12], packed[:-8] + bytes(4) + packed[-4:], packed + b"junk"):
        with pytest.raises(DecodeError, match=r"a\.pbr\.gz, record \d+ at byte \d+ cannot be decompressed"):
            read_rows(saved(tmp_path / "a.pbr.gz", content))


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("a.pbr", bytes(12), "magic word is missing"),
        ("a.pbr", frame(b"abcd", 3), "out of order"),
        ("a.pbr", frame(b"abcd", 1), "out of order"),
        ("a.pbr", MAGIC + struct.pack("<I", 2**29 - 1), "is cut off: it needs 536870920 bytes"),
        ("a.tfrecord", b"\1" + GOOD["a.tfrecord"][1:], "checksum of its length"),
        ("a.tfrecord", tf_frame(b"", 2**62), "above the limit of 536870912"),
    ],
)
def test_broken_framing_far_into_a_file(tmp_path, name, bad, message):
    good = GOOD[name]
    path = saved(tmp_path / name, good * 120_000 + bad + good)
    with pytest.raises(DecodeError, match=f"{name}, record 120000 at byte {120_000 * len(good)} .*{message}"):
        read_rows(path, on_bad_rows="skip")


@pytest.mark.parametrize("name", GOOD)
def test_the_limit_is_an_option(name, tmp_path):
    with pytest.raises(DecodeError, match=r"above the limit of 8 .*max_record_bytes"):
        read_rows(saved(tmp_path / name, GOOD[name]), format_options={"max_record_bytes": 8})


def test_a_file_of_another_kind_is_told_apart():
    with pytest.raises(DecodeError, match='format="mxnet-pb"'):
        read_rows(DATA / "mxnet" / "pb_mixed.rec")
    with pytest.raises(DecodeError, match="no tfrecord file"):
        read_rows(DATA / "mxnet" / "pb_mixed.rec", format="tfrecord")
    with pytest.raises(DecodeError, match="SequenceExample"):
        read_rows(tf_frame(b"\x12\x02\x0a\x00"), format="tfrecord")


def sparse(**tensor):
    return {"float32": {"values": [1.0], "keys": [1], "shape": [4], **tensor}}


USUAL = {"x": [1.0, 2.0], "s": sparse(), "b": {"bytes": {"values": [b"text"]}}}


@pytest.mark.parametrize("place", [0, 5])
@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (record(0, **USUAL | {"x": [1.0]}), "'x' has 1 values, but the schema has 2"),
        (record(0, **USUAL | {"x": {"float64": {"values": [1, 2]}}}), "'x' has float64"),
        (record(0, **USUAL | {"x": sparse(values=[1, 2], keys=[0, 1])}), "'x' has a sparse tensor"),
        (record(0, **USUAL | {"s": sparse(keys=[4])}), "'s' has the key 4"),
        (record(0, **USUAL | {"s": sparse(keys=[1, 2])}), "'s' has 1 values and 2 keys"),
        (record(0, **USUAL | {"s": sparse(shape=[5])}), r"'s' has the shape \(5\)"),
        (record(0, **USUAL, y=[1.0]), "'y' is not in the schema"),
        (record(**USUAL), "'label_values' is missing"),
        (b"\x0a\x7f", "not a valid protobuf"),
    ],
)
def test_a_record_that_differs_is_named_or_skipped(tmp_path, place, payload, message):
    frames = [frame(payload if n == place else record(n, **USUAL)) for n in range(9)]
    path = saved(tmp_path / "a.pbr", frames)
    with pytest.raises(
        DecodeError, match=f"a.pbr, record {place} at byte {len(frames[1]) * place}: .*{message}"
    ):
        read_rows(path)
    rows = read_rows(path, on_bad_rows="skip")
    assert [row.label_values for row in rows] == [n for n in range(9) if n != place]
    assert all(
        (row.x.tolist(), row.s.toarray().tolist(), row.b) == ([1, 2], [[0, 1, 0, 0]], b"text") for row in rows
    )


@pytest.fixture
def one_bad_checksum(tmp_path):
    frames = [tf_frame(example(n=[n], v=[1.0] * (n % 3 + 1))) for n in range(40)]
    frames[17] = frames[17][:-1] + bytes([frames[17][-1] ^ 1])
    return saved(tmp_path / "a.tfrecord", frames)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"predicate": col("n") >= 0},
        {"predicate": in_lambda(["v"], lambda v: v[0] == 1)},
        {"cache_type": "local-disk"},
        {"cache_type": "local-disk", "shuffle": "global"},
        {"reader_pool_type": "process", "workers_count": 1},
    ],
    ids=["plain", "predicate", "function", "cache", "global", "process"],
)
def test_a_bad_row_is_raised_or_skipped_on_every_path(one_bad_checksum, tmp_path, options):
    options = options | {"cache_location": tmp_path / "cache"} if "cache_type" in options else options
    for _ in range(1 + ("cache_type" in options)):
        with make_batch_reader(one_bad_checksum, batch_size=8, on_bad_rows="skip", **options) as reader:
            steps, batches = len(reader), list(reader)
        assert len(batches) == steps == 5
        assert sorted(np.concatenate([batch.n for batch in batches])) == [n for n in range(40) if n != 17]
    with pytest.raises(DecodeError, match=r"record 17 at byte \d+: the checksum of its data is wrong"):
        read_rows(one_bad_checksum, **options)


def test_a_bad_row_that_is_not_selected_is_no_error(one_bad_checksum):
    assert len(read_rows(one_bad_checksum, max_rows=17)) == 17


@pytest.mark.parametrize(
    ("format", "compression"),
    [
        ("recordio-protobuf", None),
        ("mxnet-pb", None),
        ("tfrecord", None),
        ("recordio-protobuf", "gzip"),
        ("tfrecord", "zlib"),
    ],
)
def test_no_flipped_bit_of_ours_gives_other_rows(tmp_path, format, compression):
    write_dataset({"x": np.float32([[1, 2], [3, 4]])}, tmp_path, format=format, compression=compression)
    (path,), expected = data_files(tmp_path), repr(read_rows(tmp_path))
    content, errors = path.read_bytes(), 0
    places = range(0, len(content), 1 + len(content) // 80)
    for place in places:
        saved(path, content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :])
        try:
            assert repr(read_rows(tmp_path)) == expected
        except DecodeError as error:
            errors += path.name in str(error) and "record" in str(error)
    assert errors == len(places) or (compression and errors > len(places) / 3)  # Its wrapper is not read.


def test_a_large_piece_is_checked_before_its_first_row(tmp_path):
    write_dataset({"x": np.ones((2000, 200), np.float32)}, tmp_path, format="recordio-protobuf")
    assert len(read_rows(tmp_path, memory_limit=2**20)) == 2000
    (path,) = data_files(tmp_path)
    saved(path, path.read_bytes()[:-9] + b"\1" + path.read_bytes()[-8:])
    with pytest.raises(DecodeError, match="checksum is wrong somewhere from record 0"):
        read_rows(tmp_path, memory_limit=2**20, max_rows=1)
