"""Inferred schemas, and which schemas can share a dataset."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from unischema_io.codecs import ListCodec, NdarrayCodec, ScalarCodec, codec_for
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField as Field
from unischema_io.inference import infer_schema
from unischema_io.schema import Unischema
from unischema_io.writing.evolution import merge_schemas, schema_difference

UTC = dt.timezone.utc


@pytest.mark.parametrize(
    ("cells", "dtype", "shape", "stored"),
    [
        ([1, 2.5], "float64", (), pa.float64()),
        ([True, False], "bool", (), pa.bool_()),
        ([np.float32(1)], "float32", (), pa.float32()),
        ([2**63, 1], "uint64", (), pa.uint64()),
        ([2**63, -1], "decimal", (), pa.decimal128(38, 0)),
        ([Decimal("1.25"), 3], "decimal", (), pa.decimal128(38, 2)),
        (["a", np.str_("b")], "str", (), pa.string()),
        ([dt.date.min], "datetime64[D]", (), pa.date32()),
        ([dt.datetime(2020, 1, 1, tzinfo=UTC)], "datetime64[us]", (), pa.timestamp("us", "UTC")),
        ([dt.time(1)], "object", (), pa.time64("us")),
        ([[1, 2], [0.5, None]], "float64", (2,), pa.list_(pa.float64())),
        ([[], ["a"]], "str", (None,), pa.list_(pa.string())),
        ([[Decimal("0.5")]], "decimal", (1,), pa.list_(pa.decimal128(38, 1))),
        ([np.zeros((2, 3), "u1"), np.zeros((4, 3), "u1")], "uint8", (None, 3), pa.binary()),
        ([np.zeros(3, "f4")] * 2, "float32", (3,), pa.binary(12)),
        (np.zeros((2, 3), "f4"), "float32", (3,), pa.binary(12)),
        (
            [{"a": 1}, {"a": 0.5, "b": [1]}],
            "object",
            (),
            pa.struct({"a": pa.float64(), "b": pa.list_(pa.int64())}),
        ),
        ([{1: "a"}], "object", (), pa.map_(pa.int64(), pa.string())),
        (pa.array([[1], [2]], pa.large_list(pa.int8())), "int8", (1,), pa.list_(pa.int8())),
        (pa.array([1], pa.timestamp("ns", "UTC")), "datetime64[ns]", (), pa.int64()),
        (pa.array(np.ones(1, "f2")), "float16", (), pa.float32()),
        (pd.Series(["a"], dtype="category"), "str", (), pa.string()),
        (
            sparse.eye(3).tocsr(),
            "float64",
            (3,),
            pa.struct({"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}),
        ),
    ],
)
def test_whole_columns(cells, dtype, shape, stored):
    field = infer_schema({"x": cells}, complete=True).x
    assert (field.dtype_name, field.shape, field.nullable) == (dtype, shape, False)
    assert codec_for(field).encode_column(field, cells).type == stored


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (1, None),
        (np.zeros((2, 3)), np.ones((4, 5))),
        ([1], [1, 2, None]),
        (Decimal("1.5"), Decimal("123456.0123456789")),
        ({"a": 1}, {"a": None}),
    ],
)
def test_a_sample_leaves_room_for_later_rows(first, later):
    field = infer_schema([{"x": first}]).x
    codec = codec_for(field)
    decoded = codec.decode_column(field, codec.encode_column(field, [later])).tolist()[0]
    assert np.asarray(later).tolist() == (decoded.tolist() if isinstance(decoded, np.ndarray) else decoded)


def test_a_key_that_some_rows_lack_is_nullable():
    schema = infer_schema([{"a": 1}, {"b": "x", "a": 2}], complete=True)
    assert list(schema.fields.values()) == [Field("a", int), Field("b", str, nullable=True)]


def test_an_arrow_schema_promises_only_its_types():
    columns = [
        pa.field("a", pa.int8(), False),
        ("b", pa.list_(pa.list_(pa.int8(), 2))),
        ("c", pa.fixed_shape_tensor(pa.int8(), [2, 3])),
    ]
    assert list(infer_schema(pa.schema(columns), complete=True).fields.values()) == [
        Field("a", np.int8),
        Field("b", np.int8, (None, 2), nullable=True),
        Field("c", np.int8, (2, 3), nullable=True),
    ]


@pytest.mark.parametrize(
    "cells",
    [
        [1, "a"],
        ["a", b"a"],
        [[1], 1],
        [np.zeros(2), np.zeros((2, 2))],
        [object()],
        [{"a": 1}, 1],
        "text",
        3,
        [Decimal(1), 0.5],
    ],
)
def test_a_column_of_no_one_type_is_named(cells):
    with pytest.raises(SchemaError, match="'x'"):
        infer_schema({"x": cells})


def one(*declaration):
    return Unischema("s", [Field("x", *declaration)])


@pytest.mark.parametrize(
    ("old", "new", "fits"),
    [
        (one(int), one(int, (), ScalarCodec("bigint")), True),
        (one(np.datetime64), one("M8[us]"), True),
        (one(int, (None,), ListCodec()), one(int, (3,), ListCodec()), True),
        (one(int, (3,), ListCodec()), one(int, (None,), ListCodec()), False),
        (one(int, (None, None)), one(int, (None, 3)), False),
        (one(int, (None,)), one(int, (None,), NdarrayCodec()), False),
        (one(int, (2,)), one(float, (2,)), False),
        (one(int, (2, 3)), one(int, (3, 2)), False),
        (one(int), one("M8[ns]"), False),
        (one(Decimal), one(Decimal, (), ScalarCodec(precision=9, scale=2)), False),
    ],
)
def test_what_may_be_appended(old, new, fits):
    assert (schema_difference(old, new) == []) == fits


def test_merging_keeps_the_order_and_allows_nulls():
    old = Unischema("old", [Field("a", int), Field("b", str)])
    new = Unischema("new", [Field("b", str, nullable=True), Field("a", int)])
    assert merge_schemas(old, new) == Unischema("old", [old.a, new.b])
    with pytest.raises(SchemaError, match="'a' is missing; 'b' is missing; 'x' is not in the dataset"):
        merge_schemas(old, one(int))
