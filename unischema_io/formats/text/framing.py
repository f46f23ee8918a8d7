"""Cuts UTF-8 text into rows, and knows the line of each."""

import codecs
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays, limits
from unischema_io._native import find_text_rows
from unischema_io.errors import DecodeError
from unischema_io.formats.streams import GZIP_MAGIC, ByteStream, inflated

ALL = sys.maxsize
NAME_THE_ENCODING = 'Name its encoding, as in format_options={"encoding": "cp1252"} or "utf-16"'
NOT_UTF8 = f"it is not UTF-8. {NAME_THE_ENCODING}"

_MOST_ROWS = 2**17
_START = 2**17  # Holds a header, which then needs no request of its own.
_PAST_THE_STOP = 2**14  # Mostly enough for the row that a scan's stretch ends in.
_FAULTS = {
    1: "a quote is not closed. If quotes are ordinary characters here, set the option quote_char to None",
    2: "it repeats the header",
}


class Framing(NamedTuple):
    delimiter: str | None = None
    quote: str | None = None
    comment: str | None = None
    allows_quoted_new_lines: bool = True
    skips_blank_lines: bool = True
    longest: int = limits.LINE_BYTES
    header: str = ""  # A row with this text is bad, unless it is dropped.
    drops_header: bool = False


@dataclass(frozen=True)
class Rows:
    data: np.ndarray
    table: np.ndarray  # For each row: its start, the end of its text, its end, its line, and its fault or 0.

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, which: slice | np.ndarray) -> "Rows":
        return Rows(self.data, np.ascontiguousarray(self.table[which]))

    @property
    def lines(self) -> np.ndarray:
        return self.table[:, 3]

    @property
    def first_bytes(self) -> np.ndarray:
        return self.data[self.table[:, 0]]

    def faults(self) -> dict[int, str]:
        codes = self.table[:, 4]
        return {row: _FAULTS[codes[row]] for row in np.flatnonzero(codes).tolist()}

    def without_faults(self) -> "Rows":
        return self[self.table[:, 4] == 0] if self.table[:, 4].any() else self

    def text(self, row: int) -> np.ndarray:
        return self.data[self.table[row, 0] : self.table[row, 1]]

    def texts(self, with_breaks: bool = False) -> pa.Array:
        """A binary cell for each row."""
        bounds = np.ascontiguousarray(self.table[:, [0, 1 + with_breaks]]).reshape(-1)
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(self.data)]
        with_gaps = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
        return with_gaps.take(arrays.wrap(np.arange(0, len(bounds), 2)))

    def joined(self) -> pa.Buffer:
        """The rows with nothing between them, for a parser. The last ends its line too."""
        starts, text_ends, ends = self.table[:, :3].T
        if np.array_equal(starts[1:], ends[:-1]):
            content = pa.py_buffer(self.data[starts[0] : ends[-1]])
        else:
            content = self.texts(with_breaks=True).buffers()[2].slice(0, int((ends - starts).sum()))
        return content if text_ends[-1] < ends[-1] else pa.py_buffer(content.to_pybytes() + b"\n")


class Lines:
    """Reads the rows of a stream. `line` numbers the next line, and `url` names the stream in errors."""

    def __init__(self, source: ByteStream, url: str, line: int = 1) -> None:
        self.source, self.url, self.line = source, url, line

    def peek(self, framing: Framing, size: int, stop: int = ALL, most: int = _MOST_ROWS) -> Rows:
        """The first rows, without moving on. There are none only if the stream has none."""
        while True:
            rows, end, _, is_last = self._find(framing, size, stop, most)
            if len(rows) or is_last:
                return rows
            if end > max(framing.longest, limits.LINE_BYTES):
                raise DecodeError(f"{self.url} has only comments and blank lines in its first {end} bytes.")
            size = 2 * max(size, end)

    def take(self, framing: Framing, size: int, stop: int = ALL, most: int = _MOST_ROWS) -> Iterator[Rows]:
        """The rows that begin before the byte `stop`, about `size` bytes or `most` rows at a time."""
        while (left := stop - self.source.position) > 0:
            rows, end, lines, _ = self._find(framing, min(size, left + _PAST_THE_STOP), left, most)
            if not end:
                return
            self.source.skip(end)
            self.line += lines
            if len(rows):
                yield rows

    def skip_rows(self, framing: Framing, count: int) -> None:
        for _ in range(count):
            next(self.take(framing, _PAST_THE_STOP, most=1), None)

    def _find(self, framing: Framing, size: int, stop: int, most: int) -> tuple[Rows, int, int, bool]:
        source = self.source
        # What is held is used up first, since a plain file would read it again.
        data, is_last = source.peek(0), False
        if not len(data) or source.stop is None or size > 2 * len(data):
            data = source.peek(size)
            is_last = len(data) < size
        while True:
            is_last = is_last or source.position + len(data) == source.stop
            found, end, lines = find_text_rows(data, framing, is_last, min(stop, size), min(most, _MOST_ROWS))
            if end or is_last or len(data) > 2 * framing.longest + size:
                break
            wanted = max(size, 2 * len(data))
            data = source.peek(wanted)
            is_last = len(data) < wanted
        table = np.frombuffer(found, np.int64).reshape(-1, 5).copy()
        table[:, 3] += self.line
        too_long = table[table[:, 1] - table[:, 0] > framing.longest]
        if len(too_long) or (len(data) and not end):
            raise DecodeError(
                f"{self.url}, line {too_long[0, 3] if len(too_long) else self.line} is longer than "
                f"{framing.longest} bytes. If that is right, raise the format option max_line_length."
            )
        return Rows(data, table), end, lines, is_last and end == len(data)


def as_utf8(stored: ByteStream, encoding: str, url: str) -> ByteStream:
    """The stream itself, unless it is compressed or in another encoding."""
    if stored.peek(_START)[: len(GZIP_MAGIC)].tobytes() == GZIP_MAGIC:
        stored = ByteStream(inflated(stored.blocks(), url))
    if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
        return ByteStream(_transcoded(stored.blocks(), encoding, url))
    # Cut at single bytes, wide characters would give rows that are wrong and yet valid.
    if (start := stored.peek(4)[:4].tobytes()).startswith((b"\xff", b"\xfe")) or b"\0" in start:
        raise DecodeError(f"Cannot read {url}: {NOT_UTF8}.")
    return stored


def failures(attempt: Callable[[int, int], object], start: int, stop: int) -> Iterator[tuple[int, Exception]]:
    """The places in a range at which `attempt` raises ValueError, found by halving."""
    try:
        attempt(start, stop)
    except ValueError as error:
        if stop - start == 1:
            yield start, error
        elif stop > start:
            yield from failures(attempt, start, (start + stop) // 2)
            yield from failures(attempt, (start + stop) // 2, stop)


def _transcoded(blocks: Iterable[bytes], encoding: str, url: str) -> Iterator[bytes]:
    line = 1
    try:
        for text in codecs.iterdecode(blocks, encoding):
            line += text.count("\n")
            yield text.encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].decode(encoding, "replace").count("\n")
        raise DecodeError(
            f"{url}, line {line} is not {encoding}. Check the format option encoding."
        ) from error
