"""Stops a Parquet file that decodes to far more than its footer shows, which is what reads are planned by.

Dictionaries, runs and shared prefixes make gigabytes of a few bytes, and pyarrow sets no limit. So batches
are kept as small as the worst case needs, and what they take is counted.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from unischema_io import limits
from unischema_io.codecs.foreign import plain_type
from unischema_io.errors import DecodeError
from unischema_io.formats.base import Piece
from unischema_io.formats.parquet.footer import READ_OPTIONS, Footer
from unischema_io.formats.parquet.pages import Chunk, Pages, Read
from unischema_io.formats.unify import widened
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

_WORST_BATCH_BYTES = 2**27
_LARGE_DICTIONARY, _JOINED_BYTES = 2**22, 2**20


class ExpansionGuard:
    def __init__(self, store: Store, most_hidden_bytes: int) -> None:
        self._store, self._most_hidden_bytes = store, most_hidden_bytes
        self._hidden: defaultdict[DataFile, dict[int, int]] = defaultdict(dict)  # By row group.
        self._lock = threading.Lock()

    def safe_rows(
        self, piece: Piece, footer: Footer, chunks: Sequence[Chunk], read: Read, source: pa.NativeFile
    ) -> int:
        """How many rows of these chunks to decode at once at most."""
        rows, paged = max(piece.rows, 1), [(chunk, chunk.pages(read)) for chunk in chunks]
        claimed = sum(max(pages.size, pages.values * (chunk.width or 8)) for chunk, pages in paged)
        stated = sum(chunk.stated_bytes for chunk in chunks)
        if max(claimed, stated) > rows * limits.DECOMPRESSED_BYTES:
            raise DecodeError(
                f"{self._store.url(piece.file.path)}, row group {piece.index} has rows that unpack to more "
                f"than the limit of {limits.DECOMPRESSED_BYTES} bytes each."
            )
        self._note(piece, claimed, _allowed(piece))
        harmless = _WORST_BATCH_BYTES // max(len(chunks), 1)
        strings = [(chunk, pages) for chunk, pages in paged if chunk.width is None]
        worst = [_worst_row(chunk, pages, rows, harmless, read) for chunk, pages in strings]
        if sum(worst) > (allowed := limits.PARQUET_EXPANSION * stated):  # As with one long word in a book.
            for place, (chunk, pages) in enumerate(strings):
                if worst[place] and pages.prefixed and pages.values > rows:
                    # What is no prefix and no entry lies in the pages as it is.
                    closer = pages._replace(longest_prefixed=chunk.longest_prefix(read))
                    worst[place] = min(worst[place], pages.size + _worst_row(chunk, closer, rows, 0, read))
                elif worst[place] and not pages.prefixed:
                    worst[place] = min(worst[place], _decoded_bytes(source, footer, piece.index, chunk))
        self._note(piece, worst_row := sum(worst), allowed)  # No batch is smaller than a row.
        return max(1, _WORST_BATCH_BYTES // worst_row) if worst_row else rows

    def counted(
        self, piece: Piece, batches: Iterable[pa.RecordBatch], batch_rows: int, has_dictionaries: bool
    ) -> Iterator[pa.RecordBatch]:
        """The same rows. Batches that turn out small are joined again, since each costs time further on."""
        held: list[pa.RecordBatch] = []
        size = yielded = 0
        for batch in batches:
            if has_dictionaries:
                batch = batch.cast(pa.schema(f.with_type(widened(plain_type(f.type))) for f in batch.schema))
            self._note(piece, size := size + batch.get_total_buffer_size(), _allowed(piece))
            held.append(batch)
            if size - yielded >= _JOINED_BYTES or (len(held) + 1) * len(held[0]) > batch_rows:
                yield _joined(held)
                held, yielded = [], size
        if held:
            yield _joined(held)

    def _note(self, piece: Piece, size: int, allowed: int) -> None:
        if (excess := size - allowed) <= 0:
            return
        with self._lock:
            hidden = self._hidden[piece.file]
            hidden[piece.index] = max(excess, hidden.get(piece.index, 0))
            total = sum(hidden.values())
        if total > self._most_hidden_bytes:
            raise DecodeError(
                f"{self._store.url(piece.file.path)}, row group {piece.index} unpacks to far more than its "
                f"footer shows, and the file is past the limit of {self._most_hidden_bytes} such bytes. "
                "If you trust it and have the memory, raise the format option max_hidden_bytes."
            )


def _allowed(piece: Piece) -> int:
    harmless = min(limits.PARQUET_ROW_BYTES * piece.rows, limits.PARQUET_GROUP_BYTES)
    return max(limits.PARQUET_EXPANSION * piece.bytes, harmless)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _worst_row(chunk: Chunk, pages: Pages, rows: int, harmless: int, read: Read) -> int:
    """The bytes that repeated strings can give a row. 0 if they take no more than `harmless` in all."""
    longest = pages.longest_prefixed
    if pages.coded * pages.dictionary_size > harmless:
        # Photos that each occur once would be read twice for nothing.
        is_large = pages.dictionary_stop - pages.dictionary_start > _LARGE_DICTIONARY
        if pages.coded > pages.entries or not is_large:
            longest = max(longest, chunk.longest_entry(pages, read))
    repeats = pages.coded + pages.prefixed
    return longest * min(repeats, -(-pages.values // rows)) if repeats * longest > harmless else 0


def _decoded_bytes(source: pa.NativeFile, footer: Footer, row_group: int, chunk: Chunk) -> int:
    """What a chunk's strings take, found without repeating any."""
    if footer.metadata.schema.column(chunk.leaf).logical_type.type not in ("STRING", "ENUM", "NONE"):
        return 2**63  # pyarrow would not leave it as a dictionary.
    file = pq.ParquetFile(source, metadata=footer.metadata, read_dictionary=[chunk.leaf], **READ_OPTIONS)
    size = 0
    for cells in file.reader.read_row_group(row_group, [chunk.leaf], use_threads=False).column(0).chunks:
        while not pa.types.is_dictionary(cells.type):
            cells = getattr(cells, "storage", cells)
            cells = cells.field(0) if pa.types.is_struct(cells.type) else cells.values
        size += pc.sum(pc.binary_length(cells.dictionary).take(cells.indices), min_count=0).as_py()
    return size
