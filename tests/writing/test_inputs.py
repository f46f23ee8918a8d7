"""What `write_dataset` takes, and what comes back."""

import collections

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from strategies import assert_same_cell, random_dataset
from writing.helpers import SCHEMA, column_of, ids_of, numbers

from unischema_io import (
    CompressedImageCodec,
    EncodeError,
    Unischema,
    UnischemaField,
    make_batch_reader,
    make_reader,
    write_dataset,
)
from unischema_io.writing import chunks
from unischema_io.writing.chunks import Columns
from unischema_io.writing.encoding import encode_batches

Row = collections.namedtuple("Row", "id kind")
ROWS = [{"id": index, "kind": index % 2} for index in range(3000)]
INPUTS = {
    "list": lambda: ROWS,
    "generator": lambda: iter(ROWS),
    "named tuples": lambda: (Row(**row) for row in ROWS),
    "arrays": lambda: numbers(0, 3000),
    "lists": lambda: {"id": range(3000), "kind": [0, 1] * 1500},
    "series": lambda: dict(pd.DataFrame(ROWS, index=range(3000, 0, -1)).items()),
    "frame": lambda: pd.DataFrame(ROWS),
    "frames": lambda: (pd.DataFrame(numbers(start, start + 1000)) for start in (0, 1000, 2000)),
    "table": lambda: pa.Table.from_batches(pa.table(numbers(0, 3000)).to_batches(700)),
    "stream": lambda: pa.table(numbers(0, 3000)).to_reader(700),
    "query": lambda: duckdb.sql("select range as id, range % 2 as kind from range(3000)"),
}


@pytest.mark.parametrize("seed", range(60))
def test_random_schemas_round_trip(tmp_path, seed):
    schema, rows = random_dataset(seed, count=30)
    write_dataset(iter(rows), tmp_path / "a", schema, row_group_size_mb=0.001)
    with (make_reader if seed % 2 else make_batch_reader)(tmp_path / "a", shuffle=False) as reader:
        write_dataset(reader, tmp_path / "b")
    for name in "ab":
        with make_reader(tmp_path / name, shuffle=False) as reader:
            for actual, expected in zip(reader, rows, strict=True):
                for field in schema.fields:
                    assert_same_cell(actual[field], expected[field])
    assert duckdb.read_parquet(f"{tmp_path}/a/**/*.parquet").to_arrow_table().num_rows == 30


@pytest.mark.parametrize("schema", [None, SCHEMA])
@pytest.mark.parametrize("kind", INPUTS)
def test_every_input_keeps_its_order(tmp_path, kind, schema):
    assert write_dataset(INPUTS[kind](), tmp_path, schema).num_rows == 3000
    assert ids_of(tmp_path) == list(range(3000))


@pytest.mark.parametrize(
    ("chunks", "shape", "nullable"),
    [
        ([[[1, 2]], [], [[3, 4]]], (2,), False),
        ([[[1, 2]], [None], [[3, 4]]], (2,), True),
        ([[[1, 2]], [[3, 4, 5]]], (None,), False),
    ],
)
def test_lists_in_chunks_have_the_shape_of_all_of_them(tmp_path, chunks, shape, nullable):
    write_dataset(pa.table({"x": pa.chunked_array(chunks, pa.list_(pa.int16()))}), tmp_path)
    with make_reader(tmp_path, shuffle=False) as reader:
        assert reader.schema.x == UnischemaField("x", np.int16, shape, None, nullable)
        assert [x if x is None else x.tolist() for (x,) in reader] == [x for chunk in chunks for x in chunk]


def test_an_arrow_null_is_refused_where_the_field_has_none(tmp_path):
    with pytest.raises(EncodeError, match="row 1: field 'id': a null"):
        write_dataset(pa.table({"id": [1, None]}), tmp_path, Unischema("s", [UnischemaField("id", np.int64)]))


def test_padding_is_not_written(tmp_path):
    write_dataset(numbers(0, 10), tmp_path / "a")
    with make_batch_reader(tmp_path / "a", batch_size=4, shuffle=False, last_batch="pad") as reader:
        batches = list(reader)
    write_dataset(batches, tmp_path / "b", SCHEMA)
    assert ids_of(tmp_path / "b") == list(range(10))


