"""A value is stored unchanged or refused, and the refusal names the first bad cell."""

import datetime as dt
import enum
import itertools
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from unischema_io.codecs import ArrowCodec, ListCodec, NdarrayCodec, ScalarCodec, TensorCodec, codec_for
from unischema_io.errors import CellError
from unischema_io.fields import UnischemaField

PARIS = dt.timezone(dt.timedelta(hours=1))
ARRAY_CODECS = pytest.mark.parametrize("codec", [TensorCodec(), NdarrayCodec(), ListCodec()], ids=repr)


def through(values, *declaration, **options):
    field = UnischemaField("x", *declaration, **options)
    codec = codec_for(field)
    column = codec.encode_column(field, values)
    assert column.type == codec.storage_type(field)
    return codec.decode_column(field, column)


def refused(values, *declaration, **options):
    field = UnischemaField("x", *declaration, **options)
    with pytest.raises(CellError) as caught:
        codec_for(field).encode_column(field, values)
    return caught.value


@pytest.mark.parametrize("target", ["?", "i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_a_number_is_refused_exactly_when_it_would_change(target):
    numbers = [0, 1, 2, -1, 0.5, 255, 2049, 2**24 + 1, 2**53 + 1]
    numbers += [sign * 2**bits + step for sign in (1, -1) for bits in (7, 31, 32, 63, 64) for step in (-1, 0)]
    for source, number in itertools.product(["i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"], numbers):
        with np.errstate(all="ignore"):
            given = np.array(
                [number if source[0] == "f" else int(number) % 2**64], (source[0] == "f" and "f8") or "u8"
            ).astype(source)
            rounded = given.astype(target)[0]
        if not np.isfinite(given[0]):
            continue
        value = Fraction(given[0].item())
        if target[0] == "f":
            fits = np.isfinite(rounded) and (source[0] == "f" or Fraction(rounded.item()) == value)
        else:
            low, high = (0, 1) if target == "?" else (np.iinfo(target).min, np.iinfo(target).max)
            fits = value.denominator == 1 and low <= value <= high
        for values in (given, given.tolist(), list(given), pa.array(given)):
            if fits:
                assert through(values, target)[0] == rounded
            else:
                assert refused(values, target).index == 0


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        (int, 1, float("nan")),
        (int, 1, float("inf")),
        (int, 1, "1"),
        (int, 1, [1]),
        (int, 1, np.array([1])),
        (int, 1, None),
        (int, 1, pd.NA),
        (int, 1, np.ma.masked),
        (int, 1, Decimal("1.5")),
        (int, 1, 1j),
        (int, 1, np.timedelta64(1, "s")),
        (float, 0.5, 2**53 + 1),
        (float, 0.5, 10**400),
        (float, 0.5, "0.5"),
        (float, 0.5, np.str_("0.5")),
        (float, 0.5, Decimal("0.12345678901234567890123")),
        (np.float32, 0.5, 1e39),
        (np.float16, 0.5, 70000.0),
        (np.complex64, 1j, 1e39j),
        (str, "a", b"a"),
        (str, "a", 1),
        (str, "a", float("nan")),
        (str, "a", "\ud800"),
        (bytes, b"a", "a"),
        (Decimal, Decimal(1), Decimal("1e-19")),
        (Decimal, Decimal(1), Decimal("1e20")),
        (Decimal, Decimal(1), Decimal("NaN")),
        (Decimal, Decimal(1), 0.1),
        (dt.date, dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 12)),
        (dt.date, dt.date(2020, 1, 1), np.datetime64(2**40, "D")),
        (dt.datetime, dt.datetime(2020, 1, 1), pd.Timestamp(1)),
        (dt.datetime, dt.datetime(2020, 1, 1), pd.NaT),
        (dt.datetime, dt.datetime(2020, 1, 1), np.datetime64("NaT", "s")),
        (dt.datetime, dt.datetime(2020, 1, 1), "2020-01-01"),
        (dt.datetime, dt.datetime(2020, 1, 1), 5),
        (dt.datetime, dt.datetime(2020, 1, 1), dt.timedelta(1)),
        ("M8[ns]", dt.datetime(2020, 1, 1), dt.datetime(3000, 1, 1)),
        ("M8[s]", dt.datetime(2020, 1, 1), np.datetime64(2**62, "s")),
        ("M8[M]", dt.date(2020, 1, 1), dt.date(2020, 1, 2)),
        ("m8[s]", dt.timedelta(1), dt.timedelta(microseconds=1)),
        ("m8[s]", dt.timedelta(1), np.timedelta64(1, "M")),
        ("m8[us]", dt.timedelta(1), dt.timedelta.max),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_scalar_is_named(dtype, good, bad):
    assert len(through([good], dtype)) == 1
    assert refused([good, good, bad, good, bad], dtype).index == 2


def test_the_first_bad_cell_is_named_whatever_its_fault():
    assert refused([1, 300, "a", None], np.uint8).index == 1
    assert refused([None, 1, None, 1.5, 300], np.uint8, nullable=True).index == 3


def test_mixed_python_numbers_keep_their_digits():
    level = enum.IntEnum("level", "low")
    values = [2**62 + 1, 2.0, True, np.uint64(7), Decimal(9), np.array(4), level.low]
    assert through(values, int).tolist() == [2**62 + 1, 2, 1, 7, 9, 4, 1]
    assert through([2**64 - 1, 0], np.uint64).tolist() == [2**64 - 1, 0]
    assert through([2**70, Decimal("0.1")], float).tolist() == [2.0**70, 0.1]


def test_nan_is_a_value_and_a_null_is_masked():
    column = through([np.nan, None, pd.NA, 1.0], np.float32, nullable=True)
    assert column.mask.tolist() == [False, True, True, False]
    assert np.isnan(column.data[:3]).all()
    big = through(pd.Series([2**62 + 1, None], dtype="Int64"), int, nullable=True)
    assert (big.dtype, big.tolist()) == (np.int64, [2**62 + 1, None])
    assert through(np.ma.array([1, 999], mask=[0, 1]), np.uint8, nullable=True).tolist() == [1, None]
    assert through(["a", None], str, nullable=True).data.tolist() == ["a", None]
    assert through(np.array([0, "NaT"], "M8[ns]"), "M8[ns]", nullable=True).mask.tolist() == [False, True]


def test_text_and_bytes_keep_their_nuls():
    assert through([np.str_("a\0b"), "a\0"], str).tolist() == ["a\0b", "a\0"]
    assert through([np.bytes_(b"a\0b\0"), bytearray(b"\0")], bytes).tolist() == [b"a\0b\0", b"\0"]
    assert through(np.array(["a\0b"]), str).tolist() == ["a\0b"]
    assert "NUL" in refused([["a\0"]], str, (1,), NdarrayCodec()).reason


def test_times_with_a_zone_are_read_as_utc():
    noon = dt.datetime(2020, 1, 1, 12, tzinfo=PARIS)
    for values in ([noon], [pd.Timestamp(noon)], pa.array([noon]), pd.Series([noon])):
        for codec in (None, ScalarCodec(timezone="Europe/Paris"), ScalarCodec(unit="ns", timezone="UTC")):
            assert through(values, np.datetime64, (), codec)[0] == np.datetime64("2020-01-01T11:00")
    mixed = [dt.datetime(2020, 1, 1, 11), noon]
    assert (through(mixed, np.datetime64) == np.datetime64("2020-01-01T11:00")).all()


def test_nanoseconds_are_stored_as_integers_and_compared_as_times():
    field = UnischemaField("x", "M8[ns]")
    codec = codec_for(field)
    column = codec.encode_column(field, [pd.Timestamp(5)])
    assert column.equals(pa.array([5]))
    assert codec.logical_column(field, column).equals(pa.array([5], pa.timestamp("ns")))


def test_the_column_may_have_another_type_than_the_field():
    assert through([200], np.uint8, (), ScalarCodec("smallint")).dtype == np.uint8
    assert refused([1, 300], np.uint8, (), ScalarCodec("smallint")).index == 1
    assert refused([1, 70000], np.int32, (), ScalarCodec("smallint")).index == 1
    assert through([b"a"], bytes, (), ScalarCodec("string"))[0] == b"a"
    assert refused([b"a", b"\xff"], bytes, (), ScalarCodec("string")).index == 1
    assert through([2**64 - 1], np.uint64, (), ScalarCodec("decimal(20,0)"))[0] == 2**64 - 1
    assert through([12], int, (), ScalarCodec("string"))[0] == 12
    assert through([Decimal("1.50")], Decimal, (), ScalarCodec("string"))[0] == Decimal("1.5")
    assert (
        refused([Decimal("1.230"), Decimal("1.235")], Decimal, (), ScalarCodec(precision=5, scale=2)).index
        == 1
    )


def test_arrow_input_as_spark_gives_it():
    assert through(pa.array([Decimal(2**64 - 1)], pa.decimal128(20, 0)), np.uint64)[0] == 2**64 - 1
    assert refused(pa.array([Decimal(1), Decimal(-1)], pa.decimal128(20, 0)), np.uint64).index == 1
    assert refused(pa.array([Decimal("1.0"), Decimal("1.5")]), int).index == 1
    assert through(pa.array(["a", "b", "a"]).dictionary_encode(), str).tolist() == ["a", "b", "a"]
    assert through(pa.chunked_array([[1], [2]]), np.int8).tolist() == [1, 2]
    assert refused(pa.array(["1"]), int).index == 0
    assert refused(pa.array([1]), str).index == 0


@ARRAY_CODECS
def test_arrays_come_in_many_forms(codec):
    data = np.arange(12, dtype=np.float64).reshape(2, 2, 3)
    flat = data.reshape(2, 6).tolist()
    for values in [
        data,
        list(data),
        data.tolist(),
        np.asfortranarray(data),
        [np.asfortranarray(cell) for cell in data.astype(">f4")],
        [data[0].astype(np.int8), data[1].tolist()],
        [list(cell) for cell in data],
        np.ma.array(data),
        pd.Series(list(data)),
        pa.array(data.tolist()),
        pa.array([[[0.0] * 3] * 2, *data.tolist()], pa.large_list(pa.list_(pa.float32(), 3)))[1:],
        pa.array(flat),
        pa.array(flat, pa.list_(pa.float64(), 6)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(data),
    ]:
        decoded = through(values, np.float32, (2, 3), codec)
        assert decoded.dtype == np.float32
        np.testing.assert_array_equal(decoded, data)


@ARRAY_CODECS
@pytest.mark.parametrize(
    "bad",
    [
        np.zeros((0, 3)),
        np.zeros((3, 2)),
        np.zeros((3, 3, 1)),
        np.zeros(9),
        np.full((3, 3), 0.5),
        np.full((3, 3), "1"),
        np.full((3, 3), 256),
        [[1, 2, 3], [1, 2, 3], [1, 2]],
        [[1, 2, 3], [1, 2, 3], [1, 2, "3"]],
        5,
        "abc",
        b"123456789",
        None,
        {1, 2, 3},
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_array_is_named(codec, bad):
    good = np.ones((3, 3), np.uint8)
    assert refused([good, good, bad, good], np.uint8, (3, 3), codec).index == 2


@ARRAY_CODECS
def test_a_bad_arrow_list_is_named(codec):
    assert refused(pa.array([[1, 2], None, [1]]), int, (2,), codec, True).index == 2
    assert refused(pa.array([[], [1, 2], [], [300]]), np.uint8, (None,), codec).index == 3
    assert refused(pa.array([[1, 2, 3, 4], [1]]), int, (2, 2), codec).index == 1


@pytest.mark.parametrize(
    "bad",
    [
        2**53 + 1,
        np.int64(2**53 + 1),
        np.uint64(2**64 - 1),
        np.array([1.0]),
        "1",
        None,
        np.ma.masked,
        1j,
        np.timedelta64(1, "s"),
        [1.0],
    ],
    ids=repr,
)
def test_a_bad_item_among_floats_is_named(bad):
    assert refused([[0.5, 1], [0.5, bad]], float, (2,)).index == 1


def test_only_lists_store_null_items_and_uneven_rows():
    holed = np.ma.array([1, 2], mask=[0, 1])
    for values in (
        [[1, 2], [1, None]],
        [np.ones(2, int), holed],
        pa.array([[1, 2], [1, None]]),
        np.ma.stack([np.ones(2, int), holed]),
    ):
        assert refused(values, int, (2,)).index == 1
        assert through(values, int, (2,), ListCodec())[1].tolist() == [1, None]
    assert refused([holed], int, (2,)).index == 0
    uneven = [[[1], [2]], [[1], [2, 3]]]
    for values in (uneven, pa.array(uneven)):
        assert refused(values, int, (None, None)).index == 1
        even, ragged = through(values, int, (None, None), ListCodec())
        assert even.shape == (2, 1)
        assert [row.tolist() for row in ragged] == uneven[1]


def test_an_empty_array_keeps_its_shape():
    assert through([np.zeros((0, 5))], float, (None, None))[0].shape == (0, 5)
    assert through([np.zeros((4, 0))], float, (None, 0))[0].shape == (4, 0)
    assert through([[]], float, (None, 4))[0].shape == (0, 4)


def test_a_fixed_shape_is_a_writable_view():
    field = UnischemaField("x", np.float32, (2,))
    column = pa.concat_arrays([TensorCodec().encode_column(field, np.ones((3, 2)))] * 2)
    decoded = TensorCodec().decode_column(field, column[1:])
    assert decoded.flags.writeable
    assert decoded.ctypes.data == column.buffers()[1].address + 8


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (pa.struct([("a", pa.int8())]), {"a": 1}, {"a": 1.5}),
        (pa.struct([("a", pa.int8())]), {"a": 1}, {"a": 1, "b": 2}),
        (pa.struct([pa.field("a", pa.int8(), False)]), {"a": 1}, {}),
        (pa.map_(pa.string(), pa.int8()), {"a": 1, "b": None}, {"a": 300}),
        (pa.map_(pa.string(), pa.int8()), {"a": 1}, {None: 3}),
        (pa.list_(pa.struct([("a", pa.string())])), [{"a": "x"}, None], [{"a": b"x"}]),
        (pa.time32("ms"), dt.time(1), dt.time(1, microsecond=1)),
        (pa.time64("us"), dt.time(1), dt.time(1, tzinfo=PARIS)),
        (pa.null(), None, 1),
    ],
    ids=str,
)
def test_nested_values_are_checked_too(kind, good, bad):
    assert through([good], object, (), ArrowCodec(kind), True).tolist() == [good]
    assert refused([good, None, bad], object, (), ArrowCodec(kind), True).index == 2
