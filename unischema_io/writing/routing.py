"""Sends rows to the folders of their partition values, in bounded memory and into few files."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from unischema_io.arrays import view, wrap
from unischema_io.errors import EncodeError
from unischema_io.storage.partitions import folder_name, partition_array
from unischema_io.writing.files import Attempt, FileSeries
from unischema_io.writing.spill import RUN_BYTES, Spill, runs_of, split
from unischema_io.writing.task import WriteTask

_LONGEST_FOLDER_NAME = 255  # Bytes.

Key = tuple[str | None, ...]


@dataclass
class _Folder:
    number: int
    series: FileSeries
    spilled_bytes: float = 0


def write_routed(attempt: Attempt, batches: Iterable[pa.RecordBatch]) -> None:
    """A few busy folders are written as rows arrive. Rows of the others wait on disk until the end."""
    names = attempt.task.partition_by
    most_open = max(1, RUN_BYTES // max(attempt.piece_bytes, 2 << 20))
    folders: dict[Key, _Folder] = {}
    busy: set[Key] = set()

    with closing(Spill()) as spill:

        def catch_up(folder: _Folder) -> FileSeries:
            for earlier in spill.take(folder.number):
                folder.series.write(earlier)
            folder.spilled_bytes = 0
            return folder.series

        for run, is_last in runs_of(batches):
            keys, groups = _keys_of(run, attempt.task)
            for key in busy.difference(keys):
                folders[key].series.close()
                busy.remove(key)
            run = run.select(attempt.columns)
            row_bytes = run.nbytes / len(run)
            for group, part in split(run, groups):
                key = keys[group]
                if key not in folders:
                    folders[key] = _Folder(len(folders), attempt.new_series(_checked(names, key)))
                folder = folders[key]
                folder.spilled_bytes += row_bytes * len(part)
                if len(busy) < most_open and folder.spilled_bytes >= attempt.piece_bytes:
                    busy.add(key)
                if is_last or key in busy:
                    catch_up(folder).write(part)
                else:
                    spill.add(folder.number, part)
                if is_last:
                    folder.series.close()
            del run, part
        for folder in folders.values():
            catch_up(folder).close()


def _keys_of(batch: pa.RecordBatch, task: WriteTask) -> tuple[list[Key], np.ndarray]:
    """The distinct partition values as text, by first appearance, and each row's number among them."""
    names = task.partition_by
    groups = np.zeros(len(batch), np.int64)
    for name in names:
        encoded = batch[name].dictionary_encode(null_encoding="encode")
        joint = groups * len(encoded.dictionary) + view(encoded.indices, np.int32)
        groups = view(wrap(joint).dictionary_encode().indices, np.int32).astype(np.int64)
    # A new value gets the next number, so the running maximum rises at each first appearance.
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))
    texts = [batch[name].take(first_rows).cast(pa.string()).to_pylist() for name in names]
    for name, values in zip(names, texts, strict=True):
        # This raises now for text that no reader could take back.
        partition_array(task.schema.fields[name], values)
    return list(zip(*texts, strict=True)), groups


def _checked(names: Sequence[str], key: Key) -> dict[str, str | None]:
    partition = dict(zip(names, key, strict=True))
    for name, text in partition.items():
        if len(folder_name(name, text).encode()) > _LONGEST_FOLDER_NAME:
            raise EncodeError(
                f"Cannot partition by field {name!r}: the value {text!r:.60}... "
                "is too long for a folder name. "
                "Partition by a shorter field."
            )
    return partition
