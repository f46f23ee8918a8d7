"""A column chunk as the footer describes it, and as the headers of its pages do."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io._native import longest_entry, survey_pages

Read = Callable[[int, int], bytes]  # Takes a length and a start, as `NativeFile.read_at` does.

_CODECS = {1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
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

    def pages(self, read: Read, within: int = 2**63) -> Pages:
        """Those whose headers lie in the chunk's first `within` bytes."""
        start = self.start
        stop = start + max(0, min(self.total_compressed_size, within))
        return Pages._make(survey_pages(read, start, min(stop, 2**63 - 1)))

    def longest_entry(self, pages: Pages, read: Read) -> int:
        """Of a dictionary of strings. Where pyarrow offers no way to unpack it, all of it."""
        if not pages.entries or pages.dictionary_stop > self.start + self.total_compressed_size:
            return pages.dictionary_size
        content = read(pages.dictionary_stop - pages.dictionary_start, pages.dictionary_start)
        with suppress(KeyError, OSError, pa.ArrowInvalid):
            if self.codec:
                content = pa.decompress(content, pages.dictionary_size, _CODECS[self.codec])
            return longest_entry(np.frombuffer(content, np.uint8))
        return pages.dictionary_size
