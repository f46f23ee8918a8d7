"""What travels between a job's coordinator and its executors."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from unischema_io.formats import writer_for
from unischema_io.schema import Unischema
from unischema_io.storage.commits import Entry
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.paths import join, name_of


@dataclass(frozen=True)
class WriteTask:
    """All that `write_partition` needs to know of its job."""

    folder: DatasetFolder
    job: str
    schema: Unischema
    format: str
    partition_by: tuple[str, ...]
    row_group_size_mb: float | None
    compression: str | None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_imports": writer_for(self.format)}  # Its module registers a user's format.

    @property
    def file_schema(self) -> Unischema:
        """The fields that files hold. The others are in folder names."""
        fields = [field for name, field in self.schema.fields.items() if name not in self.partition_by]
        return Unischema(self.schema.name, fields)

    def draft_path(self, path: str) -> str:
        """Where a file lies until the commit: out of sight, where renaming is cheap."""
        if self.folder.store.is_local:
            return self.folder.metadata("drafts", self.job, f"{name_of(path)}.tmp")
        return join(self.folder.root, path)


@dataclass(frozen=True)
class PartitionResult:
    """The files that one attempt at a partition wrote, and their pieces."""

    partition_index: int
    num_rows: int
    entries: Sequence[Entry]
    pieces: pa.Table
    companions: Sequence[tuple[str, int]] = ()  # The paths and sizes of files beside those, such as indexes.


@dataclass(frozen=True)
class WriteSummary:
    """What one call added to a dataset. `version` is None if it changed nothing."""

    url: str
    version: int | None = None
    num_rows: int = 0
    num_files: int = 0
    num_bytes: int = 0