@pytest.mark.parametrize("has_schema", [False, True])
def test_a_generator_may_reuse_its_buffers(tmp_path, has_schema):
    def rows():
        row = {"id": 0, "array": np.zeros(2), "list": [[0]], "bytes": bytearray(1)}
        for index in range(1200):
            row["id"] = row["array"][:] = row["list"][0][0] = index
            row["bytes"][0] = index % 256
            yield row

    fields = [
        ("id", np.int64, ()),
        ("array", np.float64, (2,)),
        ("list", np.int64, (1, 1)),
        ("bytes", bytes, ()),
    ]
    write_dataset(
        rows(), tmp_path, Unischema("s", [UnischemaField(*f) for f in fields]) if has_schema else None
    )
    with make_reader(tmp_path, shuffle=False) as reader:
        found = [(row.id, row.array[1], row.list[0][0], row.bytes[0]) for row in reader]
    assert found == [(index, index, index, index % 256) for index in range(1200)]


@pytest.mark.parametrize("wrap", [dict, Columns, pa.record_batch, lambda c: pd.DataFrame(c, copy=False)])
def test_batches_may_reuse_their_buffers(tmp_path, wrap):
    def batches():
        buffers = numbers(0, 10)
        for _ in range(3):
            yield wrap(buffers)
            buffers["id"] += 10

    write_dataset(batches(), tmp_path, SCHEMA)
    assert ids_of(tmp_path) == list(range(30))


def test_a_meaningful_index_becomes_columns(tmp_path):
    frame = pd.DataFrame({"id": [1, 2, 3], "text": pd.array(["a", np.nan, "c"], object)})
    cases = {
        "filtered": (frame[frame.id != 2], ["id", "text"]),
        "named": (frame.set_index("id"), ["id", "text"]),
        "kept": (frame.set_index("id", drop=False), ["id", "text"]),
        "labels": (frame.set_axis(list("xyz")), ["index", "id", "text"]),
    }
    for name, (data, columns) in cases.items():
        write_dataset(data, tmp_path / name)
        assert pq.read_table(tmp_path / name).column_names == columns
    assert column_of(tmp_path / "named", "text") == ["a", None, "c"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([*ROWS, {"id": 2**70, "kind": 0}], "row 3000: field 'id'"),
        ([*ROWS, {"id": 1, "kind": 0.5}, {"id": "x", "kind": 0}], "row 3000: field 'kind'"),
        ([*ROWS, {"id": 1}], "row 3000: field 'kind' is missing"),
        ([*ROWS, {"id": 1, "kind": 0, "more": 0}], "row 3000: the schema has no field 'more'"),
        ([*ROWS, {"id": 1, "knid": 0}], "'kind' is missing.*'knid'"),
        ([*ROWS, {"id": np.arange(2), "kind": 0}], "row 3000: field 'id'"),
        ([*ROWS, (1, 0)], "row 3000: a row is a dict"),
        ([pa.table(numbers(0, 7)), pa.table({"id": [1, None], "kind": [0, 0]})], "row 8: field 'id'"),
        ({"id": [1, 2], "kind": [0]}, "differ in length"),
        ({"id": 1, "kind": 0}, "not a list or an array"),
    ],
)
def test_bad_input_is_named(tmp_path, data, message):
    with pytest.raises(EncodeError, match=message):
        write_dataset(data, tmp_path, SCHEMA)


def test_threads_keep_the_order_and_name_the_first_fault(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 500)
    image = UnischemaField("image", np.uint8, (8, 8), CompressedImageCodec("png"))
    schema = Unischema("images", [SCHEMA.id, image])
    rows = [{"id": index, "image": np.full((8, 8), index, np.uint8)} for index in range(200)]
    batches = list(encode_batches(schema, rows, threads=4))
    assert len(batches) > 20
    assert pa.Table.from_batches(batches)["id"].to_pylist() == list(range(200))
    rows[150]["image"] = rows[170]["image"] = np.zeros((3, 3), np.uint8)
    with pytest.raises(EncodeError, match="row 150 of partition 4: field 'image'"):
        list(encode_batches(schema, rows, 4, threads=4))


