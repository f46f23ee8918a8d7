"""Checksums of page headers. A page's own covers only its body, though the header says how that decodes."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from unischema_io.storage.base import Range

_FIRST_FIELD = b"\x15"  # The page's type, in Thrift.
_LONGEST = 2**15


def may_be_header(written: bytes) -> bool:
    """pyarrow writes a header by itself. To check a body that looks like one does no harm."""
    return len(written) < _LONGEST and written[:1] == _FIRST_FIELD


def check_headers(
    headers: np.ndarray, chunks: Sequence[Range], read: Callable[[list[Range]], Sequence[pa.Buffer]]
) -> None:
    """Check those that lie in these column chunks. Each is a `direct.ENTRY`, in the file's order."""
    bounds = headers["start"].searchsorted([(start, start + length) for start, length in chunks]).tolist()
    listed = headers.tolist()
    wanted = [header for first, last in bounds for header in listed[first:last]]
    for (start, _, crc), found in zip(wanted, read([header[:2] for header in wanted]), strict=True):
        if zlib.crc32(found) != crc:
            raise pa.ArrowInvalid(f"the header of the page at byte {start} is not the one that was written")
