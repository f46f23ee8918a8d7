"""A write as its coordinator sees it: begin, then commit or abort."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from unischema_io.arguments import check_choice
from unischema_io.errors import VERIFY_REPAIR, DatasetError
from unischema_io.schema import Unischema
from unischema_io.storage.commits import Commit, Description, Entry
from unischema_io.storage.files import DataFile
from unischema_io.storage.folder import DatasetFolder, job_of, new_job_id
from unischema_io.storage.local import LocalStore
from unischema_io.storage.manifest import Manifest
from unischema_io.storage.paths import join, parent_of
from unischema_io.storage.pieces import concat_pieces
from unischema_io.storage.store import Location, open_store
from unischema_io.writing.checks import (
    already_exists,
    check_layout,
    check_row_group_size,
    ended,
    is_free,
    schema_after_append,
)
from unischema_io.writing.files import Attempt
from unischema_io.writing.partition import not_shared
from unischema_io.writing.task import PartitionResult, WriteSummary, WriteTask

MODES = ("error", "append", "overwrite", "ignore")

_log = logging.getLogger("unischema_io")


class WriteJob:
    def __init__(self, task: WriteTask, mode: str, earlier_jobs: set[str], is_new_folder: bool) -> None:
        self.task = task
        self._folder = task.folder
        self._store = task.folder.store
        self._mode = mode
        self._earlier_jobs = earlier_jobs
        self._is_new_folder = is_new_folder
        self._description = Description(task.schema.to_json(), task.format, task.partition_by)
        self._shown: list[str] = []  # Drafts that have been moved into the dataset's folder.
        self._version_in_doubt: int | None = None
        self._is_over = False

    @classmethod
    def begin(
        cls,
        url: Location,
        schema: Unischema | Callable[[], Unischema],
        *,
        format: str = "parquet",
        mode: str = "error",
        partition_by: str | Sequence[str] = (),
        row_group_size_mb: float | None = None,
        compression: str | None = "auto",
        storage_options: Mapping[str, Any] | None = None,
    ) -> "WriteJob | None":
        """Check the destination and register the job. None if `mode="ignore"` finds data.

        `schema` may be a function that infers one, which an append to a dataset does not call.
        """
        check_choice("mode", mode, MODES)
        check_row_group_size(row_group_size_mb)
        folder = DatasetFolder(*open_store(url, storage_options))
        head = folder.latest()
        stored = head.description if head else None
        if mode != "append" or not stored:
            if not is_free(folder, mode, head):
                return None
            stored = None
        names = (partition_by,) if isinstance(partition_by, str) else tuple(partition_by or ())
        if callable(schema):
            schema = Unischema.from_json(stored.schema) if stored else schema()
        if stored:
            names = names or stored.partition_by
            merged = schema_after_append(stored, schema, Description("", format, names), folder.url)
            # Files that agree in the order of their columns suit every tool.
            fields = [
                schema.fields[name]._replace(nullable=field.nullable) for name, field in merged.fields.items()
            ]
            schema = Unischema(merged.name, fields)
        task = WriteTask(folder, new_job_id(), schema, format, names, row_group_size_mb, compression)
        check_layout(task)
        is_new_folder = folder.store.is_local and not os.path.exists(folder.root)
        job = cls(task, mode, set() if mode == "append" else folder.names("running"), is_new_folder)
        try:
            job._register()
        except BaseException:
            job.abort()
            raise
        return job

    def _register(self) -> None:
        folder, job = self._folder, self.task.job
        folder.register(job)
        if folder.names("running") - {job} and not self._store.creates_atomically(
            folder.metadata("running", job)
        ):
            raise DatasetError(
                f"Another job is writing to {folder.url}, and this store cannot keep two commits apart. "
                f"Wait for it or, if it has died, clean up with {VERIFY_REPAIR}."
            )

    def commit(self, results: Iterable[PartitionResult], *, retried: bool = True) -> WriteSummary:
        """Publish one result for each partition. `retried=False` says that no other attempt was made."""
        results = sorted(results, key=lambda result: result.partition_index)
        if len({result.partition_index for result in results}) < len(results):
            raise ValueError("A commit takes one result for each partition, and these have a partition twice")
        if (
            not any(result.entries for result in results)
            and not self.task.partition_by
            and self._needs_a_file()
        ):
            attempt = Attempt(self.task, 0)
            attempt.new_series({}).write_empty_file()
            results = [attempt.result()]
        entries = [entry for result in results for entry in result.entries]
        pieces = concat_pieces([result.pieces for result in results])
        companions = [companion for result in results for companion in result.companions]
        strays = self._collect(dict([*companions, *((entry.path, entry.size) for entry in entries)]), retried)
        commit, obsolete = self._publish(entries, pieces)
        if commit is None:
            self.abort()
            return WriteSummary(self._folder.url)
        self._is_over = True
        with tidying(self._folder):
            self._finish(commit, strays + obsolete)
        rows = sum(result.num_rows for result in results)
        return WriteSummary(
            self._folder.url, commit.version, rows, len(entries), sum(entry.size for entry in entries)
        )

    def abort(self) -> None:
        """Remove what the job wrote, unless it has been committed. Raises nothing."""
        if not self._is_over:
            self._is_over = True
            with tidying(self._folder):
                self._undo()

    def _needs_a_file(self) -> bool:
        return self._mode != "append" or not ((head := self._folder.latest()) and head.description)

    def _collect(self, written: Mapping[str, int], retried: bool) -> list[str]:
        """Make sure that the files are in place. Returns those that other attempts have left among them."""
        store, folder = self._store, self._folder
        sizes = {self.task.draft_path(path): size for path, size in written.items()}
        if not (store.is_local or retried):
            return []
        found = {
            file.path: file.size
            for file in (store.children(self._drafts)[0] if store.is_local else self._own_files())
        }
        if not folder.is_running(self.task.job):
            raise ended(folder)
        if any(found.get(path) != size for path, size in sizes.items()):
            raise not_shared(self.task)
        if isinstance(store, LocalStore):
            if self._mode == "overwrite" and folder.latest_version():
                store.flush(sizes)  # A power cut must not take both the old rows and the new.
            for path in written:
                self._shown.append(join(folder.root, path))
                store.rename(self.task.draft_path(path), self._shown[-1])
        return [path for path in found if path not in sizes]

    def _publish(self, entries: Sequence[Entry], pieces: pa.Table) -> tuple[Commit | None, list[str]]:
        folder = self._folder
        while True:
            head = folder.latest()
            description, obsolete = self._description, []
            if head and head.description and self._mode == "append":
                merged = schema_after_append(
                    head.description, self.task.schema, description, folder.url, late=True
                )
                description = replace(description, schema=merged.to_json())
            elif head and head.description and self._mode != "overwrite":
                if self._mode == "ignore":
                    return None, []
                raise already_exists(folder)
            elif self._mode == "overwrite" or self._earlier_jobs:
                obsolete = self._take_over(head)
            # Whoever stops a job publishes a version next, so it either shows here or wins the race below.
            if not folder.is_running(self.task.job):
                raise ended(folder)
            self._version_in_doubt = head.version + 1 if head else 1
            commit = folder.publish(
                self.task.job, head, description, entries, pieces, replace=self._mode != "append"
            )
            if commit:
                return commit, obsolete
            self._version_in_doubt = None

    def _take_over(self, head: Commit | None) -> list[str]:
        """The files that this commit makes obsolete. Earlier jobs with files in sight are stopped."""
        folder = self._folder
        owners = folder.owners(self._store.walk(folder.root).files)
        running = folder.names("running")
        stopped = self._earlier_jobs & running & set(owners.values())
        folder.end(stopped)
        listed = Manifest(folder, head, head.description).position if head and head.description else {}
        spared = running - stopped | {self.task.job}
        return [path for path, job in owners.items() if path in listed or job not in spared]

    def _finish(self, commit: Commit, paths: list[str]) -> None:
        folder = self._folder
        folder.end([self.task.job])
        if self._mode == "overwrite":
            paths += [
                folder.metadata("pieces", name)
                for name in folder.names("pieces")
                if name < f"{commit.version:010}"
            ]
        self._remove(paths)

    def _undo(self) -> None:
        folder, store, job = self._folder, self._store, self.task.job
        if self._version_in_doubt:
            if folder.latest_version() >= self._version_in_doubt:
                if folder.read_commit(self._version_in_doubt).job == job:
                    folder.end([job])
                    return
            elif not store.is_local:
                return  # The request may yet land. A repair can tell.
            store.delete([folder.metadata("pieces", name) for name in folder.names("pieces") if job in name])
        folder.end([job])
        if not isinstance(store, LocalStore):
            self._remove([file.path for file in self._own_files()])
            return
        self._remove([*self._shown, folder.metadata("jobs", job)])
        kept = parent_of(folder.root) if self._is_new_folder else folder.root
        store.remove_empty_folders([folder.metadata(name) for name in ("pieces", "jobs", "running")], kept)

    def _remove(self, paths: Sequence[str]) -> None:
        drafts = [file.path for file in self._store.children(self._drafts)[0]] if self._store.is_local else []
        self._folder.remove([*paths, *drafts], self._drafts)

    def _own_files(self) -> list[DataFile]:
        return [
            file for file in self._store.walk(self._folder.root).files if job_of(file.path) == self.task.job
        ]

    @property
    def _drafts(self) -> str:
        return self._folder.metadata("drafts", self.task.job)


@contextmanager
def tidying(folder: DatasetFolder) -> Iterator[None]:
    """The outcome is settled. An error now would hide it, and a caller might write the rows twice."""
    try:
        yield
    except (OSError, DatasetError) as error:
        _log.warning("Could not tidy up %s: %s. Do so with %s.", folder.url, error, VERIFY_REPAIR)
