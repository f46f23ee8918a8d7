"""Reads the start of a CSV file: its delimiter and its column names. Where they are in doubt, it says so."""

import re
from collections import Counter

import numpy as np

from unischema_io import limits
from unischema_io._native import count_fields, split_fields
from unischema_io.errors import DecodeError, SchemaError
from unischema_io.formats.text.framing import NAME_THE_ENCODING, Framing, Lines
from unischema_io.formats.text.options import DETECT, CsvOptions
from unischema_io.formats.text.reader import Layout

_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_BYTES, _SAMPLE_ROWS = 2**16, 32
_EXCEL_HINT = re.compile(rb"sep=([^\w\"\x80-\xff])")
_NUMBER = re.compile(rb"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")

_Sample = list[list[bytes]]


def read_header(lines: Lines, options: CsvOptions) -> Layout:
    framing, index = options.framing, options.header_row_index
    first = lines.peek(framing, _SAMPLE_BYTES, most=1)
    if not len(first):
        return Layout(framing._replace(delimiter=","))
    delimiter = options.delimiter
    if hint := _EXCEL_HINT.fullmatch(first.text(0).tobytes()):
        delimiter = hint[1].decode() if delimiter == DETECT else delimiter
        lines.skip_rows(framing, 1)
    above = 0 if index in (None, DETECT) else index
    if delimiter == DETECT and lines.url.lower().removesuffix(".gz").endswith((".tsv", ".tab")):
        delimiter = "\t"
        _check_has_tabs(lines, framing, above)
    if delimiter == DETECT:
        delimiter = _detect_delimiter(lines, framing, above)
    framing = framing._replace(delimiter=delimiter)
    lines.skip_rows(framing, above)
    sample = _sample(lines, framing)
    if not sample:
        if above:
            raise DecodeError(f"{lines.url} ends before its header, which header_row_index={index} names.")
        return Layout(framing)
    if index == DETECT:
        _check_is_header(lines, framing, sample)
    names = [""] * (len(options.column_names) or len(sample[0]))
    if index is not None:
        header = next(lines.take(framing, _SAMPLE_BYTES, most=1))
        if faults := header.faults():
            raise DecodeError(f"Cannot read the header of {lines.url}, line {header.lines[0]}: {faults[0]}.")
        framing = framing._replace(header=_text(header.text(0).tobytes(), lines.url))
        names = [_name(_text(field, lines.url), options.quote_char or "") for field in sample[0]]
    generated = [options.name_prefix + (name or str(place + 1)) for place, name in enumerate(names)]
    skips_spaces = options.skip_initial_space
    if skips_spaces == DETECT:
        skips_spaces = len(sample[0]) > 1 and all(field.startswith(b" ") for field in sample[0][1:])
    return Layout(
        framing, _in_use(list(options.column_names) or generated, options, lines.url), bool(skips_spaces)
    )


def fields_of(text: np.ndarray | str, framing: Framing) -> list[bytes]:
    return split_fields(np.frombuffer(text.encode(), np.uint8) if isinstance(text, str) else text, framing)


def _sample(lines: Lines, framing: Framing) -> _Sample:
    rows = lines.peek(framing, _SAMPLE_BYTES, most=_SAMPLE_ROWS)
    count_fields(rows.data, rows.table, framing, widths := np.empty(len(rows), np.int64))
    if widths.max(initial=0) > limits.COLUMNS:
        raise DecodeError(
            f"{lines.url}, line {rows.lines[widths.argmax()]} has {widths.max()} fields, which is above the "
            f"limit of {limits.COLUMNS} columns."
        )
    return [fields_of(rows.text(row), framing) for row in range(len(rows))]


def _usual_width(sample: _Sample) -> int:
    """The number of fields that most rows have. Of two that are as common, the earlier."""
    return Counter(map(len, sample)).most_common(1)[0][0] if sample else 0


