"""A column chunk as the footer describes it, and as the headers of its pages do."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io._native import longest_entry, longest_prefix, survey_pages

Read = Callable[[int, int], bytes]  # Takes a length and a start, as `NativeFile.read_at` does.

_CODECS = {1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
_UNREADABLE = KeyError, OSError, ValueError
_OF_DICTIONARIES, _OF_PREFIXES = 1 << 2 | 1 << 8, 1 << 7


class Pages(NamedTuple):
    size: int  # Unpacked.
    values: int
    coded: int  # The values that are entries of the dictionary.
    prefixed: int  # Those that may begin as the one before, which is the encoding DELTA_BYTE_ARRAY.
    longest_prefixed: int  # The size of the largest page of those.
    entries: int
    dictionary_size: int
    dictionary_start: int
    dictionary_stop: int


class Chunk(NamedTuple):
    encodings: int  # A bit for each.
    codec: int
    num_values: int
    total_uncompressed_size: int
    total_compressed_size: int
    data_page_offset: int
    dictionary_page_offset: int
    unencoded_bytes: int  # Of its strings, or 0. Only recent writers state it, and pyarrow not of prefixes.
    width: int | None  # Of a value. None for strings.
    leaf: int  # Its place among the file's Parquet columns.

    @property
    def has_dictionary(self) -> bool:
        return bool(self.encodings & _OF_DICTIONARIES)

    @property
    def has_prefixes(self) -> bool:
        return bool(self.encodings & _OF_PREFIXES)

    @property
    def start(self) -> int:
        # Some writers give a dictionary offset of 0 for "none".
        is_given = 0 < self.dictionary_page_offset < self.data_page_offset
        return self.dictionary_page_offset if is_given else self.data_page_offset

    @property
    def stated_bytes(self) -> int:
        """What its values take in memory at least."""
        return max(self.total_uncompressed_size, self.num_values * (self.width or 8) + self.unencoded_bytes)

    def pages(self, read: Read, within: int = 2**63, on_prefixed: Callable[..., None] | None = None) -> Pages:
        """Those whose headers lie in the chunk's first `within` bytes."""
        start = self.start
        stop = start + max(0, min(self.total_compressed_size, within))
        return Pages._make(survey_pages(read, start, min(stop, 2**63 - 1), on_prefixed))

    def longest_entry(self, pages: Pages, read: Read) -> int:
        """Of a dictionary of strings. Where pyarrow offers no way to unpack it, all of it."""
        if not pages.entries or pages.dictionary_stop > self.start + self.total_compressed_size:
            return pages.dictionary_size
        content = read(pages.dictionary_stop - pages.dictionary_start, pages.dictionary_start)
        with suppress(*_UNREADABLE):
            return longest_entry(self._unpacked(content, pages.dictionary_size))
        return pages.dictionary_size

    def longest_prefix(self, read: Read) -> int:
        """That any string of these lists shares with the one before. Vast if a page cannot be unpacked."""
        found = [0]

        def look(start: int, stored: int, size: int, values: int, apart: int, has_runs: bool) -> None:
            """The levels lie `apart` from what is packed, or in it as two runs that follow their sizes."""
            if not (has_runs or 0 < apart <= min(stored, size)):
                raise ValueError("its levels have an unknown size")
            content = read(stored - apart, start + apart)
            try:
                page = self._unpacked(content, size - apart)
            except _UNREADABLE:
                if has_runs or stored != size:
                    raise
                page = np.frombuffer(content, np.uint8)  # Packing is optional for such a page.
            for _ in range(2 * has_runs):
                page = page[4 + int.from_bytes(page[:4].tobytes(), "little") :]
            found.append(longest_prefix(page, values))

        with suppress(*_UNREADABLE):
            self.pages(read, on_prefixed=look)
            return max(found)
        return 2**32

    def _unpacked(self, content: bytes, size: int) -> np.ndarray:
        return np.frombuffer(
            pa.decompress(content, size, _CODECS[self.codec]) if self.codec else content, np.uint8
        )
