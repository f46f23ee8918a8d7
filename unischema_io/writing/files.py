"""Cuts encoded rows into pieces, and pieces into files."""

import os
import zlib
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from unischema_io.formats import writer_for
from unischema_io.formats.base import FormatWriter
from unischema_io.storage.commits import Entry
from unischema_io.storage.folder import data_file_name
from unischema_io.storage.partitions import folder_of
from unischema_io.storage.requests import Background
from unischema_io.writing.statistics import Statistician
from unischema_io.writing.task import PartitionResult, WriteTask

PIECE_BYTES = 4 << 20
FILE_BYTES = 256 << 20
_COLUMN_CHUNK_BYTES = 64 << 10
_LARGEST_DEFAULT_PIECE = 64 << 20
_CHUNKS_IN_A_FOOTER = 16_384
_UPLOADS_AT_ONCE = 8

Partition = Mapping[str, str | None]


def piece_bytes_of(task: WriteTask) -> int:
    columns = len(task.schema.fields) - len(task.partition_by)
    default = min(max(PIECE_BYTES, columns * _COLUMN_CHUNK_BYTES), _LARGEST_DEFAULT_PIECE)
    return max(1, int(task.row_group_size_mb * 2**20)) if task.row_group_size_mb else default


class Attempt:
    """One try at one partition of a job. Its files have names that no other try uses."""

    def __init__(self, task: WriteTask, partition_index: int) -> None:
        self.task = task
        self.schema = task.file_schema
        self.columns = tuple(self.schema.fields)
        self.statistician = Statistician(self.schema)
        self.writer_type = writer_for(task.format)
        self.piece_bytes = piece_bytes_of(task)
        self._partition_index = partition_index
        self._id = os.urandom(4).hex()
        self._paths: list[str] = []
        self._series: list[FileSeries] = []
        self._companions: list[tuple[str, int]] = []
        self._closing = Background(_UPLOADS_AT_ONCE)
        self._outputs: deque[ExitStack] = deque()  # Those that may still be closing.

    def new_series(self, partition: Partition) -> "FileSeries":
        """The result lists files in the order in which their series were made."""
        self._series.append(FileSeries(self, partition))
        return self._series[-1]

    def new_path(self, partition: Partition) -> str:
        extension = self.writer_type.extension_for(self.task.compression)
        name = data_file_name(self.task.job, self._id, self._partition_index, len(self._paths), extension)
        self._paths.append("/".join([*folder_of(partition), name]))
        return self._paths[-1]

    def write_companion(self, beside: str, extension: str, content: bytes) -> None:
        path = os.path.splitext(beside)[0] + extension
        self._companions.append((path, len(content)))
        with ExitStack() as output:
            output.enter_context(self.task.folder.store.open_output(self.task.draft_path(path))).write(
                content
            )
            self.close_output(output.pop_all())

    def close_output(self, output: ExitStack) -> None:
        """A remote file is uploaded while the next ones are written."""
        if self.task.folder.store.is_local:
            output.close()
            return
        self._outputs.append(output)
        self._closing.start(output.close)
        self._closing.wait(but=_UPLOADS_AT_ONCE)
        if len(self._outputs) > _UPLOADS_AT_ONCE:
            self._outputs.popleft()

    def result(self) -> PartitionResult:
        """Waits until the files are complete."""
        self._closing.wait()
        entries = [entry for series in self._series for entry in series.entries]
        pieces = [piece for series in self._series for piece in series.pieces]
        rows = sum(piece["rows"] for piece in pieces)
        table = self.statistician.table(pieces)
        return PartitionResult(self._partition_index, rows, entries, table, self._companions)

    def discard(self, error: BaseException) -> None:
        """Remove this attempt's files, as far as the store allows. The job removes the rest."""
        self._closing.cancel()
        for series in self._series:
            series.abandon(error)
        for output in self._outputs:
            with suppress(OSError):
                output.__exit__(type(error), error, None)
        with suppress(OSError):
            self.task.folder.store.delete(map(self.task.draft_path, [*self._paths, *dict(self._companions)]))


