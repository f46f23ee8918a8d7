"""Record files in a pipe. Joined, they are one record file."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import RecordSurvey
from unischema_io.errors import DecodeError
from unischema_io.formats.records.listing import is_compressed
from unischema_io.formats.records.reader import RecordReader
from unischema_io.formats.records.stream import RAW_FIELD, Projection, RecordStream
from unischema_io.formats.records.survey import Findings
from unischema_io.formats.streams import ByteStream, inflated
from unischema_io.schema import Unischema

_SAMPLE_BYTES = 2**20


class PipedRecords:
    def __init__(self, reader: RecordReader) -> None:
        self._dialect, self._options = reader.dialect, reader.options
        self._schema = Unischema("records", [RAW_FIELD] if reader.options.raw else [])

    def open(self, source: ByteStream, url: str) -> Unischema:
        if is_compressed(source.peek(_SAMPLE_BYTES), self._dialect):
            source = ByteStream(inflated(source.blocks(), url))
        if not self._schema.fields:
            self._schema = self._survey(source, url)
        self._records = RecordStream(source, self._dialect, self._options, url)
        return self._schema

    def read(self, names: Sequence[str], batch_bytes: int) -> Iterator[pa.RecordBatch]:
        projection = Projection(self._dialect, list(self._schema.fields.values()), names, self._options.raw)
        row_bytes = sum(arrays.cell_width(kind) or 8 for kind in self._schema.as_arrow_schema().types)
        return self._records.batches(projection, batch_bytes, max(1, batch_bytes // row_bytes))

    def _survey(self, source: ByteStream, url: str) -> Unischema:
        def unconsumed() -> Iterator[bytes]:
            seen = 0
            while len(data := source.peek(seen + _SAMPLE_BYTES)) > seen:
                yield data[seen:].tobytes()
                seen = len(data)

        survey = RecordSurvey(self._dialect.is_regular)
        records = RecordStream(ByteStream(unconsumed()), self._dialect, self._options, url)
        try:
            records.scan(_SAMPLE_BYTES // 4, survey, _SAMPLE_BYTES)
        except DecodeError:  # It is raised again when the rows before it have been read.
            if not survey.records:
                raise
        findings = Findings.of(survey)
        if findings.schema:
            return Unischema.from_json(findings.schema)
        return Unischema("records", self._dialect.infer(findings, True) if findings.records else [])
