"""Fields, schemas and records."""

import copy
import datetime
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import types as spark

from unischema_io.codecs import ListCodec, NdarrayCodec, ScalarCodec, SparseCodec, TensorCodec, codec_for
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField as Field
from unischema_io.named_tuples import record_type
from unischema_io.schema import Unischema, insert_explicit_nulls, match_unischema_fields

SCHEMA = Unischema(
    "s",
    [
        Field("id", int),
        Field("a.b", np.uint8, nullable=True),
        Field("a_b", np.uint64),
        Field("f(x", np.float32, (6,)),
        Field("name", str),
    ],
)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (int, np.int64),
        (float, np.float64),
        (bool, np.bool_),
        (str, np.str_),
        (bytes, np.bytes_),
        ("U5", np.str_),
        (">f4", np.float32),
        (np.longlong, np.int64),
        (Decimal, Decimal),
        (np.datetime64, np.datetime64),
        (datetime.date, np.dtype("M8[D]")),
    ],
)
def test_a_type_has_one_spelling(given, kept):
    assert repr(Field("x", given).numpy_dtype) == repr(kept)


@pytest.mark.parametrize(
    "declaration",
    [
        (np.longdouble,),
        (None,),
        ("nonsense",),
        ([("a", "i4")],),
        (object,),
        (list,),
        (int, 3),
        (int, (-1,)),
        (int, (1.5,)),
        (int, (), NdarrayCodec),
        (int, (3,), ScalarCodec()),
        (int, (), ScalarCodec("date")),
        (str, (), ScalarCodec("int")),
        (int, (), ListCodec()),
        (str, (2,), TensorCodec()),
        (Decimal, (2,), NdarrayCodec()),
        (float, (None,), SparseCodec()),
    ],
    ids=repr,
)
def test_an_impossible_field_is_named(declaration):
    with pytest.raises(SchemaError, match="'x'"):
        Unischema("s", [Field("x", *declaration)])


def test_fields_compare_as_in_petastorm():
    field = Field("x", np.float32, (3,))
    assert {field, field._replace(codec=NdarrayCodec())} == {field}
    assert field != field._replace(nullable=True)
    assert field._replace(shape=[2]).shape == (2,)


def test_two_fields_cannot_share_a_name():
    with pytest.raises(SchemaError, match="two fields named 'x'"):
        Unischema("s", [Field("x", int), Field("x", str)])


def test_views_keep_the_order_asked_for():
    assert list(SCHEMA.create_schema_view(["name", "a.*", SCHEMA.id, "a_b"]).fields) == [
        "name",
        "a.b",
        "a_b",
        "id",
    ]
    assert list(SCHEMA.create_schema_view(["a.b", "f(x"]).fields) == ["a.b", "f(x"]
    assert list(SCHEMA.create_schema_view("id").fields) == ["id"]
    for wanted in ("nme", Field("nme", str)):
        with pytest.raises(SchemaError, match="Did you mean 'name'"):
            SCHEMA.create_schema_view([wanted])


def test_a_view_takes_a_shape_that_fits_the_column():
    assert SCHEMA.create_schema_view([Field("f(x", np.float32, (2, 3))]).fields["f(x"].shape == (2, 3)
    with pytest.raises(SchemaError, match="cannot read the stored column"):
        SCHEMA.create_schema_view([Field("f(x", np.float32, (2, 2))])


@pytest.mark.parametrize(
    ("stored", "given"),
    [
        (Field("x", float, (None,)), Field("x", float, (None, None))),
        (Field("x", float, (2,)), Field("x", int, (2,), TensorCodec())),
    ],
)
def test_a_view_never_reads_bare_bytes_as_something_else(stored, given):
    with pytest.raises(SchemaError, match="cannot read the stored column"):
        Unischema("s", [stored]).create_schema_view([given])


def test_a_view_ignores_a_built_in_codec_that_was_not_used():
    stored = Field("x", float, (None,))
    view = Unischema("s", [stored]).create_schema_view([stored._replace(codec=NdarrayCodec())])
    assert view.x.codec is None


