"""The quick ways to gather lists, make strings and fill nulls, against the libraries' own."""

from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unischema_io import (
    DecodeError,
    Unischema,
    UnischemaField,
    col,
    make_batch_reader,
    make_reader,
    write_dataset,
)
from unischema_io.codecs import ScalarCodec
from unischema_io.codecs.columns import filled, objects
from unischema_io.errors import CellError
from unischema_io.readers.blocks import Block
from unischema_io.readers.gather import Gatherer
from unischema_io.readers.shaping import PadRagged


@pytest.mark.parametrize("item", [pa.int8(), pa.float32(), pa.timestamp("us"), pa.bool_(), pa.large_string()])
@pytest.mark.parametrize("size", [None, 0, 3])
@pytest.mark.parametrize("odd", ["", "null lists", "null items", "sliced items"])
def test_lists_are_gathered_as_pyarrow_takes_them(item, size, odd):
    rng = np.random.default_rng(0)
    offsets = np.r_[0, np.cumsum(rng.integers(0, 5, 90) if size is None else [size] * 90)]
    count = offsets[-1] + 5
    items = pa.array(rng.integers(0, 100, count), mask=rng.random(count) < 0.2 * (odd == "null items"))
    items = items.cast(item).slice(5 * (odd == "sliced items"), offsets[-1])
    validity = pa.array(rng.random(90) < 0.8).buffers()[1] if odd == "null lists" else None
    kind, buffers = (
        (pa.large_list(item), [validity, pa.py_buffer(offsets)])
        if size is None
        else (pa.list_(item, size), [validity])
    )
    whole = pa.record_batch({"x": pa.Array.from_buffers(kind, 90, buffers, children=[items])})
    picks = rng.integers(0, 90, 200)
    gathered = Gatherer([whole[:30], whole[30:60], whole[60:]]).take(np.int32(picks // 30), picks % 30)
    gathered.validate(full=True)
    assert gathered.equals(whole.take(picks))


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary()])
@pytest.mark.parametrize("distinct", [3, 3000, 10**9])
def test_strings_come_back_however_often_they_repeat(kind, distinct):
    numbers = np.random.default_rng(0).integers(distinct, size=10_000).tolist()
    words = [None if n % 50 == 2 else f"{n}é\0😀"[: n % 13] * (1 + 20 * (n % 7 == 1)) for n in numbers]
    column = pa.array(words, kind)[3:]
    field = UnischemaField("x", np.bytes_ if kind == pa.binary() else np.str_, (), None, True)
    decoded = ScalarCodec().decode_column(field, column)
    assert decoded.data.tolist() == column.to_pylist()
    assert decoded.mask.tolist() == column.is_null().to_pylist()


def test_text_that_is_not_utf8_names_its_cell():
    column = pa.array([b"fine", None, b"\xff"], pa.large_binary()).view(pa.large_string())
    with pytest.raises(CellError) as caught:
        ScalarCodec().decode_column(UnischemaField("x", np.str_, (), None, True), column)
    assert caught.value.index == 2


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "f4", "i8", "f8", "c8", "c16", "M8[ms]", "O"])
@pytest.mark.parametrize("filler", [0, 1, [1, 0, 7]])
def test_filling_is_numpys_where(dtype, filler):
    rng = np.random.default_rng(0)
    values, filler = rng.integers(-99, 99, (50, 3)).astype(dtype), np.array(filler).astype(dtype)[()]
    before = values.copy()
    for holes in (rng.random((50, 3)) < 0.3, np.ma.nomask):
        np.testing.assert_array_equal(filled(values, holes, filler), np.where(holes, filler, values))
        assert filled(values, holes, filler).dtype == values.dtype
    np.testing.assert_array_equal(values, before)


def write_lists(folder, dtype, odd=()):
    """Several row groups of lists, some of them empty. The `odd` cells come last."""
    rng = np.random.default_rng(0)
    lists = [rng.integers(2**31, size=size).astype(dtype).tolist() for size in rng.integers(0, 80, 900)]
    table = pa.table({"x": pa.array([*lists, *odd], pa.list_(pa.from_numpy_dtype(dtype)))})
    table = table.append_column("id", [np.arange(len(table))])
    write_dataset(table, folder, row_group_size_mb=0.05)
    assert pq.read_table(folder)["x"].to_pylist() == table["x"].to_pylist()
    return table["x"].to_pylist()


def read_lists(folder, **options):
    with make_reader(folder, **options) as reader:
        return {int(row.id): None if row.x is None else row.x.tolist() for row in reader}


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "f4", "f8"])
def test_our_lists_are_read_without_decoding(tmp_path, monkeypatch, dtype):
    lists = write_lists(tmp_path, np.dtype(dtype))
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    assert read_lists(tmp_path) == read_lists(tmp_path, shuffle=False) == dict(enumerate(lists))
    assert read_lists(tmp_path, predicate=col("id").isin([3, 500])) == {3: lists[3], 500: lists[500]}


