import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unischema_io import (
    DatasetError,
    DecodeError,
    SchemaError,
    col,
    in_lambda,
    make_batch_reader,
    make_reader,
)
from unischema_io.formats import scanning

CLEAN = "id,name,score\n1,Zoë,1.5\n2,b c,\n3,d,-2\n"
COLUMNS = {"id": [1, 2, 3], "name": ["Zoë", "b c", "d"], "score": [1.5, None, -2.0]}
WAYS = {}, {"nan_values": ["?"]}  # The second rules out the short cuts.


def read(content, on_bad_rows="raise", **options):
    content = content.encode() if isinstance(content, str) else content
    reader = make_reader(
        content, format="csv", format_options=options, shuffle=False, on_bad_rows=on_bad_rows
    )
    rows = list(reader)
    return {name: [row[name] for row in rows] for name in reader.schema.fields}


@pytest.fixture
def small_spans(monkeypatch):
    monkeypatch.setattr(scanning, "SPAN_BYTES", 64)
    scanning.forget_scans()


def test_mlio_samples(corpus):
    expected = json.loads((corpus / "mlio/expected.json").read_text())
    plain = read((corpus / "mlio/test.csv").read_bytes(), header_row_index=None)
    assert list(plain) == ["1", "2", "3", "4"]
    assert list(map(list, zip(*plain.values(), strict=True))) == expected["test.csv"]["rows"]
    cyrillic = expected["test_iso8859_5.csv"]
    found = read((corpus / "mlio/test_iso8859_5.csv").read_bytes(), encoding=cyrillic["encoding"])
    assert list(found) == cyrillic["header"]
    assert list(map(list, zip(*found.values(), strict=True))) == cyrillic["rows"]


SAVED = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "BOM and a quote": '\ufeff"id"' + CLEAN[2:],
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last break": CLEAN[:-1],
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "delimiter at the end": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace("id,name,", "id , name, ").replace("1.5", " 1.5 "),
    "space after each comma": CLEAN.replace("b c", '"b c"').replace("name", '"name"').replace(",", ", "),
    "null word": CLEAN.replace("c,", "c,NA"),
    "gzip": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it(name):
    assert read(SAVED[name]) == COLUMNS


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        ("Sales\n\n" + CLEAN, '"header_row_index": 1', {"header_row_index": 1}),
        ("Sales,,\nMay,,\n" + CLEAN, '"header_row_index": 2', {"header_row_index": 2}),
        ("Sales, May\n" + CLEAN.replace(",", ";"), '"header_row_index": 1', {"header_row_index": 1}),
        ("Who,,Result\n" + CLEAN, '"header_row_index": 1', {"header_row_index": 1}),
        ('# a "note\n' + CLEAN, "comment_char", {"comment_char": "#"}),
        (
            CLEAN.replace(",", ";").replace(".", ","),
            "line 2 has '1,5'.*decimal_point",
            {"decimal_point": ","},
        ),
        (CLEAN.encode("cp1252"), "line 2: column 'name'.*encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
    ],
)
def test_doubt_names_the_option_that_settles_it(content, message, options):
    with pytest.raises(DecodeError, match=message):
        read(content)
    assert read(content, **options) == COLUMNS


def test_more_doubts():
    for headless in ("1,2\n3,4\n", "5.1,,setosa\n4.9,3,setosa\n"):
        with pytest.raises(DecodeError, match="may be no header"):
            read(headless)
    assert read("id,2024\n1,2\n") == {"id": [1], "2024": [2]}
    with pytest.raises(DecodeError, match="Both ',' and ';'"):
        read("1,5;2,5\n", header_row_index=None)
    with pytest.raises(DecodeError, match="line 3 has '1,234'"):
        read('a\n5\n"1,234"\n')
    with pytest.raises(DecodeError, match="line 2 is not ascii"):
        read(CLEAN, encoding="ascii")
    assert read('a\n5\n"1,234"\n', thousands_separator=",") == {"a": [5, 1234]}
    assert read("a;b\n1.234,5;x\n", thousands_separator=".", decimal_point=",")["a"] == [1234.5]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["7", "007"], None),
        (["1.5", "00.5"], None),
        (["1", "0x1F"], None),
        (["1", "12E456"], None),
        (["+4915112345678", "5"], None),
        (["1", "98765432109876543210"], None),
        (["-1", "9223372036854775808"], None),
        (["0.5", "9007199254740993"], None),
        (["NA", "NA"], None),
        (["x", "NA", "", "null"], None),
        (["true", "1"], None),
        (["2024-01-02"], None),
        (["1", "12345678901234567890"], [np.uint64(1), np.uint64(12345678901234567890)]),
        (["-9223372036854775808", "", "+5"], [np.int64(-(2**63)), None, np.int64(5)]),
        (["1", "2.5e1", "-inf", "+.5"], list(np.array([1, 25, -np.inf, 0.5]))),
        (["TRUE", "fAlse", "N/A"], [np.True_, np.False_, None]),
    ],
)
def test_no_value_changes(cells, expected):
    found = read("k,v\n" + "".join(f"k,{cell}\n" for cell in cells))["v"]
    assert repr(found) == repr(expected or cells)