@dataclass
class _OpenFile:
    path: str
    sink: pa.NativeFile
    writer: FormatWriter
    pieces: list[dict[str, Any]] = field(default_factory=list)


class FileSeries:
    """The files of one folder. It may be written to again after `close`."""

    def __init__(self, attempt: Attempt, partition: Partition) -> None:
        self.entries: list[Entry] = []
        self.pieces: list[dict[str, Any]] = []
        self._attempt = attempt
        self._partition = partition
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._file: _OpenFile | None = None
        self._output: ExitStack | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        target = self._attempt.piece_bytes
        size = batch.nbytes
        while len(batch):
            count = -(-(target - self._waiting_bytes) * len(batch) // max(size, 1))
            part, part_size = batch, size
            if count < len(batch):
                part = batch.slice(0, count)
                # Cells may differ much in size, so the average is only a first guess.
                while (part_size := part.nbytes) > 2 * target and len(part) > 1:
                    part = part.slice(0, len(part) // 2)
            self._waiting.append(part)
            self._waiting_bytes += part_size
            batch, size = batch.slice(len(part)), size - part_size
            if self._waiting_bytes >= target:
                self._write_piece()

    def close(self) -> None:
        if self._waiting:
            self._write_piece()
        self._finish_file()

    def write_empty_file(self) -> None:
        """Other tools learn a dataset's columns from its files."""
        self._open_file()
        self._finish_file()

    def abandon(self, error: BaseException) -> None:
        if self._file and self._output:
            with suppress(Exception):
                # Else the format's writer would try to finish whenever it is collected.
                self._file.writer.finish()
        if self._output:
            with suppress(OSError):
                self._output.__exit__(type(error), error, None)

    def _write_piece(self) -> None:
        piece = pa.concat_batches(self._waiting) if len(self._waiting) > 1 else self._waiting[0]
        size, self._waiting, self._waiting_bytes = self._waiting_bytes, [], 0
        file = self._file or self._open_file()
        try:
            file.writer.write_piece(pa.Table.from_batches([piece]))
        except OSError as error:
            raise self._naming(error, file) from None
        file.pieces.append(self._attempt.statistician.describe(piece, size))
        if file.sink.tell() >= FILE_BYTES or len(file.pieces) >= max(
            8, _CHUNKS_IN_A_FOOTER // piece.num_columns
        ):
            self._finish_file()

    def _open_file(self) -> _OpenFile:
        attempt, task = self._attempt, self._attempt.task
        path = attempt.new_path(self._partition)
        self._output = ExitStack()
        sink = self._output.enter_context(task.folder.store.open_output(task.draft_path(path)))
        self._file = _OpenFile(path, sink, attempt.writer_type(sink, attempt.schema, task.compression))
        return self._file

    def _finish_file(self) -> None:
        file, self._file = self._file, None
        if not file or not self._output:
            return
        try:
            locators = file.writer.finish()
        except OSError as error:
            raise self._naming(error, file) from None
        size = file.sink.tell()
        self._attempt.close_output(self._output.pop_all())
        checksums = {}
        for extension, content in file.writer.companions().items():
            checksums[extension] = zlib.crc32(content)
            self._attempt.write_companion(file.path, extension, content)
        described = file.path, size, len(file.pieces), self._attempt.columns, self._partition
        self.entries.append(Entry(*described, companions=checksums, continues=bool(self.entries)))
        self.pieces += [
            piece | {"locator": locator} for piece, locator in zip(file.pieces, locators, strict=True)
        ]

    def _naming(self, error: OSError, file: _OpenFile) -> OSError:
        """A failed write, as on a full disk, does not say which file it was."""
        task = self._attempt.task
        if not error.errno or error.filename:
            return error
        reason = os.strerror(error.errno) + ("" if task.folder.store.is_local else " in the temporary folder")
        return OSError(error.errno, reason, task.folder.store.url(task.draft_path(file.path)))