@pytest.mark.parametrize("odd", [None, [1, None]])
def test_lists_with_a_late_null_are_decoded(tmp_path, odd):
    lists = write_lists(tmp_path, np.dtype("i4"), [odd])
    assert read_lists(tmp_path) == dict(enumerate(lists))


def test_a_changed_item_raises_and_changed_lengths_do_no_harm(tmp_path):
    lists = write_lists(tmp_path, np.dtype("i4"))
    [file] = tmp_path.glob("*.parquet")
    content, lengths = file.read_bytes(), np.uint32([len(cell) for cell in lists[:9]])
    assert lengths.tobytes() in content
    file.write_bytes(content.replace(lengths.tobytes(), lengths[::-1].tobytes()))
    assert read_lists(tmp_path) == dict(enumerate(lists))
    items = np.int32(lists[1])
    file.write_bytes(content.replace(items.tobytes(), items[::-1].tobytes()))
    with pytest.raises(DecodeError, match="field 'x'"):
        read_lists(tmp_path)


def test_lists_that_shrink_well_stay_compressed(tmp_path):
    write_dataset(pa.table({"mask": pa.array([[1] * 100] * 1000, pa.list_(pa.int32()))}), tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.glob("*.parquet")) < 20_000


@pytest.mark.parametrize("rows", [1, 7, 8, 17, 5003])
def test_our_numbers_with_nulls_are_read_without_decoding(tmp_path, monkeypatch, rows):
    rng, table = np.random.default_rng(rows), pa.table({"id": np.arange(rows)})
    for dtype, share in product(["i4", "u4", "f4", "i8", "f8", "M8[us]"], [0.001, 0.3, 0.99, 1]):
        values = pa.array(rng.integers(1000, size=rows).astype(dtype), mask=rng.random(rows) < share)
        table = table.append_column(f"{dtype} {share}", values)
    write_dataset(table, tmp_path, row_group_size_mb=0.2)
    assert pq.read_table(tmp_path).to_pydict() == table.to_pydict()
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    for predicate in (None, col("id") == rows // 2):
        with make_batch_reader(tmp_path, rows, predicate=predicate) as reader:
            batch = next(reader)
        assert {name: batch[name].tolist() for name in table.column_names} == table.take(batch.id).to_pydict()


def test_few_numbers_among_pages_of_nulls_are_read_once(tmp_path):
    numbers = np.arange(2_200_000, dtype=np.int32)
    write_dataset(pa.table({"x": pa.array(numbers, mask=numbers % 10 > 0)}), tmp_path, row_group_size_mb=64)
    [file] = tmp_path.glob("*.parquet")
    with make_batch_reader(tmp_path, len(numbers), shuffle=False, memory_limit=2**34) as reader:
        assert np.array_equal(next(reader).x.compressed(), numbers[::10])
        assert reader.diagnostics["bytes_read"] < 1.1 * file.stat().st_size


def test_a_changed_value_raises_and_changed_validity_does_no_harm(tmp_path):
    nulls, values = np.random.default_rng(0).random(800) < 0.5, np.arange(800) + 10**12
    write_dataset({"x": np.ma.array(values, mask=nulls)}, tmp_path)
    [file] = tmp_path.glob("*.parquet")
    content, bits = file.read_bytes(), np.packbits(~nulls, bitorder="little").tobytes()
    before, _, after = content.rpartition(bits)
    file.write_bytes(before + bits[::-1] + after)
    assert next(make_batch_reader(tmp_path, 800, shuffle=False)).x.mask.tolist() == nulls.tolist()
    file.write_bytes(content.replace(values[~nulls][9].tobytes(), bytes(8)))
    with pytest.raises(DecodeError, match="field 'x'"):
        next(make_batch_reader(tmp_path, 800))


@pytest.mark.parametrize("dtype", ["?", "u2", "f4", "i8", "c16", "M8[s]"])
@pytest.mark.parametrize("step", [1, 2])
def test_padding_follows_each_cell(dtype, step):
    cells = [np.arange(size).astype(dtype)[::step] for size in (9, 0, 30, 1)]
    value, schema = np.array(1).astype(dtype)[()], Unischema("s", [UnischemaField("x", dtype, (None,))])
    block = PadRagged(schema, {"x": value})(Block({"x": objects(cells, 4)}, [4], np.arange(4), 0))
    expected = [[*cell, *[value] * (30 // step - len(cell))] for cell in cells]
    np.testing.assert_array_equal(block.columns["x"], np.array(expected, dtype))
    assert block.columns["x"].dtype == dtype
    assert block.columns["x_length"].tolist() == list(map(len, cells))
