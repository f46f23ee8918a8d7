"""Files without a manifest: their schema, their pieces, and the engine's promises over them."""

import gzip
import os
import struct

import numpy as np
import pytest
from records.oracles import DATA, MAGIC, dmlc_frames, example, frame, read_rows, record, saved, tf_frame

from unischema_io import (
    CompressedImageCodec,
    DecodeError,
    UnischemaField,
    augment,
    col,
    index_dataset,
    make_batch_reader,
    make_reader,
)
from unischema_io.formats import scanning
from unischema_io.formats.opening import open_catalog
from unischema_io.formats.records import listing


@pytest.fixture
def small_spans(monkeypatch):
    for module in (scanning, listing):
        monkeypatch.setattr(module, "SPAN_BYTES", 512)


def fields_of(source, **options):
    schema = open_catalog(source, **options).schema
    return {name: (field.dtype_name, field.shape, field.nullable) for name, field in schema.fields.items()}


@pytest.mark.parametrize("name", ["a.pbr", "a.tfrecord"])
def test_records_inside_records_mislead_no_shard(tmp_path, small_spans, name):
    def framed(number, blob):
        if name == "a.pbr":
            return frame(record(number, blob={"bytes": {"values": [blob]}}))
        return tf_frame(example(label_values=[number], blob=[blob]))

    blobs = [bytes(number % 7) + framed(-1, b"") * (number % 40) for number in range(120)]
    path = saved(tmp_path / name, map(framed, range(120), blobs))
    assert len(open_catalog(path).rows) > 50
    shards = [read_rows(path, shuffle=True, cur_shard=rank, shard_count=3) for rank in range(3)]
    assert list(map(len, shards)) == [40] * 3
    assert sorted((row.label_values, row.blob) for rows in shards for row in rows) == list(enumerate(blobs))


def test_features_that_change_late_and_in_another_file(tmp_path, small_spans):
    saved(
        tmp_path / "a.tfrecord", [tf_frame(example(n=[n], v=[1.0, 2.0], s=[b"a"], t=[1])) for n in range(300)]
    )
    saved(
        tmp_path / "b.tfrecord-00001-of-00002",
        tf_frame(example(n=[300], v=[1.0], s=[b"a", b"b"], new=[1, 2])),
    )
    saved(tmp_path / "c.tfrecord", b"")
    assert fields_of(tmp_path) == {
        "n": ("int64", (), False),
        "new": ("int64", (2,), True),
        "s": ("bytes", (None,), False),
        "t": ("int64", (), True),
        "v": ("float32", (None,), False),
    }
    first, *_, last = read_rows(tmp_path)
    assert (first.new, first.v.tolist(), last.t, last.s.tolist()) == (None, [1, 2], None, [b"a", b"b"])


def test_sequences_in_sagemaker_records_are_ragged(tmp_path):
    path = saved(tmp_path / "a.pbr", [frame(record(source={"int32": {"values": [1] * n}})) for n in range(9)])
    assert [len(row.source) for row in read_rows(path)] == list(range(9))


def test_full_scan_takes_in_a_late_difference(tmp_path):
    path = saved(tmp_path / "a.pbr", [frame(record(x=[1.0, 2.0]))] * 500 + [frame(record(x=[3.0], y=[4.0]))])
    with pytest.raises(
        DecodeError, match=r"record 500 .* 'x' has 1 values, but the schema has 2 .*full_scan"
    ):
        read_rows(path)
    last = read_rows(path, format_options={"full_scan": True})[-1]
    assert (last.x.tolist(), last.y) == ([3], 4)


def test_images_in_a_bytes_feature(tmp_path):
    files = read_rows(DATA / "mxnet" / "png_vector.rec", decode=False)
    path = saved(
        tmp_path / "a.tfrecord", [tf_frame(example(**{"image/encoded": [row.image]})) for row in files[:2]]
    )
    field = UnischemaField("image/encoded", np.uint8, (None, None, 3), CompressedImageCodec())
    expected = np.load(DATA / "mxnet" / "png_vector.npz")["rgb_1"]
    np.testing.assert_array_equal(read_rows(path, schema_fields=[field])[1][0], expected)
    cropped = read_rows(path, schema_fields=[field], augment={field.name: [augment.CenterCrop(4)]})
    assert cropped[0][0].shape == (4, 4, 3)


def test_a_file_is_scanned_once_until_it_changes(tmp_path):
    path = saved(tmp_path / "a.pbr", [frame(record(x=[1.0]))] * 4)
    assert open_catalog(path).store.bytes_read > 0
    assert open_catalog(path).store.bytes_read == 0
    before = path.stat()
    saved(path, [frame(record(y=[1.0]))] * 4)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + 1))
    assert list(fields_of(path)) == ["y"]


@pytest.mark.parametrize("keeper", ["cache", "manifest"])
def test_a_scan_outlives_its_process(tmp_path, keeper, monkeypatch):
    (folder := tmp_path / "d").mkdir()
    saved(folder / "a.tfrecord", [tf_frame(example(n=[n], v=[1.0] * n)) for n in range(5)])
    options = {"cache_type": "local-disk", "cache_location": tmp_path / "cache"} if keeper == "cache" else {}
    expected = repr(read_rows(folder, **options))
    if keeper == "manifest":
        index_dataset(folder)
    monkeypatch.delattr(scanning.ScanningReader, "list_pieces")
    assert repr(read_rows(folder, **options)) == expected


