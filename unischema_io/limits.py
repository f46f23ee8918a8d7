"""Bounds on what a file may claim or unpack to, so that a small one cannot exhaust memory or time.

docs/limits.md says where each applies.
"""

from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import Any

from unischema_io._native import MAX_IMAGE_PIXELS

RECORD_BYTES = 2**29  # All that RecordIO's length word holds.
LINE_BYTES = 2**26
DECOMPRESSED_BYTES = 2**31 - 1  # Of one cell, page or document. Parquet's own sizes end there too.
PARQUET_EXPANSION = 16  # What a row group decodes to beyond so many times its listed size is hidden.
PARQUET_ROW_BYTES, PARQUET_GROUP_BYTES = 2**12, 2**27  # A row group within both hides nothing.
PARQUET_HIDDEN_BYTES = 2**29  # In one file.
IMAGE_PIXELS = MAX_IMAGE_PIXELS
AUDIO_SAMPLES = 500_000_000  # Over all channels. As float32 they just fit a cell.
PIECE_ROWS = 2**31
CARBON_PAGE_ROWS = 2**24
COLUMNS = 2**20
OBJECT_KEYS = 2**11
JSON_COLUMN_DEPTH = 32
DOCUMENT_DEPTH = 100
VALUES_PER_BYTE = 100  # What aliases may make of YAML or of a pickle.
TUPLE_VALUES = 1000  # In a pickle.
RANKS = 2**20

TOO_DEEP = f"it is nested deeper than the limit of {DOCUMENT_DEPTH} levels"


def check_extent(root: Any, inside: Callable[[Any], Iterable[Any]], file_size: int) -> None:
    """Raises ValueError. It goes level by level, and counts a value as often as aliases name it."""
    level, allowance = [root], VALUES_PER_BYTE * file_size
    for _ in range(DOCUMENT_DEPTH + 1):
        level = list(islice(chain.from_iterable(map(inside, level)), allowance + 1))
        if (allowance := allowance - len(level)) < 0:
            raise ValueError(f"its aliases make more than the limit of {VALUES_PER_BYTE} values a byte")
        if not level:
            return
    raise ValueError(TOO_DEEP)
