"""What we write comes back unchanged, from its dataset and from a copy of one file."""

import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from records.oracles import MAGIC, data_files, read_rows
from strategies import assert_same_cell, random_dataset

from unischema_io import (
    ArrowCodec,
    CompressedImageCodec,
    EncodeError,
    ListCodec,
    SchemaError,
    SparseCodec,
    Unischema,
    UnischemaField,
    make_batch_reader,
    write_dataset,
)

GENERAL = ["recordio-protobuf", "tfrecord"]
PICTURE = UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("png"))


def assert_rows(actual, expected):
    for found, row in zip(actual, expected, strict=True):
        assert set(found._fields) == set(row)
        for name, cell in row.items():
            assert_same_cell(found[name], cell)


@pytest.mark.parametrize("format", GENERAL)
@pytest.mark.parametrize("first_seed", range(0, 100, 50))
def test_any_schema(tmp_path, format, first_seed):
    for seed in range(first_seed, first_seed + 50):
        schema, rows = random_dataset(seed)
        options = {
            "compression": "gzip" if seed % 4 == 1 else "auto",
            "row_group_size_mb": seed % 2 / 1000 or None,
        }
        write_dataset(rows, tmp_path / str(seed), schema, format=format, **options)
        assert_rows(read_rows(tmp_path / str(seed)), rows)
        (file,) = data_files(tmp_path / str(seed))
        assert_rows(read_rows(shutil.copy(file, tmp_path)), rows)


MEMBERS = pa.struct([("a", pa.list_(pa.list_(pa.int8()))), ("b", pa.struct([("c", pa.bool_())]))])


@pytest.mark.parametrize("format", GENERAL)
@pytest.mark.parametrize(
    "column",
    [
        pa.array([[1.5, None], None, [], [None]]),
        pa.array([["a", None], [], None]),
        pa.array([[2**40, None, 1], [3]]),
        pa.array([None, None], pa.null()),
        pa.array([[None], [], None], pa.list_(pa.null())),
        pa.array([{"a": [[1, None], None, []], "b": None}, None, {"a": None, "b": {"c": True}}], MEMBERS),
        pa.array([[("k", [1]), ("l", None)], None, []], pa.map_(pa.string(), pa.list_(pa.uint64()))),
        pa.array([[[("k", 1)], None], []], pa.list_(pa.map_(pa.string(), pa.int8()))),
        pa.array([[1, 2], None, [3, None]], pa.list_(pa.int16(), 2)),
        pa.array([[Decimal("1.50"), None]], pa.list_(pa.decimal256(50, 2))),
        pa.array([1, None, 86399], pa.time32("s")),
        pa.array([np.float16(1.5), None]),
        pa.array([b"0123456789abcdef", None], pa.uuid()),
        pa.array(["a", None, "a"]).dictionary_encode(),
        pa.array([range(6), None], pa.fixed_shape_tensor(pa.float32(), [2, 3])),
    ],
    ids=lambda column: str(column.type),
)
def test_arrow_types_read_as_from_parquet(tmp_path, format, column):
    schema = Unischema.from_arrow_schema(pa.schema([("x", column.type)]))
    for name in (format, "parquet"):
        write_dataset(pa.table({"x": column}), tmp_path / name, schema, format=name)
    assert repr(read_rows(tmp_path / format)) == repr(read_rows(tmp_path / "parquet"))


@pytest.mark.parametrize("format", GENERAL)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", "u1", "u8", "?"])
@pytest.mark.parametrize("width", [50, 2**40])
def test_sparse_vectors(tmp_path, format, dtype, width):
    largest = np.iinfo(dtype).max if dtype[0] in "iu" else 1
    values = np.array([largest, 1, 1], dtype)
    matrix = scipy.sparse.csr_matrix((values, [width - 1, 3, 0], [0, 2, 2, 3]), (3, width))
    schema = Unischema("sparse", [UnischemaField("values", dtype, (width,), SparseCodec())])
    write_dataset({"values": matrix}, tmp_path / "d", schema, format=format)
    with make_batch_reader(tmp_path / "d", batch_size=3, shuffle=False) as reader:
        found = next(reader).values
    assert found.shape == matrix.shape
    for part in ("data", "indices", "indptr"):
        assert getattr(found, part).tolist() == getattr(matrix, part).tolist()
    assert found.dtype == dtype