def image_records(count):
    pictures = [row.image for row in read_rows(DATA / "mxnet" / "jpeg_scalar.rec", decode=False)]
    ids = [int.from_bytes(MAGIC, "little") + n for n in range(count)]
    return [
        dmlc_frames(struct.pack("<IfQQ", 0, n, id, 0) + pictures[n % 12][: 90 + n])
        for n, id in enumerate(ids)
    ]


def save_index(path, records, without=()):
    starts = np.cumsum([0, *map(len, records)])[:-1]
    path.write_text("".join(f"{n}\t{start}\n" for n, start in enumerate(starts) if n not in without))


@pytest.mark.parametrize("without", [(), (0,), (399,)], ids=["whole", "no first", "no last"])
def test_an_index_changes_only_the_cost(tmp_path, small_spans, without, monkeypatch):
    path = saved(tmp_path / "a.rec", records := image_records(400))
    scanned = open_catalog(path)
    save_index(tmp_path / "a.idx", records, without)
    scanning.forget_scans()
    if not without:
        monkeypatch.setattr(scanning.ScanningReader, "scan_spans", None)
    assert open_catalog(path).fingerprint == scanned.fingerprint
    assert [row.label for row in read_rows(path, decode=False)] == list(range(400))


def with_spans_of(size, monkeypatch):
    monkeypatch.setattr(listing, "_SAMPLE_ROWS", 4)
    for module in (scanning, listing):
        monkeypatch.setattr(module, "SPAN_BYTES", size)


def sized(number, extra=0):
    return frame(record(number, x=[0.5] * (250 + extra // 4)))


@pytest.mark.parametrize("extras", [{}, {20: 4}, {10: 8, 30: -8}], ids=["even", "one longer", "even in sum"])
@pytest.mark.parametrize("span", [1100, 4096])
def test_records_of_one_size_change_only_the_cost(tmp_path, monkeypatch, extras, span):
    with_spans_of(span, monkeypatch)
    path = saved(tmp_path / "a.pbr", [sized(n, extras.get(n, 0)) for n in range(41)])
    scanned = open_catalog(path, format_options={"full_scan": True})
    if not extras:
        monkeypatch.setattr(scanning.ScanningReader, "scan_spans", None)
    assert open_catalog(path).rows.tolist() == scanned.rows.tolist()
    found = [row.label_values for row in read_rows(path, on_bad_rows="skip")]
    assert found == [n for n in range(41) if n not in extras]


@pytest.mark.parametrize(
    "feature",
    [
        lambda extra: {"bytes": {"values": [bytes(1000 + extra)]}},
        lambda extra: {"int32": {"values": [300] * extra + [1] * (2000 - extra)}},
    ],
    ids=["bytes", "integers"],
)
def test_sound_records_whose_sizes_add_up_are_read(tmp_path, monkeypatch, feature):
    usual = frame(record(x=feature(0)))
    longer = frame(record(x=feature(len(usual) // 2)))
    assert 2 * len(longer) == 3 * len(usual)
    with_spans_of(4 * len(usual), monkeypatch)
    path = saved(tmp_path / "a.pbr", [usual] * 9 + [longer] * 2 + [usual] * 8)
    assert sum(open_catalog(path).rows) == len(read_rows(path)) == 19


def test_a_bad_record_of_twice_the_size_loses_none_silently(tmp_path, monkeypatch):
    width = len(sized(0))
    with_spans_of(4 * width, monkeypatch)
    path = saved(tmp_path / "a.pbr", [sized(n, width * (n == 9)) for n in range(20)])
    with pytest.raises(DecodeError, match=r"records of one size .*full_scan"):
        read_rows(path, on_bad_rows="skip")
    assert len(read_rows(path, format_options={"full_scan": True})) == 20


def test_an_index_that_lacks_a_record_loses_none_silently(tmp_path, small_spans):
    path = saved(tmp_path / "a.rec", records := image_records(400))
    save_index(tmp_path / "a.idx", records, without=[200])
    with pytest.raises(DecodeError, match=r"not where the \.idx file beside it says"):
        read_rows(path, decode=False)
    assert len(read_rows(path, decode=False, format_options={"full_scan": True})) == 400


@pytest.mark.parametrize(
    "compress", [bytes, gzip.compress, lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:])]
)
def test_a_piece_larger_than_the_budget_streams(tmp_path, compress):
    content = b"".join(frame(record(n, values=[float(n)] * 500)) for n in range(900))
    with make_batch_reader(
        saved(tmp_path / "a.pbr", compress(content)), batch_size=64, memory_limit=2**20
    ) as reader:
        found = np.concatenate([batch.values[:, -1] - 2 * batch.label_values for batch in reader])
    assert sorted(-found) == list(range(900))


def test_predicate_and_resume(tmp_path, small_spans):
    path = saved(tmp_path / "a.tfrecord", [tf_frame(example(n=[n])) for n in range(200)])
    with make_reader(path, predicate=col("n") >= 50) as reader:
        seen = [next(reader).n for _ in range(40)]
        state = reader.state_dict()
    with make_reader(path, predicate=col("n") >= 50) as reader:
        reader.load_state_dict(state)
        assert sorted(seen + [row.n for row in reader]) == list(range(50, 200))


def test_an_empty_list_of_any_kind_is_empty(tmp_path):
    path = saved(tmp_path / "a.tfrecord", [tf_frame(example(v=values)) for values in ([], [], [1.5], [])])
    assert [row.v.tolist() for row in read_rows(path)] == [[], [], [1.5], []]


def test_unknown_options_are_refused():
    with pytest.raises((ValueError, TypeError), match="full_scan"):
        read_rows(DATA / "tfrecord" / "examples.tfrecord", format_options={"fullscan": True})
