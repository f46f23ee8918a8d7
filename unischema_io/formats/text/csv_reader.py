"""Reads CSV files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io._native import survey_fields
from unischema_io.errors import DecodeError, SchemaError
from unischema_io.formats.base import FileListing
from unischema_io.formats.text.csv_cells import parse_rows
from unischema_io.formats.text.csv_header import fields_of, read_header
from unischema_io.formats.text.findings import Findings, Kind, is_punctuated_number
from unischema_io.formats.text.framing import Lines, Rows
from unischema_io.formats.text.options import CsvOptions
from unischema_io.formats.text.reader import Faults, Layout, LineReader, first_failure
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store


class CsvReader(LineReader):
    extensions, options_type = (".csv", ".tsv", ".tab"), CsvOptions
    options: CsvOptions

    def __init__(self, store: Store, options: Mapping[str, Any]) -> None:
        super().__init__(store, options)
        self._given = options

    def begin(self, lines: Lines) -> Layout:
        return read_header(lines, self.options)

    def declared(self, layout: Layout) -> dict[str, pa.DataType]:
        options = self.options
        by_index, default = options.column_types_by_index, options.default_data_type or pa.null()
        return {
            name: options.column_types.get(name, by_index.get(index, default))
            for index, name in enumerate(layout.names)
            if name is not None
        }

    def survey(self, rows: Rows, layout: Layout) -> Findings:
        unknown = {name for name, kind in self.declared(layout).items() if pa.types.is_null(kind)}
        if not unknown:
            return {}
        # A column that is known to be text is not looked at.
        kinds = np.array([0 if name in unknown else Kind.TEXT for name in layout.names], np.uint32)
        survey_fields(rows.data, rows.table, layout.framing, self.options.spelling, kinds)
        found = zip(layout.names, kinds.tolist(), strict=True)
        return {"fields": {name: {"kinds": own} for name, own in found if name in unknown}}

    def columns(
        self, layout: Layout, findings: Findings, reopen: Callable[[], Lines]
    ) -> dict[str, pa.DataType]:
        columns, fields = self.declared(layout), findings.get("fields", {})
        for name, field in fields.items():
            if is_punctuated_number(field):
                raise self._ambiguous_number(name, layout, reopen())
        # Delimiters at the end of every line make columns with no name and no values.
        titles = fields_of(layout.framing.header, layout.framing) if layout.framing.header else []
        for title, name in zip(titles, layout.names, strict=False):
            if (
                name
                and not title.strip()
                and not self.options.column_names
                and fields.get(name) == {"kinds": 0}
            ):
                del columns[name]
        return columns

    def parse(self, rows: Rows, layout: Layout, columns: pa.Schema) -> tuple[list[pa.Array], Faults]:
        return parse_rows(rows, layout, columns, self.options)

    def list_pieces(self, file: DataFile) -> FileListing:
        """With a single header it takes all files to know which has it, so the scans are left to `settle`."""
        if self.options.has_single_header:
            return FileListing(pa.schema([]), [], [], [], notes=[file.path, file.size, file.version])
        listing = super().list_pieces(file)
        return replace(listing, notes={**listing.notes, "url": self.store.url(file.path)})

    def settle(self, found: Sequence[FileListing]) -> Sequence[FileListing]:
        if self.options.has_single_header:
            return super().settle(self._list_under_one_header([DataFile(*each.notes) for each in found]))
        named = [each for each in found if each.schema]
        for each in named[1:]:
            if set(each.schema.names).isdisjoint(named[0].schema.names):
                raise SchemaError(
                    f"{each.notes['url']} has none of the columns of {named[0].notes['url']}. If only the "
                    'first file has a header, pass format_options={"has_single_header": True}.'
                )
        return super().settle(found)

    def _list_under_one_header(self, files: Sequence[DataFile]) -> list[FileListing]:
        options, listings = {**self._given, "has_single_header": False}, []
        for file in files:
            listings.append(CsvReader(self.store, options).list_pieces(file))
            if listings[-1].schema and options.get("header_row_index", 0) is not None:
                framing, names, skips_spaces = read_header(self._open(file), self.options)
                options |= {
                    "header_row_index": None,
                    "delimiter": framing.delimiter,
                    "skip_initial_space": skips_spaces,
                    "column_names": [name or "" for name in names],
                    "use_columns": (),
                    "use_columns_by_index": [index for index, name in enumerate(names) if name],
                }
        return listings

    def _ambiguous_number(self, name: str, layout: Layout, lines: Lines) -> DecodeError:
        def check(rows: Rows) -> None:
            if self.survey(rows, layout)["fields"][name]["kinds"] & Kind.PUNCTUATED:
                raise ValueError

        row, _ = first_failure(lines, layout, check)
        value = fields_of(row.text(0), layout.framing)[layout.names.index(name)].decode().strip()
        return DecodeError(
            f"{lines.url}, line {row.lines[0]} has {value!r} in column {name!r}, which may be a number with "
            'a decimal comma or with thousands. Say which in format_options: {"decimal_point": ","} or '
            f'{{"thousands_separator": ","}}. To keep it as text: {{"column_types": {{{name!r}: "string"}}}}.'
        )
