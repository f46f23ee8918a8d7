"""The native parsers alone, which are many times as quick to try as a reader."""

import numpy as np
import pyarrow as pa
from format_samples import parquet_of

from fuzz.targets.base import target
from fuzz.targets.files import CSV, JSON, RECORDS, parquet_seeds, record_seeds, with_checksums
from unischema_io import _native
from unischema_io.formats.parquet.pages import Chunk, Pages
from unischema_io.formats.records.slots import RAGGED, Parsed, Slot, Type
from unischema_io.formats.records.survey import Form
from unischema_io.formats.text.framing import Framing

NUMBERS = [np.dtype(code) for code in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]

_ALL = 2**20


def first_records() -> list[tuple[int, bytes]]:
    return [(number, each[:600]) for number, name in enumerate(RECORDS) for each in record_seeds(name)]


def records_in(choice: int, content: bytes) -> tuple[np.ndarray, tuple[int, bool, int]]:
    dialect = choice % len(RECORDS)
    content = with_checksums(content) if dialect == 3 and not choice & 4 else content
    return np.frombuffer(content, np.uint8), (dialect, False, 2**29)


@target(first_records)
def framing(choice: int, content: bytes) -> None:
    data, reading = records_in(choice, content)
    assert -1 <= _native.guess_first_record(data, reading[0]) < max(len(data), 1)
    survey = _native.RecordSurvey(bool(choice & 8))
    scanned = _native.scan_records(data, reading, len(data), _ALL, survey)
    parsed = _native.parse_records(data, reading, _ALL, [], 0, pa.allocate_buffer)[0]
    assert scanned[:2] == parsed[:2] and survey.records <= scanned[0]
    survey.forms()


def slot_for(form: Form, choice: int) -> Slot:
    """One that fits the form, or nearly."""
    is_integer = Type.INT32 <= form.type <= Type.UINT64
    type = [Type.INT64, Type.UINT64][choice >> 3 & 1] if is_integer else form.type
    width = [8, 1][choice >> 4 & 1] if is_integer else {Type.FLOAT32: 4, Type.FLOAT64: 8}.get(type, 0)
    is_sparse = form.is_sparse and len(form.most) == 2 and type < Type.BYTES
    length = RAGGED if is_sparse or choice & 32 else form.most[0]
    return Slot(form.section, form.key, type, width, length, form.most[1:], is_sparse, bool(choice & 64))


@target(first_records)
def record_cells(choice: int, content: bytes) -> None:
    """Each record must give alone what it gives after others, whose layout the parser tries first."""
    data, reading = records_in(choice, content)
    _native.scan_records(data, reading, len(data), 1, survey := _native.RecordSurvey(True))
    slots = [slot_for(Form(*form), choice) for form in survey.forms()]

    def parsed(rows_at_once: int) -> tuple[list[str], list[bytes]]:
        at, reasons, cells = 0, [], [b""] * len(slots)
        while True:
            (rows, end, *_), columns, faults = _native.parse_records(
                data[at:], reading, rows_at_once, slots, len(slots), pa.allocate_buffer
            )
            if not rows:
                return reasons, cells
            reasons += [f"{at + offset} {fault}" for _, offset, *fault in faults]
            cells = [before + Parsed(*each).values for before, each in zip(cells, columns, strict=True)]
            at += end

    assert parsed(_ALL) == parsed(1)


def rows_in(data: np.ndarray, framing: Framing, is_last: bool = True) -> np.ndarray:
    return np.frombuffer(_native.find_text_rows(data, framing, is_last, _ALL, _ALL)[0], "i8").reshape(-1, 5)


@target(lambda: [*CSV, *JSON])
def csv_rows(choice: int, content: bytes) -> None:
    """The rows of a file's start must be its first rows, wherever a block ends."""
    data = np.frombuffer(content, np.uint8)
    framing = Framing(",;"[choice & 1], '"', "#", not choice & 2, not choice & 4, [_ALL, 9][choice >> 3 & 1])
    rows, first = rows_in(data, framing), rows_in(data[: len(data) * (choice >> 4) // 15], framing, False)
    assert np.array_equal(first, rows[: len(first)])
    _native.count_fields(data, rows, framing, counts := np.empty(len(rows), np.int64))
    assert counts.tolist() == [len(_native.split_fields(data[row[0] : row[1]], framing)) for row in rows]
    spelling = ["NA"], ["?"], *[(".", None), (",", ".")][choice & 1]
    _native.survey_fields(data, rows, framing, spelling, np.zeros(counts[:1].sum(), np.uint32))
    assert _native.count_json_keys(data) <= content.count(b":")


@target(lambda: [(n, b"1,a\n,\n127,b\n" + b"-12345678.1234567,\n1e-3,\n" * (n < 2)) for n in range(10)])
def csv_numbers(choice: int, content: bytes) -> None:
    """What the short cut takes for numbers, pyarrow reads alike."""
    data, framing, dtype = np.frombuffer(content, np.uint8), Framing(",", '"'), NUMBERS[choice % len(NUMBERS)]
    rows = rows_in(data, framing)
    values, present = np.zeros(len(rows), dtype), np.ones(len(rows), np.uint8)
    described = [(dtype.kind, values.view(np.uint8), present), None]
    if _native.parse_number_rows(data, rows, framing, described):
        cells = [content[row[0] : row[1]].split(b",")[0].decode() for row in rows]
        assert present.tolist() == list(map(bool, cells))
        expected = pa.array([cell or "0" for cell in cells], pa.string()).cast(pa.from_numpy_dtype(dtype))
        np.testing.assert_array_equal(values, expected)


def page_seeds() -> list[bytes]:
    words = pa.table({"x": [[f"word{n * n}" for n in range(150)], None]})
    options = {"compression": "none", "use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    lists = [parquet_of(words, data_page_version=version, **options) for version in ("1.0", "2.0")]
    return [*(each[4:500] for each in parquet_seeds()), *(each[4:] for each in lists)]


@target(page_seeds)
def parquet_pages(choice: int, content: bytes) -> None:
    """The file may end before the chunk does."""
    pages = Pages(*_native.survey_pages(lambda size, at: content[at : at + size], 0, len(content) + choice))
    assert min(pages) >= 0 and pages.coded + pages.prefixed <= pages.values
    assert _native.longest_entry(np.frombuffer(content, np.uint8)) <= len(content)
    chunk = Chunk(0, choice % 2, 0, 0, len(content), 0, 0, 0, None, 0)
    if pages.values < 2**20 and pages.size < 2**24:  # The reader has refused more by then.
        assert chunk.longest_prefix(lambda size, at: content[at : at + size]) <= 2**32