@pytest.mark.parametrize(
    ("column", "given"),
    [
        (pa.array([[0, 1, 2, 3]]), Field("x", int, (2, 2))),
        (pa.array([[[0, 1], [2, 3]]], pa.large_list(pa.list_(pa.int8()))), Field("x", int, (2, 2))),
        (pa.array([np.arange(4).tobytes()]), Field("x", int, (2, 2))),
        (
            NdarrayCodec().encode_column(Field("x", int, (2, 2)), [[[0, 1], [2, 3]]]).cast("large_binary"),
            Field("x", int, (2, 2), NdarrayCodec()),
        ),
    ],
)
def test_a_view_gives_meaning_to_a_foreign_column(column, given):
    field = Unischema.from_arrow_schema(pa.schema([("x", column.type)])).create_schema_view([given]).x
    assert codec_for(field).decode_column(field, column).tolist() == [[[0, 1], [2, 3]]]


def test_a_view_can_fix_a_free_size():
    stored = Field("x", float, (None,))
    field = Unischema("s", [stored]).create_schema_view([stored._replace(shape=(2,))]).x
    assert codec_for(field).decode_column(field, TensorCodec().encode_column(stored, [[1, 2]])).shape == (
        1,
        2,
    )


def test_petastorms_helpers():
    assert match_unischema_fields(SCHEMA, ["name", "i.", "none"]) == [SCHEMA.id, SCHEMA.fields["name"]]
    view = SCHEMA.create_schema_view(["id", "a.b"])
    row = {"id": 1}
    insert_explicit_nulls(view, row)
    assert view.make_namedtuple(**row) == view.make_namedtuple_tf(1, None) == (1, None)
    with pytest.raises(ValueError, match="'id'"):
        insert_explicit_nulls(view, {})


def test_spark_types_both_ways():
    names = [field.dataType.simpleString() for field in SCHEMA.as_spark_schema()]
    assert names == ["bigint", "smallint", "decimal(20,0)", "binary", "string"]
    for kind in (
        spark.ShortType(),
        spark.DecimalType(10, 9),
        spark.TimestampType(),
        spark.TimestampNTZType(),
        spark.DateType(),
        spark.StringType(),
    ):
        assert ScalarCodec(kind).spark_dtype() == kind
    assert Field("x", np.datetime64, (), ScalarCodec(spark.DateType())).dtype == np.dtype("M8[D]")


def test_loading_and_decoding_import_nothing_heavy():
    schema = Unischema(
        "s",
        [
            Field("n", int, (), ScalarCodec(spark.ShortType())),
            Field("t", str),
            Field("l", int, (None,), ListCodec()),
        ],
    )
    program = """if True:
        import sys, pyarrow as pa
        from unischema_io.codecs import codec_for
        from unischema_io.schema import Unischema
        for field in Unischema.from_json(sys.argv[1]).fields.values():
            codec_for(field).decode_column(field, pa.nulls(2, codec_for(field).storage_type(field)))
        print([name for name in ("pyspark", "pandas", "scipy") if name in sys.modules])
    """
    assert (
        subprocess.check_output([sys.executable, "-c", program, schema.to_json()], text=True).strip() == "[]"
    )


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 1}', '{"version": 1, "name": "s", "fields": [{}]}', '{"version": 2}']
)
def test_a_damaged_or_newer_schema_is_refused(text):
    with pytest.raises(SchemaError, match=r"damaged|Upgrade"):
        Unischema.from_json(text)


def test_records_take_any_name():
    names = ("a b", "_c0", "count", "_fields", "__class__", "cls", "")
    record = tuple.__new__(record_type(names), range(7))
    assert [record[name] for name in names] == list(range(7))
    assert (record._c0, record.count, record._fields, record[-1], record[:2]) == (1, 2, names, 6, (0, 1))
    assert record._padding == 0
    record._padding = 3
    for other in (pickle.loads(pickle.dumps(record)), copy.deepcopy(record), record._replace(cls=5)):
        assert (type(other), other._asdict(), other._padding) == (type(record), record._asdict(), 3)
    with pytest.raises(TypeError):
        record._replace(unknown=1)
