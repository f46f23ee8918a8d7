"""Keeps rows on disk, in groups, while there are too many for memory."""

import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

import numpy as np
import pyarrow as pa

from unischema_io.arrays import wrap

RUN_BYTES = 64 << 20


def runs_of(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Join batches into runs of about `RUN_BYTES`, each with whether it is the last."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        if not len(batch):
            continue
        if size >= RUN_BYTES:
            yield _drain(held), False
            size = 0
        held.append(batch)
        size += batch.nbytes
    if held:
        yield _drain(held), True


def _drain(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    joined = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
    batches.clear()
    return joined


def split(batch: pa.RecordBatch, groups: np.ndarray) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The rows of each group, in their order. They are copies, so keeping one does not keep the batch."""
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        yield int(groups[rows[0]]), batch if len(rows) == len(batch) else batch.take(wrap(rows))


class Spill:
    """Its file has no name, so a killed process leaves nothing behind."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._schema = pa.schema([])
        self._places: dict[int, array[int]] = defaultdict(lambda: array("q"))

    def add(self, group: int, batch: pa.RecordBatch) -> None:
        message = batch.serialize()
        self._schema = batch.schema
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._places[group].extend((self._file.tell(), message.size))
            self._file.write(message)
            self._file.flush()
        except OSError as error:
            raise OSError(
                error.errno, f"{error.strerror} (set TMPDIR to use another folder)", tempfile.gettempdir()
            ) from None

    def groups(self) -> list[int]:
        return sorted(self._places)

    def take(self, group: int) -> Iterator[pa.RecordBatch]:
        """Yield the group's batches in the order that they were added, and forget them."""
        places = self._places.pop(group, None)
        if places and self._file:
            for offset, size in zip(places[::2], places[1::2], strict=True):
                yield pa.ipc.read_record_batch(os.pread(self._file.fileno(), size, offset), self._schema)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # On a full disk, it fails again to write what nobody needs.
                self._file.close()
