"""The protobuf library agrees with our parser and our encoder, however a message is spelled or framed."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records.oracles import (
    MAGIC,
    Example,
    Record,
    Unit,
    data_files,
    dmlc_frames,
    frame,
    masked_crc,
    payloads,
    read_rows,
    record,
    split_frames,
    tf_frame,
)

from unischema_io import Unischema, UnischemaField, write_dataset
from unischema_io._native import masked_crc32c
from unischema_io.codecs.mxnet import load_array

SEEDED = settings(derandomize=True, deadline=None, max_examples=60)
ITEMS = {
    "float32": st.floats(width=32, allow_nan=False),
    "float64": st.floats(allow_nan=False),
    "int32": st.integers(-(2**31), 2**31 - 1),
    "int64": st.integers(-(2**63), 2**63 - 1),
    "bytes": st.binary(max_size=200),
}
KINDS = {
    "recordio-protobuf": ["float32", "float64", "int32", "bytes"],
    "tfrecord": ["float32", "int64", "bytes"],
}
ALL = {"full_scan": True}


def tables(format):
    """Rows whose features, named by their kind, may be missing and have any length."""
    row = st.fixed_dictionaries(
        {}, optional={kind: st.lists(ITEMS[kind], max_size=40) for kind in KINDS[format]}
    )
    return st.lists(row, min_size=1, max_size=6).filter(any)


def serialized(format, row):
    lists = {kind: {kind: {"values": values}} for kind, values in row.items()}
    message = Example(features={"feature": lists}) if format == "tfrecord" else Record(features=lists)
    return message.SerializeToString()


def features_of(format, payload):
    is_example = format == "tfrecord"
    found = (
        Example.FromString(payload).features.feature if is_example else Record.FromString(payload).features
    )
    kinds = {key: value.WhichOneof("kind") for key, value in found.items()}
    return {key: list(getattr(found[key], kind).values) for key, kind in kinds.items() if kind}


def as_lists(row):
    cells = {name: cell for name, cell in row._asdict().items() if cell is not None}
    return {
        name: [cell] if isinstance(cell, bytes) else np.atleast_1d(cell).tolist()
        for name, cell in cells.items()
    }


def parsed(format, messages):
    content = b"".join(map(tf_frame if format == "tfrecord" else frame, messages))
    return list(map(as_lists, read_rows(content, format=format, format_options=ALL)))


@pytest.mark.parametrize("format", KINDS)
@SEEDED
@given(data=st.data())
def test_we_read_what_it_writes(format, data):
    rows = data.draw(tables(format))
    assert parsed(format, [serialized(format, row) for row in rows]) == rows


@pytest.mark.parametrize("format", KINDS)
@SEEDED
@given(data=st.data())
def test_it_reads_what_we_write(tmp_path_factory, format, data):
    rows, folder = data.draw(tables(format)), tmp_path_factory.mktemp("records")
    schema = Unischema(
        "lists", [UnischemaField(kind, kind, (None,), nullable=True) for kind in KINDS[format]]
    )
    write_dataset(rows, folder, schema, format=format)
    assert [features_of(format, payload) for payload in payloads(data_files(folder)[0])] == rows


def nested(number, *parts):
    content = b"".join(parts)
    return bytes([number << 3 | 2, len(content)]) + content


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


def entry(key, *values):
    return nested(1, nested(1, key), *(nested(2, value) for value in values))


UNKNOWN = b"\x78\x01" + b"\x79" + bytes(8) + b"\x7b\x08\x01\x7b\x7c\x7c" + nested(15, b"?")  # Groups too.


@pytest.mark.parametrize(
    "payload",
    [
        entry(b"x", nested(2, b"\x0d" + floats(1), nested(1, floats(2, 3)), b"\x0d" + floats(4))),
        entry(b"x", nested(7, b"\x08\x01", nested(1, b"\x02\x03"), b"\x08\xff\xff\xff\xff\x0f")),
        entry(b"x", nested(2, nested(1, floats(1))), nested(2, nested(1, floats(2)))),
        entry(b"x", nested(7, nested(1, b"\x01")) + nested(2, nested(1, floats(2)))),
        entry(b"x", nested(9, nested(1, b"a"), nested(2, b"text/plain")) + nested(9, nested(1, b"b"))),
        entry(b"x", nested(2, nested(1, floats(1)))) + entry(b"x", nested(2, nested(1, floats(5)))),
        nested(1, nested(2, nested(2, nested(1, floats(1)))), nested(1, b"x")),
        UNKNOWN + entry(b"x", UNKNOWN + nested(2, UNKNOWN, nested(1, floats(1)))) + entry(b"y", b""),
    ],
    ids=["runs", "integers", "merged", "last kind", "strings", "last key", "key last", "unknown"],
)
def test_other_spellings_of_a_message(payload):
    assert parsed("recordio-protobuf", [payload] * 2) == [features_of("recordio-protobuf", payload)] * 2


def test_records_of_one_size_may_differ_in_more_than_their_values():
    messages = [record(a=[1.0], b=[2.0]), record(a=[3.0], c=[4.0]), record(a=[5.0], c=[6.0])]
    messages += [record(n={"int32": {"values": values}}) for values in ([300], [1, 2], [400])]
    assert parsed("recordio-protobuf", messages) == [
        features_of("recordio-protobuf", each) for each in messages
    ]


@settings(SEEDED, max_examples=150)
@given(data=st.data())
def test_both_ways_of_joining_parts(data):
    magic = struct.unpack("<f", MAGIC)[0]
    values = data.draw(st.lists(st.just(magic) | st.just(0.0) | ITEMS["float32"], min_size=1, max_size=40))
    key = data.draw(st.sampled_from(["a", "ab", "abc", "abcd"]))  # One of them aligns the values.
    payload = record(data.draw(st.none() | ITEMS["float32"]), **{key: values})
    step = data.draw(st.sampled_from([1, 4]))
    cuts = sorted(data.draw(st.lists(st.sampled_from(range(0, len(payload), step)), max_size=3)))
    plain = split_frames([payload[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
    rows = read_rows(frame(payload) + dmlc_frames(payload) + plain, format="recordio-protobuf")
    assert [as_lists(row)[key] for row in rows] == [values] * 3


def test_it_reads_our_record_units(tmp_path):
    grid = np.arange(6, dtype=np.int8).reshape(2, 3)
    row = {"id": 5, "label": np.float32([1, 2]), "grid": grid, "blob": b"\0", "extra_by": "me"}
    write_dataset([row], tmp_path / "d", format="mxnet-pb")
    (unit,) = map(Unit.FromString, payloads(data_files(tmp_path / "d")[0]))
    assert (unit.head.id, unit.head.version, list(unit.body.label)) == (5, 1, [1, 2])
    assert [(item.id, item.type) for item in unit.body.data] == [(0, 0), (1, 1)]
    np.testing.assert_array_equal(
        load_array(np.frombuffer(unit.body.data[0].value, np.uint8)), grid, strict=True
    )
    assert [(extra.key, extra.type, extra.value) for extra in unit.body.extra] == [(b"by", 2, b"me")]


@pytest.mark.parametrize("by_table", [False, True])
def test_crc32c(by_table):
    data = np.random.default_rng(0).integers(0, 256, 100, np.uint8)
    for size in range(len(data)):
        assert masked_crc32c(data[size:], by_table) == masked_crc(data[size:].tobytes())
