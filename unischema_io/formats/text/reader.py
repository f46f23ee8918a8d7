"""What the text formats share: finding pieces, settling types over all files, and placing bad rows."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs.columns import with_nulls
from unischema_io.errors import DatasetError, DecodeError, SchemaError
from unischema_io.formats.bad_rows import mark_bad_rows
from unischema_io.formats.base import FileListing, Piece
from unischema_io.formats.scanning import SPAN_BYTES, ScanningReader, Span
from unischema_io.formats.streams import ByteStream, RangeStream, head_and_digest
from unischema_io.formats.text.findings import Findings, joined, type_of
from unischema_io.formats.text.framing import ALL, NOT_UTF8, Framing, Lines, Rows, as_utf8, failures
from unischema_io.formats.text.options import LineOptions
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

BLOCK_BYTES = 2**20  # Stays in the CPU's cache between being read and being parsed.
_LINE_BREAK = re.compile(rb"\r\n|\r|\n")

Faults = dict[int, str]


class Layout(NamedTuple):
    """What the start of a file says of its rows."""

    framing: Framing
    names: Sequence[str | None] = ()  # Of each field, where rows do not name them. None for one not in use.
    skips_spaces: bool = False  # Those after a delimiter.


class LineReader(ScanningReader):
    piece_name = "piece"
    options_type: ClassVar[type[LineOptions]]

    def __init__(self, store: Store, options: Mapping[str, Any]) -> None:
        super().__init__(store, options)
        self.options: Any = self.options_type.checked(options)
        self._block = BLOCK_BYTES if store.is_local else 2 * SPAN_BYTES

    def begin(self, lines: Lines) -> Layout:
        """Move past whatever comes before the rows."""
        return Layout(self.options.framing)

    @abstractmethod
    def declared(self, layout: Layout) -> dict[str, pa.DataType]:
        """The columns that are known without a survey. The null type stands for one yet to be inferred."""

    def survey(self, rows: Rows, layout: Layout) -> Findings:
        """What the rows hold, as that of one object. Bad rows add nothing."""
        return {}

    def columns(
        self, layout: Layout, findings: Findings, reopen: Callable[[], Lines]
    ) -> dict[str, pa.DataType]:
        """As `declared`, after a survey. `reopen` gives the rows again, to name a line in an error."""
        return self.declared(layout)

    @abstractmethod
    def parse(self, rows: Rows, layout: Layout, columns: pa.Schema) -> tuple[list[pa.Array], Faults]:
        """The cells of these columns, and what is wrong with each bad row."""

    def scan(self, file: DataFile) -> FileListing:
        lines = self._open(file)
        layout = self.begin(lines)
        if len(layout.names) == 1:  # A value may well be the same as its column's name.
            layout = layout._replace(framing=layout.framing._replace(header=""))
        start, first_line = lines.source.position, lines.line
        if isinstance(lines.source, RangeStream):
            passed: dict[int, tuple[int, int]] = {}  # By start, the end and the lines of each span.

            def line_at(position: int) -> int:
                at, line = start, first_line
                while at < position:
                    at, line = passed[at][0], line + passed[at][1]
                return line

            spans = self.scan_spans(start, file.size, partial(self._scan_from, file, layout, passed, line_at))
            places = [[span.start, span.end, line_at(span.start)] for span in spans]
        else:
            spans, places = [self._span(lines, layout, ALL)], [[start, -1, first_line]]
        findings = joined(span.notes for span in spans)
        kept = [(span, place) for span, place in zip(spans, places, strict=True) if span.rows]
        return FileListing(
            schema=pa.schema(
                self.columns(layout, findings, partial(self._open_at, file, start, -1, first_line))
            ),
            rows=[span.rows for span, _ in kept],
            bytes=[span.end - span.start for span, _ in kept],
            locators=[json.dumps([*place, *layout]).encode() for _, place in kept],
            digest=head_and_digest(self.store, file)[1],
            notes=findings,
        )

    def settle(self, found: Sequence[FileListing]) -> Sequence[FileListing]:
        """A column has one type, which holds its values in all files."""
        self.check_names({name for each in found for name in each.schema.names})
        findings = joined(each.notes for each in found)
        settled = []
        for each in found:
            schema = with_inferred_types(each.schema, findings)
            widths = list(map(arrays.cell_width, schema.types))
            row_bytes = sum(width or 8 for width in widths)
            sizes = [
                r * row_bytes + size * (0 in widths) for r, size in zip(each.rows, each.bytes, strict=True)
            ]
            settled.append(replace(each, schema=schema, bytes=sizes))
        return settled

    def check_names(self, names: set[str]) -> None:
        for name in getattr(self.options, "column_types", ()):
            if names and name not in names:
                raise SchemaError(f"column_types names {name!r}, but the columns are {sorted(names)}.")

    def read(self, piece: Piece, columns: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        layout, blocks = self._rows_of(piece, batch_rows)
        for rows in blocks:
            yield self.batch(rows, layout, columns, rows.faults())

    def batch(self, rows: Rows, layout: Layout, columns: pa.Schema, faults: Faults) -> pa.RecordBatch:
        """The rows parsed, with the bad ones marked. `faults` has those that are already known."""
        is_bad = np.zeros(len(rows), bool)
        is_bad[list(faults)] = True
        good = np.flatnonzero(~is_bad)
        if len(good):
            cells, found = self.parse(rows[good] if faults else rows, layout, columns)
            cells = [with_nulls(each, is_bad) for each in cells] if faults else cells
        else:
            cells, found = [pa.nulls(len(rows), kind) for kind in columns.types], {}
        faults = faults | {int(good[row]): reason for row, reason in found.items()}
        marks = {row: f"line {rows.lines[row]}: {reason}" for row, reason in faults.items()}
        return mark_bad_rows(pa.RecordBatch.from_arrays(cells, columns.names), marks)

    def describe_row(self, piece: Piece, row: int) -> str:
        for rows in self._rows_of(piece, ALL)[1]:
            if row < len(rows):
                return f"line {rows.lines[row]}"
            row -= len(rows)
        return super().describe_row(piece, row)

    def _open(self, file: DataFile) -> Lines:
        url = self.store.url(file.path)
        return Lines(as_utf8(RangeStream(self.store, file), self.options.encoding, url), url)

    def _open_at(self, file: DataFile, start: int, stop: int, line: int) -> Lines:
        """`stop` is -1 where the rest of the file is meant, whose content may have to be decoded."""
        if stop >= 0:
            return Lines(RangeStream(self.store, file, start, stop), self.store.url(file.path), line)
        lines = self._open(file)
        lines.source.peek(start)
        lines.source.skip(start)
        lines.line = line
        return lines

    def _rows_of(self, piece: Piece, batch_rows: int) -> tuple[Layout, Iterator[Rows]]:
        try:
            start, stop, line, framing, *rest = json.loads(piece.locator or b"")
            layout = Layout(Framing(*framing), *rest)
        except (ValueError, TypeError):
            raise pa.ArrowInvalid("the manifest does not say where its lines lie") from None
        lines = self._open_at(piece.file, start, stop, line)
        size = 2 * SPAN_BYTES if stop >= 0 and batch_rows >= piece.rows else BLOCK_BYTES
        return layout, lines.take(layout.framing, size, most=batch_rows)

    def _span(self, lines: Lines, layout: Layout, stop: int) -> Span:
        start, count = lines.source.position, 0
        findings: Findings = {}
        for rows in lines.take(layout.framing, self._block, stop):
            count += len(rows)
            findings = joined([findings, self.survey(rows.without_faults(), layout)])
        return Span(start, lines.source.position, count, findings)

    def _scan_from(
        self,
        file: DataFile,
        layout: Layout,
        passed: dict[int, tuple[int, int]],
        line_at: Callable[[int], int],
        start: int,
        stop: int,
        rows_before: int | None,
    ) -> Span:
        if rows_before is None:
            start, line = _next_line(RangeStream(self.store, file, start - 1), stop), 0
        else:
            line = line_at(start)
        lines = self._open_at(file, start, file.size, line)
        span = self._span(lines, layout, stop)
        passed[start] = span.end, lines.line - line
        return span


class TextReader(LineReader):
    """Each line is a row, with the one field `value`."""

    extensions, options_type = (".txt", ".text"), LineOptions

    def declared(self, layout: Layout) -> dict[str, pa.DataType]:
        return {"value": pa.string()}

    def parse(self, rows: Rows, layout: Layout, columns: pa.Schema) -> tuple[list[pa.Array], Faults]:
        cells, bad = as_text(rows.texts())
        return [cells], dict.fromkeys(bad, NOT_UTF8)


def with_inferred_types(columns: pa.Schema, findings: Findings) -> pa.Schema:
    fields = findings.get("fields", {})
    return pa.schema(
        c.with_type(type_of(fields.get(c.name, {}))) if pa.types.is_null(c.type) else c for c in columns
    )


def as_text(cells: pa.Array) -> tuple[pa.Array, list[int]]:
    """As `cast`, for bytes that should be UTF-8."""
    return cast(cells, pa.large_string(), lambda cell: cell.decode(errors="replace").encode() == cell)


def cast(cells: pa.Array, kind: pa.DataType, may_fit: Callable[[Any], object]) -> tuple[pa.Array, list[int]]:
    """A column with nulls for the cells that cannot be cast, and the places of those.

    A failed cast does not say where, and halving is slow if most cells are bad. So `may_fit` looks first.
    """
    with suppress(pa.ArrowInvalid):
        return cells.cast(kind), []
    is_bad = np.array([cell is not None and not may_fit(cell) for cell in cells.to_pylist()], bool)
    places, rest = np.flatnonzero(~is_bad), cells.filter(arrays.wrap(~is_bad))
    for row, _ in failures(lambda start, stop: rest[start:stop].cast(kind), 0, len(rest)):
        is_bad[places[row]] = True
    return with_nulls(cells.filter(arrays.wrap(~is_bad)).cast(kind), is_bad), np.flatnonzero(is_bad).tolist()


def infinite_rows(values: pa.Array) -> list[int]:
    """pyarrow turns a number that is too large for its type into infinity."""
    if not pa.types.is_floating(values.type):
        return []
    rows = np.isinf(arrays.view(values, f"f{values.type.byte_width}")).nonzero()[0].tolist()
    return [row for row in rows if values[row].is_valid]


def first_failure(lines: Lines, layout: Layout, attempt: Callable[[Rows], object]) -> tuple[Rows, Exception]:
    """The first row that `attempt` refuses with a ValueError. A survey has shown that there is one."""
    for rows in lines.take(layout.framing, BLOCK_BYTES):
        for row, error in row_failures(rows, attempt):
            return rows[row : row + 1], error
    raise DecodeError(f"{lines.url} changed while it was being read. Open the dataset again.")


def row_failures(rows: Rows, attempt: Callable[[Rows], object]) -> Iterator[tuple[int, Exception]]:
    return failures(lambda start, stop: attempt(rows[start:stop]), 0, len(rows))


def _next_line(source: ByteStream, stop: int) -> int:
    """Where the line after the stream's first byte begins, if that is before `stop`."""
    for size in (2**12, stop - source.position + 1):
        data = source.peek(size)
        if (found := _LINE_BREAK.search(data.data)) and found.end() < min(len(data), stop - source.position):
            return source.position + found.end()
    raise DatasetError("No line begins here.")
