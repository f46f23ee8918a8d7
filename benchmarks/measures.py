"""Times a pass and checks its output.

The warm-up pass is thorough: it checks every value, and that each row's values stayed together. Timed passes
count the rows and add up one column, so that the check costs next to nothing.
"""

import itertools
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.model import Pass, Source

Batch = Mapping[str, Any]


class WrongOutput(Exception):
    """A contender did not deliver its input."""


def digest(batch: Batch) -> int:
    """A checksum that adds up over rows, whatever their order and their columns' numeric types."""
    hashes = np.uint64(0)
    for name, column in batch.items():
        bits = np.asarray(column).astype(np.float64).reshape(len(column), -1).view(np.uint64)
        places = np.arange(1, bits.shape[1] + 1, dtype=np.uint64)
        weights = (places * np.uint64(zlib.crc32(name.encode()) * 0x9E3779B9)) | np.uint64(1)
        hashes = hashes + (bits ^ (bits >> np.uint64(32))) @ weights
    return int((hashes * (hashes >> np.uint64(29))).sum())


def tally(source: Source, batches: Iterable[Batch], thorough: bool = True) -> Source:
    """`source` with the row count and checksums of `batches`."""
    rows = key_sum = total = 0
    for batch in batches:
        keys = batch[source.key]
        rows += len(keys)
        key_sum += int(keys.sum())
        if thorough and len(keys):
            total += digest({name: batch[name] for name in batch if name not in source.random_shapes})
    return replace(source, rows=rows, key_sum=key_sum, digest=total % 2**64 if thorough else source.digest)


def verify(source: Source, batches: Iterable[Batch], thorough: bool) -> None:
    """Raises unless `batches` hold what `source` promises."""
    found = tally(
        source, (_with_pixels(source, batch) for batch in batches) if thorough else batches, thorough
    )
    for name in ("rows", "key_sum", "digest"):
        if getattr(found, name) != getattr(source, name):
            raise WrongOutput(f"{name} is {getattr(found, name)}, and should be {getattr(source, name)}")


def _with_pixels(source: Source, batch: Batch) -> Batch:
    """Random crops differ between contenders, so only their shape is checked, and that none is blank."""
    for name, shape in source.random_shapes.items():
        images = np.asarray(batch[name])
        if images.shape != (len(batch[source.key]), *shape) or images.dtype != np.uint8:
            raise WrongOutput(f"{name} is {images.dtype} {images.shape}, and should be uint8 rows of {shape}")
        if not images[:, -1].any(axis=(1, 2)).all():
            raise WrongOutput(f"a row of {name} was not filled to its end")
    return batch


def epoch_of_batches(run: Callable[[Source], Iterable[Batch]], source: Source, thorough: bool) -> Pass:
    """For contenders that yield dicts of tensors."""
    start = time.perf_counter()
    verify(source, run(source), thorough)
    return Pass(source.rows, time.perf_counter() - start)


def epoch_of_rows(run: Callable[[Source], Iterable[Any]], source: Source, thorough: bool) -> Pass:
    """For contenders that yield named tuples."""

    def batches(source: Source) -> Iterable[Batch]:
        rows = iter(run(source))
        if not thorough:
            yield {source.key: np.fromiter((getattr(row, source.key) for row in rows), np.int64)}
        while chunk := list(itertools.islice(rows, 1024)):
            yield {name: np.stack([getattr(row, name) for row in chunk]) for name in chunk[0]._fields}

    return epoch_of_batches(batches, source, thorough)
