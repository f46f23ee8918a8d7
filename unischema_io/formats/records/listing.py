"""Finds the pieces of a record file that has no manifest, and the forms of its features."""

from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from unischema_io._native import RecordSurvey, guess_first_record, scan_records
from unischema_io.errors import DatasetError, DecodeError
from unischema_io.formats.base import FileListing
from unischema_io.formats.records.dialects import Dialect
from unischema_io.formats.records.lists import read_index
from unischema_io.formats.records.locators import Locator, Origin
from unischema_io.formats.records.mxnet import MxnetImage
from unischema_io.formats.records.stream import RecordOptions, RecordStream
from unischema_io.formats.records.survey import Findings
from unischema_io.formats.scanning import SPAN_BYTES, Span
from unischema_io.formats.streams import GZIP_MAGIC, ByteStream, RangeStream, head_and_digest, open_stream
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

_EDGE_BYTES = 2**16
_SAMPLE_ROWS, _SAMPLE_BYTES = 256, 2**20
_HEADER_BYTES = 8
# The sizes of smaller records could add up to a multiple by chance, and their scan is a small part of a read.
_LEAST_EVEN_BYTES = 1024

Cuts = tuple[list[int], list[int]]  # The start and the rows of each span.
ScanSpans = Callable[[int, int, Callable[[int, int, int | None], Span]], list[Span]]


