"""Writes one partition of a job. Every engine runs this, wherever the rows are."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from unischema_io.errors import DatasetError
from unischema_io.writing.checks import ended
from unischema_io.writing.encoding import encode_batches
from unischema_io.writing.files import Attempt
from unischema_io.writing.routing import write_routed
from unischema_io.writing.task import PartitionResult, WriteTask


def write_partition(
    task: WriteTask, data: Iterable[Any], partition_index: int, *, threads: int | None = None
) -> PartitionResult:
    """Check, encode and write rows, or chunks of columns. Files are ordered by `partition_index`.

    It is safe to run again, or twice at once: only the result that the job commits counts.
    """
    return write_encoded(
        task, encode_batches(task.schema, data, partition_index, threads=threads), partition_index
    )


def write_encoded(
    task: WriteTask, batches: Iterable[pa.RecordBatch], partition_index: int
) -> PartitionResult:
    """As `write_partition`, for batches of stored columns."""
    _check_running(task)
    stored = task.schema.as_arrow_schema()
    batches = (
        batch if batch.schema.equals(stored) else batch.select(stored.names).cast(stored) for batch in batches
    )
    attempt = Attempt(task, partition_index)
    try:
        if task.partition_by:
            write_routed(attempt, batches)
        else:
            series = attempt.new_series({})
            for batch in batches:
                series.write(batch)
            series.close()
        result = attempt.result()
        _check_running(task)  # A task that outlives its job has to clean up after itself.
    except BaseException as error:
        attempt.discard(error)
        raise
    return result


def _check_running(task: WriteTask) -> None:
    folder = task.folder
    if folder.is_running(task.job):
        return
    if folder.store.stat(folder.metadata("jobs", task.job)):
        raise ended(folder)
    raise not_shared(task)


def not_shared(task: WriteTask) -> DatasetError:
    return DatasetError(
        "The driver and an executor do not see the same files at "
        f"{task.folder.url}: the path is not shared between "
        "their machines, or was deleted during the write. Write to a shared file system or an object store."
    )
