"""Each kind of field arrives as the tensor that a TensorFlow user expects, with its static shape."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from unischema_io import (
    ArrowCodec,
    NGram,
    SparseCodec,
    Unischema,
    UnischemaField,
    WeightedSamplingReader,
    make_batch_reader,
    make_reader,
    write_dataset,
)
from unischema_io.errors import SchemaError
from unischema_io.readers.tensorflow import make_tf_dataset

FIELDS = [
    UnischemaField("id", np.int64, ()),
    UnischemaField("a name/with: spaces", np.uint16, (2, 3)),
    UnischemaField("class", np.uint64, ()),
    UnischemaField("flag", np.bool_, ()),
    UnischemaField("half", np.float16, (2,)),
    UnischemaField("score", np.float32, (), nullable=True),
    UnischemaField("text", np.str_, ()),
    UnischemaField("blob", np.bytes_, ()),
    UnischemaField("price", Decimal, ()),
    UnischemaField("time", np.dtype("M8[ms]"), ()),
    UnischemaField("tokens", np.int32, (None,)),
    UnischemaField("words", np.str_, (None,)),
    UnischemaField("picture", np.uint8, (None, None, 3)),
    UnischemaField("channels", np.float32, (2, None)),
    UnischemaField("sparse", np.float32, (50,), SparseCodec()),
]
COUNT = 45


def row(i):
    values = [
        i,
        np.full((2, 3), 65_000 + i, np.uint16),
        2**63 + i,
        i % 2 == 0,
        np.full(2, i / 4, np.float16),
        None if i % 7 == 0 else i / 2,
        f"größe {i}",
        b"\0" * (i % 3),
        Decimal(100 * i) + Decimal("0.25"),
        np.datetime64(1_700_000_000_000 + i, "ms"),
        np.arange(i % 4, dtype=np.int32) + i,
        ["é"] * (i % 3),
        np.arange(i % 3 * (i % 5) * 3, dtype=np.uint8).reshape(i % 3, i % 5, 3),
        np.arange(i % 4 * 2, dtype=np.float32).reshape(2, i % 4),
        np.float32(i % 2) * (np.arange(50) % (i + 1) == 0),
    ]
    return {field.name: value for field, value in zip(FIELDS, values, strict=True)}


def plain(value):
    """A cell or a tensor as nested lists, in the terms of a tensor."""
    if isinstance(value, tf.SparseTensor):
        value = tf.sparse.to_dense(value)
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    if isinstance(value, str | Decimal):
        return str(value).encode()
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, np.datetime64):
        return int(value.view(np.int64))
    value = value.numpy() if tf.is_tensor(value) else np.nan if value is None else value
    return value.tolist() if hasattr(value, "tolist") else value


def assert_rows(ids, columns):
    for name, cells in columns.items():
        if name == "price":
            assert [Decimal(cell.decode()) for cell in cells] == [row(i)[name] for i in ids]
        else:
            np.testing.assert_equal(cells, [plain(row(i)[name]) for i in ids], name)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds") / "data"
    write_dataset(map(row, range(COUNT)), folder, Unischema("kinds", FIELDS), progress=False)
    return folder


@pytest.mark.parametrize("last_batch", ["keep", "drop"])
def test_batches_hold_every_value(url, last_batch):
    with make_tf_dataset(make_batch_reader(url, batch_size=8, last_batch=last_batch)) as dataset:
        size = 8 if last_batch == "drop" else None
        for field in FIELDS:
            assert dataset.element_spec[field.name].shape.as_list() == [size, *field.shape], field.name
        assert isinstance(dataset.element_spec.sparse, tf.SparseTensorSpec)
        assert dataset.element_spec.picture.ragged_rank == 2
        assert dataset.element_spec["class"].dtype == tf.uint64
        batches = list(dataset)
    assert len(batches) == len(dataset) == (5 if size else 6)
    for batch in batches:
        assert_rows(plain(batch.id), {name: plain(column) for name, column in batch._asdict().items()})


def test_rows_hold_every_value(url):
    with make_tf_dataset(make_reader(url)) as dataset:
        for field in FIELDS:
            assert dataset.element_spec[field.name].shape == field.shape, field.name
        rows = list(dataset)
    ids = [plain(each.id) for each in rows]
    assert ids == [each.id for each in make_reader(url)]
    assert_rows(ids, {field.name: [plain(each[field.name]) for each in rows] for field in FIELDS})


def test_a_mix_of_row_readers(url):
    def mix():
        fields = ["id", "tokens", "sparse", "text"]
        readers = [make_reader(url, schema_fields=fields, seed=seed) for seed in (1, 2)]
        return WeightedSamplingReader(readers, [1, 1])

    with make_tf_dataset(mix()) as dataset:
        rows = list(dataset)
    ids = [plain(each.id) for each in rows]
    assert ids == [each.id for each in mix()]
    assert_rows(ids, {name: [plain(each[name]) for each in rows] for name in ("tokens", "sparse", "text")})


def test_padded_cells_are_dense_and_padded_batches_say_so(url):
    reader = make_reader(url, schema_fields=["id", "tokens"], pad={"tokens": -1}, last_batch="pad")
    with make_tf_dataset(reader, batch_size=10) as dataset:
        assert dataset.element_spec.tokens == tf.TensorSpec([10, None], tf.int32)
        assert [int(count) for count in dataset.map(lambda batch: batch._padding)] == [0, 0, 0, 0, 5]
        for batch in dataset:
            tokens = tf.RaggedTensor.from_tensor(batch.tokens, batch.tokens_length)
            assert_rows(plain(batch.id), {"tokens": plain(tokens)})


@pytest.mark.parametrize("batch_size", [None, 4])
def test_ngram_windows_are_dicts_by_offset(url, batch_size):
    ngram = NGram({-1: ["id", "tokens"], 1: ["id", "text"]}, delta_threshold=1, timestamp_field="id")
    with make_tf_dataset(make_reader(url, schema_fields=ngram), batch_size) as dataset:
        windows = list(dataset.unbatch() if batch_size else dataset)
    starts = [plain(window[-1].id) for window in windows]
    assert sorted(starts) == list(range(COUNT - 2))
    assert_rows(starts, {"tokens": [plain(window[-1].tokens) for window in windows]})
    assert_rows([start + 2 for start in starts], {"text": [plain(window[1].text) for window in windows]})
    assert windows[0][0] == ()


@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
@pytest.mark.parametrize(("cell", "fill"), [(3, -1), ("a", ""), ([1, 2], 0)])
def test_a_null_is_refused_by_name_unless_it_is_filled(tmp_path, make, cell, fill):
    table = pa.table({"holes": [cell, None, [1] if isinstance(cell, list) else cell]})
    write_dataset(table, tmp_path / "d", progress=False)
    with make_tf_dataset(make(tmp_path / "d")) as dataset:  # noqa: SIM117
        with pytest.raises(tf.errors.OpError, match=r"Field 'holes' has nulls.*fill_nulls"):
            list(dataset)
    with make_tf_dataset(make(tmp_path / "d", fill_nulls={"holes": fill}, shuffle=False), 3) as dataset:
        assert plain(next(iter(dataset)).holes)[1] == ([] if isinstance(cell, list) else plain(fill))


def test_a_struct_is_refused_at_once(tmp_path):
    field = UnischemaField("point", object, (), ArrowCodec(pa.struct([("x", pa.int8())])))
    write_dataset([{"point": {"x": 1}}], tmp_path / "d", Unischema("s", [field]), progress=False)
    with pytest.raises(SchemaError, match="'point' holds objects"):
        make_tf_dataset(make_reader(tmp_path / "d"))


@pytest.mark.parametrize(
    "cells",
    [
        [[[1], [2, 3]], [], [[4, 5], [6, 7]], [[], [8]]],
        [[["a"], ["b", "c"]], [["d"]], []],
        [[[[1], [2, 3]], [[4]]], [[[5, 6]], [[7, 8]]], [[], [[]]]],
    ],
)
def test_lists_of_lists_that_differ_in_length(tmp_path, cells):
    write_dataset(pa.table({"x": cells}), tmp_path / "lists", progress=False)
    with make_tf_dataset(make_batch_reader(tmp_path / "lists", 2, shuffle=False)) as dataset:
        assert [cell for batch in dataset for cell in batch.x.to_list()] == tf.ragged.constant(
            cells
        ).to_list()
    with pytest.raises(tf.errors.OpError, match=r"'x' has a cell whose lists differ.*batch_size"):
        list(make_tf_dataset(make_reader(tmp_path / "lists")))