def test_names_that_look_like_labels_or_texts(tmp_path):
    names = ["label_x", "feature_label_x", "feature_feature_label_x", "feature_x", "label_", "metadata"]
    row = {name: np.float32(index) for index, name in enumerate(names)}
    write_dataset([row], tmp_path / "d", format="recordio-protobuf")
    assert_rows(read_rows(data_files(tmp_path / "d")[0].read_bytes(), format="recordio-protobuf"), [row])


def test_fields_that_need_one_feature_are_refused(tmp_path):
    fields = [UnischemaField("x", np.int8, (None,), ListCodec()), UnischemaField("x#nulls1", np.int8)]
    with pytest.raises(SchemaError, match="both need a feature named 'x#nulls1'"):
        write_dataset([], tmp_path / "d", Unischema("clash", fields), format="tfrecord")


@pytest.mark.parametrize("format", ["mxnet-recordio", "mxnet-pb"])
@pytest.mark.parametrize(
    ("dtype", "shape"), [("f4", ()), ("i8", ()), ("f8", (1,)), ("f4", (3,)), ("f4", (None,)), ("u1", (None,))]
)
def test_image_records(tmp_path, format, dtype, shape):
    random = np.random.default_rng(0)
    schema = Unischema(
        "photos", [PICTURE, UnischemaField("label", dtype, shape), UnischemaField("id", np.int64)]
    )
    rows = [
        {
            "image": random.integers(0, 256, (5, 1 + index, 3), np.uint8),
            "label": random.integers(0, 200, [size or 1 + index for size in shape]).astype(dtype)[()],
            "id": np.int64(id),
        }
        for index, id in enumerate([7, int.from_bytes(MAGIC * 2, "little") >> 32, 2**62])
    ]
    write_dataset(rows, tmp_path / "d", schema, format=format)
    assert_rows(read_rows(tmp_path / "d"), rows)


def test_record_units(tmp_path):
    fields = [
        UnischemaField("grid", np.float16, (2, None)),
        UnischemaField("count", np.int64),
        UnischemaField("blob", np.bytes_),
        UnischemaField("extra_note", np.str_, nullable=True),
        UnischemaField("extra_mask", np.bool_, (2,), nullable=True),
    ]
    rows = [
        {
            "grid": np.ones((2, index), np.float16),
            "count": np.int64(-index),
            "blob": b"x" * index + MAGIC * 2,
            "extra_note": "größe" if index % 2 else None,
            "extra_mask": None if index % 2 else np.array([True, False]),
        }
        for index in range(6)
    ]
    write_dataset(rows, tmp_path / "d", Unischema("units", fields), format="mxnet-pb")
    assert_rows(read_rows(tmp_path / "d"), rows)
    assert_rows(read_rows(shutil.copy(data_files(tmp_path / "d")[0], tmp_path), format="mxnet-pb"), rows)


@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        (UnischemaField("label", np.int64), 2**24 + 1, EncodeError, "16777217 would change as a float32"),
        (UnischemaField("label", np.float64), 0.1, EncodeError, "0.1 would change"),
        (UnischemaField("label", np.float32, nullable=True), None, EncodeError, "'label' has a null"),
        (UnischemaField("label", np.float32, (None,)), [], EncodeError, "empty list of labels"),
        (UnischemaField("id", np.int64), -1, EncodeError, "'id'"),
        (UnischemaField("label", np.str_), "cat", SchemaError, "a number or a vector"),
        (UnischemaField("weight", np.float32), 1, SchemaError, "mxnet-pb"),
        (UnischemaField("x", object, (), ArrowCodec(MEMBERS), True), None, SchemaError, "recordio-protobuf"),
    ],
)
def test_what_an_image_record_would_change_is_refused(tmp_path, field, value, error, message):
    row = {"image": np.zeros((2, 2, 3), np.uint8), field.name: value}
    with pytest.raises(error, match=message):
        write_dataset([row], tmp_path / "d", Unischema("photos", [PICTURE, field]), format="mxnet-recordio")
    assert not (tmp_path / "d").exists()


def test_a_compression_that_the_format_lacks_is_refused(tmp_path):
    with pytest.raises(ValueError, match="takes a compression of"):
        write_dataset({"x": [1]}, tmp_path / "d", format="tfrecord", compression="zstd")