def test_progress_shows_only_on_a_terminal_or_on_request(tmp_path, capsys):
    write_dataset(ROWS, tmp_path)
    assert capsys.readouterr().err == ""
    write_dataset(ROWS, tmp_path, mode="append", progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.array([2**60 + 1, None]), [2**60 + 1, None]),
        (pd.Index([2**60 + 1, None], dtype="Int64"), [2**60 + 1, None]),
        (pd.Categorical(["a", None]), ["a", None]),
        (pd.Series(["a", np.nan], dtype=object), ["a", None]),
        (pd.Series([0, 1.5], dtype="Sparse[float]"), [0, 1.5]),
        (pd.Series([1, 2]).array, [1, 2]),
    ],
)
def test_any_pandas_column_keeps_its_values(tmp_path, column, expected):
    for data in {"x": column}, pd.Series(column, name="x"), pd.DataFrame({"x": column}):
        write_dataset(data, tmp_path, mode="overwrite")
        assert next(make_batch_reader(tmp_path, shuffle=False)).x.tolist() == expected


def test_a_structured_array_is_a_table(tmp_path):
    write_dataset(np.array([(1, 0.5), (2, 1.5)], [("a", "i4"), ("b", "f4")]), tmp_path)
    assert list(map(tuple, make_reader(tmp_path, shuffle=False))) == [(1, 0.5), (2, 1.5)]


def test_every_frame_of_a_list_has_a_say_in_the_schema(tmp_path):
    write_dataset([pd.DataFrame({"a": [1], "b": [None]}), pd.DataFrame({"a": [1.5], "b": ["x"]})], tmp_path)
    assert list(map(tuple, make_reader(tmp_path, shuffle=False))) == [(1, None), (1.5, "x")]


def test_a_stream_that_outgrows_its_inferred_schema_asks_for_one(tmp_path):
    with pytest.raises(EncodeError, match=r"row 1500: field 'a'.*Pass a schema.*inferred"):
        write_dataset(({"a": row if row < 1500 else 0.5} for row in range(2000)), tmp_path)


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_later_frames_of_a_generator_have_a_say_too(tmp_path, table):
    parts = [
        {"count": [1], "ratio": np.float32([0.5]), "note": [None]},
        {"count": [2.5], "ratio": np.float64([0.1]), "note": ["late"], "extra": np.int8([7])},
    ]
    write_dataset(map(table, parts), tmp_path)
    rows = [tuple(row) for row in make_reader(tmp_path, shuffle=False)]
    assert repr(rows[1][1]) == repr(np.float64(0.1)) and rows == [(1, 0.5, None, None), (2.5, 0.1, "late", 7)]


def test_one_batch_and_rows_lose_their_padding_too(tmp_path):
    write_dataset({"id": np.arange(3)}, tmp_path / "source")
    with make_batch_reader(tmp_path / "source", 8, shuffle=False, last_batch="pad") as reader:
        assert write_dataset(next(reader), tmp_path / "copy").num_rows == 3
    for rank in range(2):
        with make_reader(tmp_path / "source", cur_shard=rank, shard_count=2, last_batch="pad") as reader:
            write_dataset(reader, tmp_path / "rows", mode="append")
    assert sorted(ids_of(tmp_path / "rows")) == [0, 1, 2]


def test_a_set_is_no_column_since_it_has_no_order(tmp_path):
    with pytest.raises(EncodeError, match="'name' is a set"):
        write_dataset({"name": {"a", "b"}, "id": [1, 2]}, tmp_path / "d")


@pytest.mark.parametrize("rows", [0, 1])
def test_extension_types_within_structs_and_lists(tmp_path, rows):
    texts = pa.array(["{}"], pa.json_())
    quarters = pa.array(pd.Series(pd.period_range("2020Q2", periods=1, freq="Q")))
    parts = pa.StructArray.from_arrays([texts, quarters], ["text", "quarter"])
    write_dataset(pa.table({"x": parts, "y": pa.ListArray.from_arrays([0, 1], parts)})[:rows], tmp_path)
    cell = {"text": "{}", "quarter": np.datetime64("2020-04")}
    assert [(row.x, row.y) for row in make_reader(tmp_path)] == [(cell, [cell])] * rows
