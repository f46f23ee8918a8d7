"""JSON Lines and plain text."""

import gzip
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unischema_io import DecodeError, SchemaError, make_reader
from unischema_io.formats import scanning


def plain(value):
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value


def read(content, format="jsonl", on_bad_rows="raise", **options):
    content = content.encode() if isinstance(content, str) else content
    reader = make_reader(
        content, format=format, format_options=options, shuffle=False, on_bad_rows=on_bad_rows
    )
    return [plain(row._asdict()) for row in reader]


def lines(content, **options):
    return [row["value"] for row in read(content, "text", **options)]


def test_mlio_sample(corpus):
    expected = json.loads((corpus / "mlio/expected.json").read_text())["test.txt"]
    assert [row.value for row in make_reader(corpus / "mlio/test.txt", shuffle=False)] == expected


def test_text_keeps_its_lines():
    text = '\ufeffa,"b\r\n\n 007 \rlast\u2028é'
    expected = ['a,"b', "", " 007 ", "last\u2028é"]
    assert lines(text) == lines(gzip.compress(text.encode())) == expected
    assert lines(text.encode("utf-16-le"), encoding="utf-16") == expected
    assert lines("a\n\n \nb\n", skip_blank_lines=True) == ["a", "b"]
    assert lines("\n") == [""]
    assert lines("") == []


def test_text_in_another_encoding():
    with pytest.raises(DecodeError, match=r"line 2: it is not UTF-8.*encoding"):
        lines(b"a\n\xe9\nb")
    assert lines(b"a\n\xe9\nb", on_bad_rows="skip") == ["a", "b"]
    with pytest.raises(DecodeError, match="encoding"):
        lines("a\nb\n".encode("utf-16"), on_bad_rows="skip")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text("ab\r\n", max_size=80), st.integers(1, 20))
def test_any_cut_gives_the_same_lines(text, span):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanning, "SPAN_BYTES", span)
        assert lines(text) == text.splitlines()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["007", "2024-01-02", "2024-01-02 03:04:05"], None),
        (["2024-01-02"], None),
        ([1, 12345678901234567890], None),
        ([1, None, -(2**63)], None),
        ([[1, 2], [], None, [3]], None),
        ([[None], [None, None]], None),
        ([1e300, 0.5], None),
        ([True, None], None),
        ([1, 2.5], [1.0, 2.5]),
        ([1, 98765432109876543210], ["1", "98765432109876543210"]),
        ([0.5, 2**53 + 1], ["0.5", "9007199254740993"]),
        ([1, "é", True, [1], {"a": "é"}], ["1", "é", "true", "[1]", '{"a": "é"}']),
        ([{"a": 1}, {"b": [1, "x"]}], [{"a": 1, "b": None}, {"a": None, "b": ["1", "x"]}]),
        ([{}], ["{}"]),
    ],
)
@pytest.mark.parametrize("span", [8, 4096])
def test_no_json_value_changes(values, expected, span, monkeypatch):
    monkeypatch.setattr(scanning, "SPAN_BYTES", span)
    scanning.forget_scans()
    found = read("".join(json.dumps({"v": value}) + "\n" for value in values))
    assert repr([row["v"] for row in found]) == repr(expected or values)


def test_json_numbers_keep_their_digits():
    digits = "0.12345678901234567891"
    content = f'{{"v": {digits}}}\n{{"v": 1.10}}\n{{"v": "x"}}'
    assert [row["v"] for row in read(content)] == [digits, "1.10", "x"]
    decimals = read(content, on_bad_rows="skip", column_types={"v": pa.decimal128(25, 20)})
    assert [row["v"] for row in decimals] == [Decimal(digits), Decimal("1.1")]
    assert read('{"v": 1e400}') == [{"v": "1e400"}]


def test_a_bad_first_line_is_explained():
    with pytest.raises(DecodeError, match="line 1: it has the key 'a' twice"):
        read('{"a": 1, "a": 2}')


def test_keys_come_and_go():
    expected = [{"a": 1, "b": None}, {"a": None, "b": "x"}, {"a": None, "b": None}]
    assert read('\ufeff{"a": 1}\r\n\r\n  {"b": "x"}\r\n{}') == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"a": 5', "it is not JSON at character 8"),
        (b'{"a": 5}{"a": 6}', "it is not JSON"),
        (b"null", "it is not a JSON object"),
        (b'{"a": 5, "a": 6}', "it has the key 'a' twice"),
        (b'{"a": 5, "b": "\xe9"}', "it is not UTF-8"),
        (b'{"a": "5"}', "'a' is \"5\", which is no int8"),
        (b'{"a": 5.5}', "'a' is 5.5"),
        (b'{"a": 500}', "'a' is 500"),
        (b'{"a": true}', "'a' is true"),
        (b'{"b": ' + b"[" * 100_000, "it is nested too deeply"),
    ],
    ids=range(10),
)
def test_a_bad_json_line(line, message):
    content = b'{"a": 1, "b": "x"}\n\n' + line + b'\n{"a": 2}\n'
    with pytest.raises(DecodeError, match=f"<bytes 0>, line 3: {message}"):
        read(content, column_types={"a": "int8"})
    assert [row["a"] for row in read(content, on_bad_rows="skip", column_types={"a": "int8"})] == [1, 2]


def test_given_json_types():
    types = {"day": pa.date32(), "x": pa.list_(pa.float32(), 2)}
    (row,) = make_reader(
        b'{"day": "2024-01-02", "x": [1, 2]}', format="jsonl", format_options={"column_types": types}
    )
    assert row.day == np.datetime64("2024-01-02")
    assert (row.x.dtype, row.x.tolist()) == (np.float32, [1, 2])
    with pytest.raises(SchemaError, match="'z'"):
        read('{"a": 1}', column_types={"z": int})


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_document_is_refused(indent):
    with pytest.raises(DecodeError, match="is not JSON Lines"):
        read(json.dumps([{"a": 1}], indent=indent), on_bad_rows="skip")


def test_numbers_inside_json_text_keep_their_digits():
    value = '[0.12345678901234567890123, {"é": 1e400, "b": [null, true, "x", 1.50]}]'
    assert read(f'{{"a": "text"}}\n{{"a": {value}}}') == [{"a": "text"}, {"a": value}]
