"""Values that a nearer Python or Arrow type would change."""

import calendar
import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unischema_io import (
    ArrowCodec,
    DecodeError,
    EncodeError,
    ListCodec,
    SchemaError,
    Unischema,
    UnischemaField,
    col,
    in_set,
    index_dataset,
    make_batch_reader,
    make_reader,
    write_dataset,
)


def cells(url, **options):
    return [row.x for row in make_reader(url, shuffle=False, **options)]


def test_a_time_of_day_keeps_its_nanoseconds(tmp_path):
    times = pa.array([1, None, 86_400 * 10**9 - 1], pa.time64("ns"))
    table = pa.table({"x": times, "inside": pa.StructArray.from_arrays([times], ["at"])})
    pq.write_table(table, tmp_path / "a.parquet")
    write_dataset(make_reader(tmp_path / "a.parquet", shuffle=False), tmp_path / "copy")
    assert cells(tmp_path / "copy") == [
        np.timedelta64(1, "ns"),
        None,
        np.timedelta64(86_400 * 10**9 - 1, "ns"),
    ]
    assert pa.table(make_reader(tmp_path / "copy", shuffle=False)).equals(table)
    assert len(cells(tmp_path / "copy", predicate=col("x") > datetime.time(0))) == 2


def test_a_predicate_tells_times_of_day_apart_by_their_nanoseconds(tmp_path):
    times, middle = pa.array([0, 1, 2], pa.time64("ns")), np.timedelta64(1, "ns")
    pq.write_table(pa.table({"x": times}), tmp_path / "a.parquet")
    for predicate in (
        col("x") == times[1],
        col("x").isin(times[1:2]),
        col("x") == middle,
        in_set([middle], "x"),
    ):
        assert cells(tmp_path, predicate=predicate) == [middle]


def test_a_struct_keeps_two_members_of_one_name(tmp_path):
    pq.write_table(pa.table({"x": pa.StructArray.from_arrays([[1], [2]], "aa")}), tmp_path / "a.parquet")
    assert cells(tmp_path) == [[("a", 1), ("a", 2)]]


def test_lists_of_categories_are_read_beside_lists_of_text(tmp_path):
    categories = pa.array([["a"]], pa.list_(pa.dictionary(pa.int32(), pa.string())))
    for name, column in {"a": categories, "b": [["b"]]}.items():
        pq.write_table(pa.table({"x": column}), tmp_path / f"{name}.parquet")
    assert [cell.tolist() for cell in cells(tmp_path)] == [["a"], ["b"]]


def test_a_time_of_day_is_written_from_a_time_and_lies_within_a_day(tmp_path):
    schema = Unischema("times", [UnischemaField("x", object, (), ArrowCodec(pa.time64("ns")))])
    write_dataset([{"x": datetime.time(1, 0, 0, 5)}], tmp_path / "good", schema)
    assert cells(tmp_path / "good") == [np.timedelta64(3600 * 10**6 + 5, "us")]
    for bad in (np.timedelta64(24, "h"), datetime.time(1, tzinfo=datetime.timezone.utc)):
        with pytest.raises(EncodeError, match="'x'"):
            write_dataset([{"x": bad}], tmp_path / "bad", schema)


@pytest.mark.parametrize(
    "start", ["2020", "2020-03", "2020-03-04", "2020-03-04T05:06", "2020-03-04T05:06:07"]
)
def test_periods_come_back_as_times_of_their_unit(tmp_path, start):
    frame = pd.DataFrame({"x": [pd.Period(start), pd.NaT]})
    write_dataset(frame, tmp_path / "frame")
    write_dataset(pa.table(frame), tmp_path / "table")
    frame.to_parquet(tmp_path / "plain")
    for url in tmp_path.iterdir():
        assert repr(cells(url)) == repr([np.datetime64(start), None])
        assert len(cells(url, predicate=col("x") == np.datetime64(start))) == 1


@pytest.mark.filterwarnings("ignore:.*(BDay|PeriodDtype.B.):FutureWarning")
def test_a_period_of_any_frequency_is_the_time_at_which_it_begins(tmp_path):
    months = [name.upper() for name in calendar.month_abbr[1:]]
    frequencies = [f"{kind}-{month}" for kind in "QY" for month in months]
    frequencies += [f"W-{day.upper()}" for day in calendar.day_abbr] + [
        "B",
        "2M",
        "3Q",
        "2W",
        "5min",
        "h",
        "ns",
    ]
    days = pd.to_datetime(["1969-12-29", "1970-01-01", None, "2024-02-29", "1900-07-06"])
    frame = pd.DataFrame({name: days.to_period(name) for name in frequencies})
    starts = {name: frame[name].dt.start_time.to_numpy().astype("M8[ns]").tolist() for name in frame}
    write_dataset(frame, tmp_path / "ours")
    for name in ("plain", "indexed"):
        (tmp_path / name).mkdir()
        frame.to_parquet(tmp_path / name / "a.parquet", row_group_size=1)
    index_dataset(tmp_path / "indexed")
    write_dataset(make_reader(tmp_path / "plain", shuffle=False), tmp_path / "copy")
    for url in tmp_path.iterdir():
        (batch,) = make_batch_reader(url, len(days), shuffle=False)
        assert {name: batch[name].astype("M8[ns]").tolist() for name in frame} == starts
    first_days = pa.table(make_batch_reader(tmp_path / "plain", shuffle=False))["Q-DEC"].to_pylist()
    assert first_days[:3] == [datetime.date(1969, 10, 1), datetime.date(1970, 1, 1), None]


