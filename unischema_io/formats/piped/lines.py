"""CSV, JSON Lines and text in a pipe."""

from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa

from unischema_io.formats.streams import ByteStream
from unischema_io.formats.text.findings import fits
from unischema_io.formats.text.framing import Lines, Rows, as_utf8
from unischema_io.formats.text.reader import BLOCK_BYTES, LineReader, row_failures, with_inferred_types
from unischema_io.inference import schema_of_stored
from unischema_io.schema import Unischema

_SAMPLE_BYTES = 2**22
_MISFITS_AT_ONCE = 256


class PipedLines:
    """Types are inferred from the first rows. A later row that they would change is a bad row."""

    def __init__(self, reader: LineReader) -> None:
        self._reader = reader
        self._columns = pa.schema([])

    def open(self, source: ByteStream, url: str) -> Unischema:
        reader = self._reader
        lines = self._lines = Lines(as_utf8(source, reader.options.encoding, url), url)
        layout = reader.begin(lines)
        recurs = not getattr(reader.options, "has_single_header", False)
        layout = self._layout = layout._replace(framing=layout.framing._replace(drops_header=recurs))
        if not self._columns:
            sample = lines.peek(layout.framing, _SAMPLE_BYTES)
            findings = reader.survey(sample.without_faults(), layout)
            columns = reader.columns(layout, findings, lambda: lines)
            self._given = {
                n: kind for n, kind in reader.declared(layout).items() if not pa.types.is_null(kind)
            }
            columns |= self._given
            reader.check_names(set(columns))
            self._columns = with_inferred_types(pa.schema(columns), findings)
        return schema_of_stored(self._columns)

    def read(self, names: Sequence[str], batch_bytes: int) -> Iterator[pa.RecordBatch]:
        columns = pa.schema(map(self._columns.field, names))
        inferred = {column.name: column.type for column in columns if column.name not in self._given}

        def check(rows: Rows) -> None:
            for name, found in (
                self._reader.survey(rows.without_faults(), self._layout).get("fields", {}).items()
            ):
                if name in inferred and not fits(found, inferred[name]):
                    raise ValueError(f"{name!r} does not fit {inferred[name]}, the type of the first rows")
                if found.get("kinds") and len(names) == len(self._columns) and name not in names:
                    raise ValueError(f"it has {name!r}, which the first rows lack")

        for rows in self._lines.take(self._layout.framing, min(BLOCK_BYTES, batch_bytes)):
            while len(rows):  # In parts, since finding every misfit is slow and the first may end the read.
                found = dict(islice(row_failures(rows, check), _MISFITS_AT_ONCE))
                cut = max(found) + 1 if len(found) == _MISFITS_AT_ONCE else len(rows)
                part, rows = rows[:cut], rows[cut:]
                misfits = {row: f"{error}. Name its type in column_types" for row, error in found.items()}
                yield self._reader.batch(part, self._layout, columns, misfits | part.faults())