def test_a_type_that_changes_on_the_millionth_line(tmp_path):
    (tmp_path / "a.CSV").write_text("a,b,c\n" + "1,2,3\n" * 999_998 + "x,2.5,3\n")
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"c,a\n007,5\n"))
    with make_batch_reader(tmp_path, batch_size=4, shuffle=False, skip_rows=999_997) as reader:
        assert len(reader.engine.catalog.rows) > 2
        (batch,) = reader
    assert [column.tolist() for column in batch] == [["1", "x", "5"], [2.0, 2.5, None], ["3", "3", "007"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("7", "it has 1 fields, not 2"),
        ("7,x,y", "it has 3 fields, not 2"),
        ("oops,x", "column 'id' has 'oops', which is no int16"),
        ("40000,x", "column 'id' has '40000'"),
        ("1.5,x", "column 'id' has '1.5'"),
        ('7,"x', "a quote is not closed"),
        ("id,text", "it repeats the header"),
    ],
)
def test_a_bad_line(tmp_path, small_spans, line, message):
    good = [f'{n},"a\nb"\n\n' for n in range(60)]
    (path := tmp_path / "t.csv").write_text(
        "id,text\n" + "".join(good[:40]) + line + "\n" + "".join(good[40:])
    )
    options = {"format_options": {"column_types": {"id": np.int16}}}
    with pytest.raises(DecodeError, match=rf"t\.csv, line 122: {message}"):
        list(make_reader(path, **options))
    rows = sorted(make_reader(path, on_bad_rows="skip", **options))
    assert rows == [(n, "a\nb") for n in range(60)]


def test_a_number_too_large_for_its_type_is_not_infinity():
    options = {"column_types": {"x": np.float32}}
    assert read("x,y\n1.5,a\n-Inf,b\n", **options)["x"] == [1.5, -np.inf]
    with pytest.raises(DecodeError, match=r"line 3.*1e60"):
        read("x,y\n1.5,a\n1e60,b\n", **options)


def test_a_predicate_names_the_line():
    predicate = in_lambda(["id"], lambda id: 1 / (int(id) - 2))
    with pytest.raises(DatasetError, match="line 3"):
        list(make_reader(CLEAN.encode(), format="csv", predicate=predicate))


