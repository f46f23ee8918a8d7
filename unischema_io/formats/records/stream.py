"""Walks the records of any stream of bytes, to count them or to parse them into batches."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import limits
from unischema_io._native import RecordSurvey, parse_records, scan_records
from unischema_io.errors import CellError, DecodeError
from unischema_io.fields import UnischemaField
from unischema_io.formats.bad_rows import mark_bad_rows
from unischema_io.formats.options import FormatOptions
from unischema_io.formats.records.carriers import Single
from unischema_io.formats.records.dialects import Dialect
from unischema_io.formats.records.slots import Parsed, Place, Section
from unischema_io.formats.records.survey import text_of
from unischema_io.formats.streams import ByteStream

RAW_FIELD = UnischemaField("record", np.bytes_)

_ALL = sys.maxsize
_PAST_THE_STOP = 2**14  # Mostly enough for the record that a scan's stretch ends in.


@dataclass(frozen=True)
class RecordOptions(FormatOptions):
    """The `format_options` of the record formats."""

    raw: bool = False  # Each payload is a row, unparsed.
    full_scan: bool = False  # Neither the first records nor an index stand in for the rest.
    max_record_bytes: int = limits.RECORD_BYTES

    def __post_init__(self) -> None:
        self.check_count("max_record_bytes", 1)


class Projection:
    """Some of a file's fields, as the native parser takes them."""

    def __init__(
        self, dialect: Dialect, stored: Sequence[UnischemaField], names: Sequence[str], is_raw: bool
    ) -> None:
        carriers = [Single(Place(Section.DATA, "0"), RAW_FIELD)] if is_raw else dialect.carriers(stored)
        by_name = dict(zip((field.name for field in stored), carriers, strict=True))
        self.names, self._carriers = list(names), [by_name.pop(name) for name in names]
        self.slots = [slot for carrier in (*self._carriers, *by_name.values()) for slot in carrier.slots]
        self.wanted = sum(len(carrier.slots) for carrier in self._carriers)

    def batch(self, buffers: Sequence[Any], rows: int) -> pa.RecordBatch:
        parts = map(Parsed._make, buffers)
        columns = [each.put_together([next(parts) for _ in each.slots], rows) for each in self._carriers]
        return pa.RecordBatch.from_arrays(columns, self.names)


class RecordStream:
    """`record` numbers the next record in its file, from 0. `url` names that file in errors."""

    def __init__(
        self, source: ByteStream, dialect: Dialect, options: RecordOptions, url: str, record: int = 0
    ) -> None:
        self.source, self.record = source, record
        self._dialect, self._url = dialect, url
        self._reading = dialect.number, bool(options.raw), int(options.max_record_bytes)
        is_guessed = dialect.is_regular and not options.full_scan
        self._advice = ' (for records that vary, pass format_options={"full_scan": True})' * is_guessed
        self._needed = 1

    def scan(
        self, block_bytes: int, survey: RecordSurvey | None, stop: int = _ALL, most_rows: int = _ALL
    ) -> None:
        """Pass the records that begin before the byte `stop`, and note their features in `survey`."""
        last = self.record + most_rows
        while (left := stop - self.source.position) > 0 and self.record < last:
            if not len(data := self._peek(min(block_bytes, left + _PAST_THE_STOP))):
                break
            self._advance(*scan_records(data, self._reading, left, last - self.record, survey))

    def batches(self, projection: Projection, block_bytes: int, batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Parse to the end. A batch has at most `batch_rows` rows, and its bad ones are marked."""
        while len(data := self._peek(block_bytes if self._needed > 1 or not len(self.source.peek(0)) else 1)):
            slots, wanted = projection.slots, projection.wanted
            walk, buffers, faults = parse_records(
                data, self._reading, batch_rows, slots, wanted, pa.allocate_buffer
            )
            marks = {fault[0]: self._describe(*fault) for fault in faults}
            try:
                batch = projection.batch(buffers, walk[0])
            except CellError as error:
                raise DecodeError(
                    f"{self._url}, record {self.record + error.index} is damaged: {error.reason}"
                ) from error
            self._advance(*walk)
            del data, buffers  # The caller may hold this generator for long.
            if len(batch):
                yield mark_bad_rows(batch, marks)

    def first_fault(self) -> str:
        """Why the next record cannot be parsed."""
        while True:
            walk, _, faults = parse_records(self._peek(1), self._reading, 1, [], 0, pa.allocate_buffer)
            if walk[0]:
                return self._describe(*faults[0])
            self._advance(*walk)

    def damage(self, problem: str) -> DecodeError:
        return DecodeError(f"{self._url}, record {self.record} at byte {self.source.position} {problem}.")

    def _peek(self, size: int) -> np.ndarray:
        """The next bytes, with all of the record that did not fit the last ones."""
        source, needed = self.source, self._needed
        left = None if source.stop is None else source.stop - source.position
        if left is None or left >= needed:
            try:
                data = source.peek(max(size, needed * 3 // 2))  # More, in case it is only one part of many.
            except DecodeError as error:  # Of the compression. What came out before it tells the record.
                self._advance(*scan_records(source.peek(0), self._reading, _ALL, _ALL, None))
                raise self.damage(
                    f"cannot be decompressed: {str(error).removeprefix(self._url + ' ')[:-1]}"
                ) from error
            left = len(data)
            if left >= needed:
                return data
        if left:
            raise self.damage(f"is cut off: it needs {needed} bytes or more, and {left} are left")
        return np.empty(0, np.uint8)

    def _advance(self, rows: int, end: int, needed: int, fault: str) -> None:
        self.source.skip(end)
        self.record, self._needed = self.record + rows, needed or 1
        if fault:
            is_start = not self.source.position
            raise self.damage(f"is damaged{f', or this is no {self._dialect.name} file' * is_start}: {fault}")

    def _describe(self, row: int, offset: int, section: int, key: bytes | None, reason: str) -> str:
        if key is not None:
            name = self._dialect.name_of(Place(Section(section), text_of(key)))
            reason = f"the feature {name!r} {reason}{self._advice}"
        return f"record {self.record + row} at byte {self.source.position + offset}: {reason}"