class FileScan:
    def __init__(self, store: Store, file: DataFile, dialect: Dialect, options: RecordOptions) -> None:
        self._store, self._file, self._dialect, self._options = store, file, dialect, options
        head, self._digest = head_and_digest(store, file)
        self._is_compressed = is_compressed(np.frombuffer(head, np.uint8), dialect)
        self._sample = cache(self._take_sample)

    def listing(self, scan_spans: ScanSpans) -> FileListing:
        """The schema is left to `settle`. `notes` has the `Findings`, and whether they are of a sample."""
        options, size = self._options, self._file.size
        foreseen = self._foreseen_spans()
        is_sample = options.raw or bool(foreseen) or (self._dialect.is_regular and not options.full_scan)
        if self._is_compressed:
            stream = open_stream(self._store, self._file, True)
            spans, origin = [self._span(stream, 0, not is_sample)], Origin.COMPRESSED_FILE
        elif foreseen:
            spans, origin = foreseen, Origin.INDEXED
        else:
            spans, origin = scan_spans(0, size, partial(self._scan_from, not is_sample)), Origin.SCANNED
        findings = self._sample() if is_sample else Findings.joined([span.notes for span in spans])
        spans = [span for span in spans if span.rows]
        if spans and not findings.records and not options.raw:
            self._raise_first_fault()
        firsts = accumulate((span.rows for span in spans), initial=0)
        return FileListing(
            schema=pa.schema([]),
            rows=[span.rows for span in spans],
            bytes=[span.end - span.start for span in spans],
            locators=[
                Locator(s.start, s.end, first, origin=origin).to_bytes()
                for s, first in zip(spans, firsts, strict=False)
            ],
            digest=self._digest,
            notes=[findings, is_sample],
        )

    def _records(self, source: ByteStream, record: int) -> RecordStream:
        return RecordStream(source, self._dialect, self._options, self._store.url(self._file.path), record)

    def _span(self, source: ByteStream, record: int, surveys: bool, stop: int = 2**62) -> Span:
        start, records, survey = source.position, self._records(source, record), RecordSurvey(False)
        records.scan(SPAN_BYTES + _EDGE_BYTES, survey if surveys else None, stop)
        return Span(start, source.position, records.record - record, Findings.of(survey))

    def _scan_from(self, surveys: bool, start: int, stop: int, rows_before: int | None) -> Span:
        source = RangeStream(self._store, self._file, start)
        if rows_before is None:
            first = guess_first_record(source.peek(stop - start + _EDGE_BYTES), self._dialect.number)
            if first < 0:
                raise DatasetError("No record seems to begin here.")
            source.skip(first)
        return self._span(source, rows_before or 0, surveys, stop)

    def _take_sample(self) -> Findings:
        survey = RecordSurvey(True)
        records = self._records(open_stream(self._store, self._file, self._is_compressed), 0)
        records.scan(_SAMPLE_BYTES // 4, survey, _SAMPLE_BYTES, 0 if self._options.raw else _SAMPLE_ROWS)
        return Findings.of(survey)

    def _raise_first_fault(self) -> None:
        """No record could be parsed, so the file is of another kind, and there is no schema to read it by."""
        records = self._records(open_stream(self._store, self._file, self._is_compressed), 0)
        raise DecodeError(
            f"Cannot read {self._store.url(self._file.path)} as {self._dialect.name}. "
            f"See {records.first_fault()}. "
            'Name another format, or get the records unparsed with format_options={"raw": True}.'
        )

    def _foreseen_spans(self) -> list[Span] | None:
        """The spans that a scan of a large file would find, if they can be told without one.

        The first and the last are scanned to confirm them, and reading checks each of the others.
        """
        size = self._file.size
        if self._is_compressed or self._options.full_scan or size <= 2 * SPAN_BYTES:
            return None
        try:
            starts, counts = self._even_cuts() if self._dialect.is_regular else self._indexed_cuts()
            if not starts:
                return None
            spans = list(map(Span, starts, [*starts[1:], size], counts))
            ends = [spans[0], spans[-1]]
            found = [
                self._scan_from(False, span.start, (span.start // SPAN_BYTES + 1) * SPAN_BYTES, 0)
                for span in ends
            ]
        except (OverflowError, DecodeError):  # A scan will find the truth, or the damage.
            return None
        return spans if [span[:3] for span in found] == [span[:3] for span in ends] else None

    def _even_cuts(self) -> Cuts:
        """If the file is a multiple of its first record, and each span begins with a record of that size.

        Records of other sizes could add up alike within a span, so the schema has to rule them out.
        """
        file = self._file
        width = self._span(RangeStream(self._store, file), 0, False, stop=1).end
        if (
            not _LEAST_EVEN_BYTES <= width <= SPAN_BYTES
            or file.size % width
            or not self._sample().fixes_the_size
        ):
            return [], []
        bounds = np.unique(-(-np.r_[0 : file.size : SPAN_BYTES, file.size] // width))
        starts = (bounds[:-1] * width).tolist()
        headers = self._store.read_ranges(file, [(start, _HEADER_BYTES) for start in starts])
        return (starts, np.diff(bounds).tolist()) if all(map(headers[0].equals, headers)) else ([], [])

    def _indexed_cuts(self) -> Cuts:
        """From the `.idx` beside a file of images."""
        file = self._file
        may_have_one = type(self._dialect) is MxnetImage and file.path.endswith(".rec")
        index = self._store.stat(f"{file.path.removesuffix('.rec')}.idx") if may_have_one else None
        if index is None:
            return [], []
        content = self._store.read_ranges(index, [(0, index.size)])[0].to_pybytes()
        offsets = np.unique(np.array([offset for _, offset in read_index(content, index.path)], np.int64))
        if not len(offsets) or offsets[0] or offsets[-1] >= file.size:
            return [], []
        _, firsts, counts = np.unique(offsets // SPAN_BYTES, return_index=True, return_counts=True)
        return offsets[firsts].tolist(), counts.tolist()


def is_compressed(head: np.ndarray, dialect: Dialect) -> bool:
    """Whether content that starts so is gzip or zlib. TensorFlow does not name its files by that."""
    start = head[:3].tobytes()
    is_zlib = len(start) == 3 and start[0] & 0x8F == 8 and int.from_bytes(start[:2], "big") % 31 == 0
    if start != GZIP_MAGIC and not is_zlib:
        return False
    return len(head) < 12 or bool(scan_records(head[:12], (dialect.number, True, 2**40), 1, 1, None)[3])