def test_periods_are_read_alike_without_pandas(tmp_path):
    days = pd.to_datetime(["2020-05-06", "2021-05-06"])
    frame = pd.DataFrame({name: days.to_period(name) for name in ("M", "Q", "W", "h")})
    frame.to_parquet(tmp_path / "a.parquet")
    program = """
import datetime, unischema_io as u
print(*next(u.make_reader('a.parquet', predicate=u.col('h') > datetime.date(2021, 1, 1))))"""
    found = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert found == b"2021-05 2021-04 2021-05-03 2021-05-06T00\n"


def test_files_with_periods_of_two_frequencies_are_not_mixed(tmp_path):
    for name in "MQ":
        pd.DataFrame({"x": [pd.Period("2020-05", name)]}).to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(SchemaError, match=r"frequency M in .* but Q-DEC"):
        make_reader(tmp_path)


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
@pytest.mark.parametrize(
    ("values", "codec", "stored", "asked"),
    [
        ([1, 255], None, (), ()),
        ([[1, 2, 3, 4], [5, 6, 7, 255]], None, (4,), (4,)),
        ([[1, 2, 3, 4], [5, 6, 7, 255]], None, (4,), (2, 2)),
        ([[1], [2, 255]], None, (None,), (None,)),
        ([[1], [2, 255]], ListCodec(), (None,), (None,)),
        ([[1, 2, 3, 4], [5, 6, 7, 255]], ListCodec(), (None,), (2, 2)),
    ],
)
def test_a_field_is_read_in_the_type_asked_for(tmp_path, format, values, codec, stored, asked):
    schema = Unischema("wide", [UnischemaField("x", np.int64, stored, codec)])
    write_dataset([{"x": value} for value in values], tmp_path / "wide", schema, format=format)
    narrow = {"schema_fields": [UnischemaField("x", np.uint8, asked)], "shuffle": False}
    write_dataset(make_reader(tmp_path / "wide", **narrow), tmp_path / "copy", format=format)
    for found in (make_reader(tmp_path / "wide", **narrow), make_reader(tmp_path / "copy", shuffle=False)):
        assert [(row.x.dtype, row.x.ndim, row.x.ravel().tolist()) for row in found] == [
            (np.uint8, len(asked), np.ravel(value).tolist()) for value in values
        ]
    with pytest.raises(DecodeError, match="255 would change"):
        cells(tmp_path / "wide", schema_fields=[UnischemaField("x", np.int8, asked)])


def test_bytes_are_read_as_the_text_asked_for_and_never_as_a_number(tmp_path):
    write_dataset({"x": ["é".encode()]}, tmp_path, format="tfrecord")
    assert cells(tmp_path, schema_fields=[UnischemaField("x", str)]) == ["é"]
    with pytest.raises(SchemaError, match="cannot read"):
        cells(tmp_path, schema_fields=[UnischemaField("x", np.int64)])


def test_complex_numbers_are_pairs_in_an_arrow_stream(tmp_path):
    write_dataset({"x": [1 + 2j, None], "many": [np.array([3j], np.complex64), None]}, tmp_path)
    assert pa.table(make_batch_reader(tmp_path, shuffle=False)).to_pylist() == [
        {"x": {"real": 1, "imag": 2}, "many": [{"real": 0, "imag": 3}]},
        {"x": None, "many": None},
    ]


def write_int96(path, **columns):
    pq.write_table(pa.table(columns), path, use_deprecated_int96_timestamps=True, row_group_size=2)


def test_int96_keeps_its_nanoseconds(tmp_path):
    times = np.array([0, "NaT", -1, 10**18 + 1], "M8[ns]")
    write_int96(tmp_path / "a.parquet", x=times[:2], inside=[[time] for time in times[[0, 0]]])
    write_int96(tmp_path / "b.parquet", x=times[[0, 0, 2]], inside=[[], None, [times[3]]])
    assert cells(tmp_path) == [times[0], None, times[0], times[0], times[2]]
    assert list(make_reader(tmp_path, shuffle=False))[-1].inside[0] == times[3]


def test_int96_that_no_unit_holds_is_refused_until_the_user_chooses(tmp_path):
    end = np.array(["9999-12-31"], "M8[us]")
    write_int96(tmp_path / "a.parquet", x=np.array([1001], "M8[ns]"), end=end)
    with pytest.raises(SchemaError, match=r"nanoseconds in 'x'.*2262 in 'end'"):
        make_reader(tmp_path)
    (row,) = make_reader(tmp_path, format_options={"drop_int96_nanoseconds": True})
    assert row == (np.datetime64(1, "us"), end[0])


def test_int96_does_not_wrap_beside_a_file_with_nanoseconds(tmp_path):
    write_int96(tmp_path / "a.parquet", x=np.array([1], "M8[ns]"))
    write_int96(tmp_path / "b.parquet", x=np.array(["9999-12-31"], "M8[us]"))
    with pytest.raises(SchemaError, match="cannot be read unchanged"):
        cells(tmp_path)


def test_a_time_is_read_in_the_unit_asked_for_or_refused(tmp_path):
    time = np.datetime64("2020-01-01T00:00:01")
    for unit in ("ms", "ns"):
        write_dataset({"x": np.array([time], f"M8[{unit}]")}, tmp_path / unit)
    for asked, unit in [(np.datetime64, "ms"), ("M8[ms]", "ms"), ("M8[s]", "s"), ("M8[ns]", "ns")]:
        (found,) = cells(tmp_path / "ms", schema_fields=[UnischemaField("x", asked)])
        assert found == time and found.dtype == f"M8[{unit}]"
    with pytest.raises(SchemaError, match="cannot read"):
        cells(tmp_path / "ns", schema_fields=[UnischemaField("x", "M8[ms]")])