CELLS = st.text('ab ,;"\r\n\té#', max_size=12)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=30), st.sampled_from([1, 0]), st.integers(8, 99)
)
def test_any_cut_gives_what_python_wrote(rows, quoting, span):
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows([("n", "a", "b"), *((n, *row) for n, row in enumerate(rows))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanning, "SPAN_BYTES", span)
        found = read(text.getvalue())
    assert list(zip(found["a"], found["b"], strict=True)) == rows


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_all_ways_of_parsing_agree(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(2048), dtype)
    values = values[np.isfinite(values)]
    for form, more in (("{}", {}), ('"{}"', {}), ("{}", {"nan_values": ["?"]})):
        text = "a,b\n" + "".join(f"x,{form.format(value.item())}\n" for value in values) + "x,\n"
        options = {"use_columns": ["b"], "default_data_type": np.dtype(dtype), **more}
        (batch,) = make_batch_reader(text.encode(), format="csv", format_options=options, shuffle=False)
        assert batch.b.dtype == dtype
        assert batch.b.tolist() == [*values.tolist(), None]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_short_decimals_are_rounded_as_pyarrow_rounds_them(dtype):
    random = np.random.default_rng(0)
    numbers = random.standard_normal(20_000) * 10.0 ** random.integers(-3, 12, 20_000)
    cells = [f"{number:.{places % 13}f}" for places, number in enumerate(numbers)]
    cells += ["16777217", "-0", "5.", "1.0000000596046448", "8.00000047683716", "1.00000005960464"]
    options = {"default_data_type": dtype}
    (batch,) = make_batch_reader(
        "\n".join(["a", *cells]).encode(), format="csv", format_options=options, shuffle=False
    )
    assert batch.a.tobytes() == pa.array(cells).cast(pa.from_numpy_dtype(dtype)).to_numpy().tobytes()


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8", "f4"])
def test_cells_that_are_nearly_numbers_parse_alike_both_ways(dtype):
    random = np.random.default_rng(0)
    for size in range(1, 21):
        cell = random.choice(list("0123456789"), size)
        cell[random.integers(size, size=size % 3)] = random.choice(list("-.e/:,"), size % 3)
        text = f"a,b,c\n1,2,3\n4,{''.join(cell)},5\n6,7,\n"
        quick, careful = (read(text, "skip", default_data_type=np.dtype(dtype), **more) for more in WAYS)
        assert quick == careful, text


def test_mlio_options():
    assert list(read("a,a,a_1,\n1,2,3,4\n", name_prefix="x")) == ["xa", "xa_1", "xa_1_1", "x4"]
    assert read("h,i\n1,2\n", column_names=["a", "b"], use_columns=["b"]) == {"b": [2]}
    assert read("a,b,c\n1,2,3\n", use_columns=["c", "b"], use_columns_by_index=[0, 1]) == {"b": [2]}
    types = {
        "default_data_type": "STRING",
        "column_types_by_index": {0: int, 1: int},
        "column_types": {"b": float},
    }
    assert repr(read("a,b,c\n1,2,3\n", **types)) == repr(
        {"a": [np.int64(1)], "b": [np.float64(2)], "c": ["3"]}
    )
    assert read("a\n2024-01-02\n", default_data_type=pa.date32()) == {"a": [np.datetime64("2024-01-02")]}
    assert np.isnan(read("a,b\nx,?\nx,\nx,1\n", parser_options={"nan_values": {"?", ""}})["b"][:2]).all()
    assert read("a\n-999\n5\n", null_values=["-999"]) == {"a": [None, 5]}
    assert read("a,b\n1,2\n,\n\n", skip_blank_lines=False) == {"a": [1, None, None], "b": [2, None, None]}
    assert read('a,b\n"x,5"\n', quote_char=None) == {"a": ['"x'], "b": ['5"']}
    assert read('a,b\n1,"x\ny"\n2,z\n', "skip", allow_quoted_new_lines=False)["a"] == [2]
    assert read("a\naé\nb\n", "skip", max_field_length=2) == {"a": ["b"]}
    assert read("a\naé\nb\n", max_field_length=2, max_field_length_handling="TRUNCATE") == {"a": ["a", "b"]}
    with pytest.raises(DecodeError, match="line 3 is longer than 5 bytes"):
        read("a\nb\nccccccc\n", max_line_length=5)
    for wrong in ({"dedupe_column_names": False}, {"use_columns": ["z"]}, {"column_types": {"z": int}}):
        with pytest.raises(SchemaError):
            read("a,a\n1,2\n", **wrong)
    with pytest.raises(ValueError, match="Did you mean 'delimiter'"):
        read(CLEAN, delimeter=";")


def test_a_single_header():
    files = [b"", b"a;b;c\n1;x;p\n", b"2;y;q\n3.5;z;r\n"]
    options = {"has_single_header": True, "use_columns": ["a", "c"]}
    rows = make_reader(files, format="csv", format_options=options, shuffle=False)
    assert list(rows) == [(1, "p"), (2, "q"), (3.5, "r")]
    with pytest.raises(SchemaError, match="has_single_header"):
        make_reader([b"a\nx\n", b"y\nz\n"], format="csv")


def test_files_without_rows_and_folders_with_values(tmp_path):
    for name, text in {
        "k=1/a.csv": "",
        "k=1/b.csv": "id\n",
        "k=2/c.tsv": "id\n5\n",
        "k=3/d.csv": "id\n6",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(make_reader(tmp_path, shuffle=False)) == [(5, 2), (6, 3)]
    assert list(make_reader(tmp_path, predicate=col("k") == 3)) == [(6, 3)]
    assert read("a,b\n") == {"a": [], "b": []}
    assert read("") == {}


def test_a_cut_off_archive():
    with pytest.raises(DecodeError, match="cut off"):
        read(gzip.compress(CLEAN.encode())[:-9])


@pytest.mark.parametrize("delimiter", ",;|")
def test_a_tsv_file_with_another_delimiter_is_not_one_column(tmp_path, delimiter):
    (path := tmp_path / "a.tsv").write_text(f"a{delimiter}b\n1{delimiter}2\n")
    with pytest.raises(DecodeError, match="has no tabs"):
        make_reader(path)
    assert list(make_reader(path, format_options={"delimiter": delimiter})) == [(1, 2)]
    path.write_text(f"text\nyes{delimiter} please\n")
    assert list(make_reader(path)) == [(f"yes{delimiter} please",)]
