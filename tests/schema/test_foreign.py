"""Columns that other tools stored are read with the values that pyarrow gives."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unischema_io.codecs import codec_for
from unischema_io.errors import CellError
from unischema_io.inference import schema_of_stored
from unischema_io.schema import Unischema


def read(column, name="x"):
    schema = Unischema.from_json(schema_of_stored(pa.schema([(name, column.type)])).to_json())
    field = schema.fields[name]
    codec = codec_for(field)
    return field, codec.decode_column(field, column.cast(codec.storage_type(field)))


def plain(value):
    """Values of either side as comparable Python values."""
    if value is None or value is np.ma.masked:
        return None
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | np.ndarray):
        return [plain(item) for item in value]
    return "nan" if isinstance(value, float | np.floating) and np.isnan(value) else value


def expected(scalar):
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_struct(kind):
        return {name: expected(part) for name, part in scalar.items()}
    if pa.types.is_map(kind):
        return {entry[0].as_py(): expected(entry[1]) for entry in scalar.values}
    if isinstance(scalar, pa.ListScalar):
        return [expected(item) for item in scalar.values]
    if pa.types.is_timestamp(kind):
        return Instant(np.datetime64(scalar.value, kind.unit))
    return plain(scalar.as_py())


class Instant:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        if isinstance(other, datetime.datetime) and other.tzinfo:
            other = other.astimezone(datetime.timezone.utc).replace(tzinfo=None)
        return self.value == np.datetime64(other)


def test_the_parquet_corpus(corpus):
    paths = sorted((corpus / "parquet-testing").glob("*.parquet"))
    assert len(paths) > 30
    for path in paths:
        table = pq.ParquetFile(path).read().slice(0, 1000)
        assert list(schema_of_stored(table.schema).fields) == table.column_names
        for name in table.column_names:
            column = table[name].combine_chunks()
            assert list(map(expected, column)) == plain(read(column, name)[1]), (path.name, name)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(np.array([1.5, np.nan], np.float16)),
        pa.array([1, None, 2**62], pa.timestamp("ns", "Europe/Paris")),
        pa.array([1, 2], pa.timestamp("s")),
        pa.array([datetime.time(1, 2, 3), None]),
        pa.array([datetime.timedelta(3), None]),
        pa.array([datetime.date(1, 1, 1), None]),
        pa.array([uuid.UUID(int=5).bytes, None], pa.uuid()),
        pa.array(["a", None, "a"]).dictionary_encode(),
        pa.array(["a", None], pa.large_string()),
        pa.array(["a", None], pa.string_view()),
        pa.array([b"a\0", None], pa.binary(2)),
        pa.array([Decimal("1.5"), None], pa.decimal256(50, 2)),
        pa.array([Decimal("1.5"), None], pa.decimal32(5, 2)),
        pa.nulls(2),
        pa.array([[1, None], None, []], pa.large_list(pa.uint8())),
        pa.array([["a"], None, []], pa.list_(pa.dictionary(pa.int8(), pa.string()))),
        pa.array([[[1], [2, 3]], [None, [4]], [[], []], [], [[5, None], [6, 7]]]),
        pa.array([[[[1], [2, 3]], [[4], [5]]], [[[1], [2]], [[3], [4]]], [[[1], [2, 3]], [[4], [5, 6]]]]),
        pa.array([[[1, 2], [3, None]], None], pa.list_(pa.list_(pa.int8(), 2))),
        pa.array([[{"a": 1}, None], None]),
        pa.array([{1: [1.0]}, None, {}], pa.map_(pa.int8(), pa.list_(pa.float32()))),
    ],
    ids=lambda column: str(column.type),
)
def test_any_arrow_type(column):
    for part in (column, column[1:]):
        assert list(map(expected, part)) == plain(read(part)[1])


def test_fixed_size_lists_and_tensors_have_fixed_shapes():
    data = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)
    lists = pa.array(data.tolist(), pa.list_(pa.list_(pa.list_(pa.float32(), 4), 3), 2))
    permuted = data.transpose(0, 3, 1, 2)
    for column, values in [
        (lists, data),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(data), data),
        (
            pa.ExtensionArray.from_storage(
                pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=[2, 0, 1]),
                pa.FixedSizeListArray.from_arrays(data.ravel(), 24),
            ),
            permuted,
        ),
    ]:
        field, decoded = read(column[1:])
        assert field.shape == values.shape[1:]
        np.testing.assert_array_equal(decoded, values[1:])
        assert codec_for(field).encode_column(field, values).equals(column)


def test_ragged_lists_are_views_of_the_column():
    column = pa.array([[1, 2], [3], [4, 5, 6]])
    assert all(np.shares_memory(cell, column.values.to_numpy()) for cell in read(column)[1])


def test_text_that_is_not_utf8_is_named():
    with pytest.raises(CellError, match="cell 1"):
        read(pa.array([b"a", b"\xff"]).view(pa.string()))


def test_a_map_whose_keys_repeat_loses_nothing():
    pairs = [("a", 1), ("a", 2)]
    assert read(pa.array([pairs], pa.map_(pa.string(), pa.int8())))[1][0] == pairs
