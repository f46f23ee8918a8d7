"""Decoded images, for `cache_decoded`.

Images arrive in shuffled order, from several processes, so a field has one entry that grows. It starts with
a slot for each row of the dataset, which says where that row's pixels were appended. A slot is written after
its pixels and is trusted only if their checksum agrees, so a torn or damaged one is just a miss.
"""

import mmap
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import cachetools
import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs.base import Share
from unischema_io.codecs.columns import binary_parts, offsets_of
from unischema_io.codecs.faults import renumbered
from unischema_io.codecs.image_cells import ImageCells, around_nulls
from unischema_io.fields import UnischemaField
from unischema_io.formats.parquet.direct import checksums
from unischema_io.readers.cache.entries import signature
from unischema_io.readers.cache.space import Space, write_at
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.images import ImagePipeline
from unischema_io.readers.planning import order

_Rendered = tuple[np.ndarray, np.ndarray | None]  # Pixels, and colour matrices.

_SLOT = np.dtype([("start", "<i8"), ("length", "<i8"), ("check", "<u8")])
_BYTES_AT_ONCE = 2**24  # Of whole images that a thread holds, or keeps resident, at a time.

# For each entry, the rows that this process has checked since anything wrote to it.
_checked: cachetools.LRUCache[str, tuple[object, np.ndarray]] = cachetools.LRUCache(16)
_checked_lock = threading.Lock()


class CachedPixels:
    """Runs a field's pipeline, starting from cached pixels where there are some."""

    def __init__(
        self,
        field: UnischemaField,
        pipeline: ImagePipeline,
        space: Space,
        name: str,
        rows: int,
        diagnostics: Diagnostics,
    ) -> None:
        self._field, (self._head, self._tail) = field, pipeline.split()
        self._space, self._name, self._rows, self._diagnostics = space, name, rows, diagnostics

    def run(self, column: pa.Array, row_ids: np.ndarray, keys: np.ndarray, share: Share, defers: bool) -> Any:
        """As `ImagePipeline.run` or, for a column without nulls, as `run_deferred`."""
        if defers:
            return self._render(column, row_ids, keys, share)

        def finish(present: pa.Array, rows: Any) -> np.ndarray:
            return self._tail.finish(*self._render(present, row_ids[rows], keys[rows], share), share)

        return around_nulls(column, finish)

    def _render(self, column: pa.Array, row_ids: np.ndarray, keys: np.ndarray, share: Share) -> _Rendered:
        if not len(column):
            return self._tail.run_deferred(pa.nulls(0, pa.large_binary()), keys, share)
        mapping, slots, is_cached = self._look_up(row_ids, share)
        hits, misses = np.flatnonzero(is_cached), np.flatnonzero(~is_cached)
        parts: list[_Rendered] = []
        if mapping is not None and len(hits):
            with renumbered(hits.__getitem__):
                cells, releasing = _cells_in(mapping, slots[hits]), _releasing(share, mapping, slots[hits])
                parts.append(self._tail.run_deferred(cells, keys[hits], releasing))
        if len(misses):
            files = column.take(arrays.wrap(misses)) if len(hits) else column
            with renumbered(misses.__getitem__):
                parts += self._decode(files, row_ids[misses], keys[misses], share)
        self._diagnostics.count("decoded_cache_hits", len(hits))
        self._diagnostics.count("decoded_cache_misses", len(misses))
        if len(parts) == 1:
            return parts[0]
        (pixels, matrices), places = zip(*parts, strict=True), np.concatenate([hits, misses])
        return _joined(pixels, places), None if matrices[0] is None else _joined(matrices, places)

    def _look_up(self, row_ids: np.ndarray, share: Share) -> tuple[mmap.mmap | None, np.ndarray, np.ndarray]:
        """The entry, each row's slot, and whether that slot can be used."""
        try:
            with open(self._space.entry(self._name), "rb", 0) as file:
                status = os.fstat(file.fileno())
                if status.st_size < self._rows * _SLOT.itemsize:
                    self._space.discard(self._name)
                    raise ValueError("the slots are cut off")
                mapping = mmap.mmap(file.fileno(), status.st_size, prot=mmap.PROT_READ)
        except (OSError, ValueError):
            return None, np.zeros(len(row_ids), _SLOT), np.zeros(len(row_ids), bool)
        data, slots = np.frombuffer(mapping, np.uint8), np.frombuffer(mapping, _SLOT, self._rows)[row_ids]
        starts, lengths = slots["start"], slots["length"]
        is_inside = (starts > 0) & (lengths > 0) & (starts < len(data)) & (lengths <= len(data) - starts)
        checked = self._checked_rows(status)
        is_sound = is_inside & checked[row_ids]
        unsure = np.flatnonzero(is_inside & ~is_sound)

        def check(start: int, stop: int) -> None:
            rows = unsure[start:stop]
            is_sound[rows] = _checks(data, starts[rows], lengths[rows], row_ids[rows]) == slots["check"][rows]

        if len(unsure):
            _releasing(share, mapping, slots[unsure])(check, len(unsure))
            checked[row_ids[is_sound]] = True
        return mapping, slots, is_sound

    def _checked_rows(self, status: os.stat_result) -> np.ndarray:
        current = signature(self._name, status)
        with _checked_lock:
            if self._name not in _checked or _checked[self._name][0] != current:
                _checked[self._name] = current, np.zeros(self._rows, bool)
            return _checked[self._name][1]

    def _decode(
        self, files: pa.Array, row_ids: np.ndarray, keys: np.ndarray, share: Share
    ) -> list[_Rendered]:
        """Whole images may be far larger than the batch made of them, so this takes a few at a time."""
        sizes = ImageCells.of_files(self._field, files).shapes.prod(axis=1)
        parts = []
        for start, stop in _stretches(sizes):
            with renumbered(partial(int.__add__, start)):
                cells = self._head.run(files.slice(start, stop - start), share)
                with suppress(OSError):  # No room costs speed alone.
                    self._append(cells, row_ids[start:stop])
                parts.append(self._tail.run_deferred(cells, keys[start:stop], share))
        return parts

    def _append(self, cells: pa.Array, row_ids: np.ndarray) -> None:
        size = self._rows * _SLOT.itemsize
        if not self._space.create(self._name, size, partial(_write_zeros, size)):
            return
        data, offsets = binary_parts(cells)
        with open(self._space.entry(self._name), "r+b", 0) as file:
            start = self._space.extend(file.fileno(), len(data))
            write_at(file.fileno(), data.data, start)
            slots = np.empty(len(row_ids), _SLOT)
            slots["start"], slots["length"] = start + offsets[:-1], np.diff(offsets)
            slots["check"] = _checks(data, offsets[:-1], np.diff(offsets), row_ids)
            for row, slot in zip(row_ids.tolist(), slots.view(f"V{_SLOT.itemsize}").tolist(), strict=True):
                os.pwrite(file.fileno(), slot, row * _SLOT.itemsize)