def _detect_delimiter(lines: Lines, framing: Framing, above: int) -> str:
    """The one that cuts the header and most rows into the same number of fields."""
    head = lines.peek(framing, _SAMPLE_BYTES, most=1).data.tobytes()
    present = [each for each in _DELIMITERS if each.encode() in head]
    samples = {each: _sample(lines, framing._replace(delimiter=each))[above:] for each in present}
    splitting = [each for each, sample in samples.items() if _usual_width(sample) > 1]
    fitting = [each for each in splitting if len(samples[each][0]) == _usual_width(samples[each])]
    if len(fitting) > 1:
        raise DecodeError(
            f"Both {fitting[0]!r} and {fitting[1]!r} cut the rows of {lines.url} evenly. "
            f'Name the one that is meant, as in format_options={{"delimiter": {fitting[1]!r}}}.'
        )
    in_header = [each for each, sample in samples.items() if sample and len(sample[0]) > 1]
    widest = sorted(splitting, key=lambda each: -_usual_width(samples[each]))
    return next(iter(fitting or widest or in_header), ",")


def _check_has_tabs(lines: Lines, framing: Framing, above: int) -> None:
    """A file that only has the name of a TSV file would be read as one column."""
    for each in ("\t", ",", ";", "|"):
        widths = set(map(len, _sample(lines, framing._replace(delimiter=each))[above:]))
        if each == "\t" and widths != {1}:
            return
        if len(widths) == 1 and widths != {1}:
            raise DecodeError(
                f"{lines.url} has no tabs, but {each!r} cuts its rows evenly. Name the delimiter, as in "
                f'format_options={{"delimiter": {each!r}}}, or "\\t" if it has one column.'
            )


def _check_is_header(lines: Lines, framing: Framing, sample: _Sample) -> None:
    """Taking a title or a row of values for the header would give wrong columns, or lose a row."""
    width, first = _usual_width(sample), sample[0]
    filled = [sum(bool(field.strip()) for field in row) for row in sample]
    is_padded = width > 1 and filled[0] == 1 and bool(first[0].strip()) and max(filled) > 1
    has_fuller_names = (
        len(sample) > 2
        and filled[1] > filled[0] + (not first[0].strip())  # pandas gives its index no name.
        and not any(map(_NUMBER.fullmatch, sample[1]))
    )
    if len(first) < width or is_padded or has_fuller_names:
        index = next(
            (row for row in range(1, len(sample)) if filled[row] > 1 and len(sample[row]) == width), 1
        )
        raise DecodeError(
            f"{lines.url} seems to have a title above its header: it begins with "
            f"{first[0][:60].decode(errors='replace')!r}, and the rows below have {width} fields. Pass "
            f'format_options={{"header_row_index": {index}}}, or name a comment_char. If the first row is '
            "the header, pass a header_row_index of 0 and the delimiter."
        )
    numbers = [{place for place, field in enumerate(row) if _NUMBER.fullmatch(field)} for row in sample[:2]]
    blanks = {place for place, field in enumerate(first) if not field.strip()}
    if numbers[0] and numbers[-1] <= numbers[0] | blanks:
        raise DecodeError(
            f"The first row of {lines.url} has numbers as the data does, so it may be no header. Pass "
            'format_options={"header_row_index": None} if it is data, or 0 if it names the columns.'
        )


def _text(stored: bytes, url: str) -> str:
    try:
        return stored.decode()
    except UnicodeDecodeError:
        raise DecodeError(f"The header of {url} is not UTF-8. {NAME_THE_ENCODING}.") from None


def _name(field: str, quote: str) -> str:
    if quote and (quoted := re.fullmatch(f" +{re.escape(quote)}(.*){re.escape(quote)}", field)):
        field = quoted[1]
    return field.replace(2 * quote, quote).strip()


def _in_use(names: list[str], options: CsvOptions, url: str) -> list[str | None]:
    """Distinct names for the columns that the options choose."""
    for option in ("use_columns", "use_columns_by_index", "column_types_by_index"):
        known = names if option == "use_columns" else range(len(names))
        if unknown := [each for each in getattr(options, option) if each not in known]:
            raise SchemaError(f"{option} names {unknown[0]!r}, but the columns of {url} are {names}.")
    chosen: list[str | None] = [None] * len(names)
    uses: Counter[str] = Counter()
    for index, name in enumerate(names):
        by_name, by_index = options.use_columns, options.use_columns_by_index
        if (by_name and name not in by_name) or (by_index and index not in by_index):
            continue
        if uses[name] and not options.dedupe_column_names:
            raise SchemaError(f"{url} has two columns named {name!r}, and dedupe_column_names is off.")
        while count := uses[name]:
            uses[name], name = count + 1, f"{name}_{count}"
        uses[name], chosen[index] = 1, name
    return chosen
