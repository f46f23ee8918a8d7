"""Bounds on what a file may claim or unpack to, so that a small one cannot exhaust memory or time.

docs/limits.md says where each applies.
"""

from unischema_io._native import MAX_IMAGE_PIXELS

RECORD_BYTES = 2**29  # All that RecordIO's length word holds.
LINE_BYTES = 2**26
DECOMPRESSED_BYTES = 2**31 - 1  # Of one cell, page or document. Parquet's own sizes end there too.
IMAGE_PIXELS = MAX_IMAGE_PIXELS
PIECE_ROWS = 2**31
CARBON_PAGE_ROWS = 2**24
COLUMNS = 2**20
OBJECT_KEYS = 2**11
JSON_COLUMN_DEPTH = 32
DOCUMENT_DEPTH = 100
VALUES_PER_BYTE = 100  # What YAML's aliases may make of a file.
TUPLE_VALUES = 1000  # In a pickle.
RANKS = 2**20