def _joined(parts: Sequence[np.ndarray], places: np.ndarray) -> np.ndarray:
    shape, dtype = (len(places), *parts[0].shape[1:]), parts[0].dtype
    out = np.empty(shape, object) if dtype == np.object_ else arrays.allocate(shape, dtype)
    for part, first in zip(parts, offsets_of(list(map(len, parts))).tolist(), strict=False):
        out[places[first : first + len(part)]] = part
    return out


def _checks(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray, row_ids: np.ndarray) -> np.ndarray:
    return order.hash_each(0, row_ids) ^ checksums(data, starts, lengths)


def _write_zeros(size: int, descriptor: int) -> None:
    """Touching a mapped hole on a full disk would kill the process."""
    for start in range(0, size, _BYTES_AT_ONCE):
        write_at(descriptor, bytes(min(_BYTES_AT_ONCE, size - start)), start)


def _cells_in(mapping: mmap.mmap, slots: np.ndarray) -> pa.Array:
    """Cells that lie anywhere in the mapping, without a copy."""
    data = pa.Array.from_buffers(pa.uint8(), len(mapping), [None, pa.py_buffer(mapping)], 0)
    buffers = [None, *(pa.py_buffer(slots[name].copy()) for name in ("start", "length"))]
    return pa.Array.from_buffers(pa.large_list_view(pa.uint8()), len(slots), buffers, 0, children=[data])


def _stretches(sizes: np.ndarray) -> list[tuple[int, int]]:
    """Consecutive images, about `_BYTES_AT_ONCE` at a time."""
    firsts = np.unique(offsets_of(sizes)[:-1] // _BYTES_AT_ONCE, return_index=True)[1]
    return list(pairwise([*firsts.tolist(), len(sizes)]))


def _releasing(share: Share, mapping: mmap.mmap, slots: np.ndarray) -> Share:
    """Shares out work on these images, and keeps the pages that it has read from staying resident."""
    if slots["length"].sum() <= 2 * _BYTES_AT_ONCE:
        return share

    def work_and_release(work: Callable[[int, int], None], start: int, stop: int) -> None:
        for first, last in _stretches(slots["length"][start:stop]):
            work(start + first, start + last)
            mapping.madvise(mmap.MADV_DONTNEED)

    return lambda work, count: share(partial(work_and_release, work), count)
