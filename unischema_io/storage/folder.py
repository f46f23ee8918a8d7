"""A dataset's folder: where its metadata lies, which jobs it knows, and how a version is published."""

import json
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import pyarrow as pa

from unischema_io.errors import DecodeError
from unischema_io.storage.commits import Commit, Description, Entry
from unischema_io.storage.files import DataFile
from unischema_io.storage.local import LocalStore
from unischema_io.storage.paths import METADATA, join, lies_in, name_of, parent_of, relative
from unischema_io.storage.pieces import concat_pieces, serialize_pieces
from unischema_io.storage.store import Store, WritableStore

_VERSION_NAME = re.compile(r"([0-9]{10})\.json")
_DATA_NAME = re.compile(r"part-[0-9]+-[0-9]+-([0-9a-f]{16})-[0-9a-f]{8}(?:\.[a-z]+)+")
_NOTE_NAME = re.compile(
    r"README|LICEN[CS]E|NOTICE|"
    r".*\.(?:md|rst|txt|html|pdf|json|ya?ml|toml|log|idx|lst|py|ipynb|sh|carbonindex|carbonindexmerge)"
)
_LARGEST_FOLDED_COMMIT = 50_000  # Pieces.


def new_job_id() -> str:
    return os.urandom(8).hex()


def data_file_name(job: str, attempt: str, partition: int, number: int, extension: str) -> str:
    return f"part-{partition:05}-{number:05}-{job}-{attempt}.{extension.lstrip('.')}"


def claimed_prefix(job: str) -> str:
    """While a job has a claim, that covers any file whose name begins so."""
    return f"part-{job}"


def job_of(path: str) -> str | None:
    """The job whose id a file's name carries."""
    match = _DATA_NAME.fullmatch(name_of(path))
    return match[1] if match else None


def is_note(path: str, entries: Sequence[Entry] = ()) -> bool:
    """Whether a file is something like a README, which cannot be rows of a dataset with these entries."""
    like_the_data = bool(entries) and os.path.splitext(path)[1] == os.path.splitext(entries[0].path)[1] != ""
    return not like_the_data and _NOTE_NAME.fullmatch(name_of(path)) is not None


@dataclass(frozen=True)
class DatasetFolder:
    store: WritableStore
    root: str

    @property
    def url(self) -> str:
        return self.store.url(self.root)

    def metadata(self, *names: str) -> str:
        return join(self.root, METADATA, *names)

    def names(self, subfolder: str) -> set[str]:
        return {name for name in self.store.names(self.metadata(subfolder)) if not name.startswith(".")}

    def register(self, job: str) -> None:
        """From now on files that carry the id are known as ours, and the job may commit."""
        for kind in ("running", "jobs"):
            self.store.create(self.metadata(kind, job), job.encode())

    def is_running(self, job: str) -> bool:
        return self.store.stat(self.metadata("running", job)) is not None

    def end(self, jobs: Iterable[str]) -> None:
        """Bar these jobs from committing, once any further version has been published."""
        self.store.delete(self.deletable(self.metadata("running", job) for job in jobs))

    def claim(self, job: str, files: Sequence[DataFile], version: int = 0) -> None:
        """Count another tool's files as the job's: unless committed, they are ignored and may be removed.

        With a `version`, that holds only from the moment when the job has published it.
        """
        sizes = {relative(file.path, self.root): file.size for file in files}
        name = f"{job}-{version}-{new_job_id()}"
        self.store.create(self.metadata("claims", name), json.dumps(sizes).encode())

    def release(self, jobs: Collection[str]) -> None:
        """Drop these jobs' claims."""
        names = [name for name in self.names("claims") if name.partition("-")[0] in jobs]
        self.store.delete(self.deletable(self.metadata("claims", name) for name in names))

    def owners(self, files: Sequence[DataFile]) -> dict[str, str]:
        """The job of each of these files that has one, by path."""
        jobs = self.names("jobs") if any(job_of(file.path) for file in files) else set()
        found = {file.path: job for file in files if (job := job_of(file.path)) and job in jobs}
        others = [file for file in files if file.path not in found]
        for name in sorted(self.names("claims")) if others else ():
            # The files of a claim that cannot be read count as another tool's.
            with suppress(FileNotFoundError, ValueError, TypeError, RecursionError):
                job, version, *_ = *name.split("-"), "0"
                if not int(version) or self.read_commit(int(version)).job == job:
                    sizes = dict(json.loads(self.store.read_bytes(self.metadata("claims", name))))
                    prefix = claimed_prefix(job)
                    found |= {
                        file.path: job
                        for file in others
                        if sizes.get(relative(file.path, self.root)) == file.size
                        or name_of(file.path).startswith(prefix)
                    }
        return found

    def split_by_owner(self, files: Sequence[DataFile]) -> tuple[list[DataFile], list[DataFile]]:
        """The files that jobs of this dataset wrote, and the others."""
        owners = self.owners(files)
        return [file for file in files if file.path in owners], [f for f in files if f.path not in owners]

    def remove(self, paths: Sequence[str], *folders: str) -> None:
        """Delete files, then those of their folders and of `folders` that are empty."""
        self.store.delete(self.deletable(paths))
        if isinstance(self.store, LocalStore):
            self.store.remove_empty_folders(self.deletable({*map(parent_of, paths), *folders}), self.root)

    def deletable(self, paths: Iterable[str]) -> list[str]:
        """Those that do not lie behind a link which leads out of the dataset."""
        if not self.store.is_local:
            return list(paths)
        root = os.path.realpath(self.root)
        is_inside = cache(lambda folder: lies_in(os.path.realpath(folder), root))
        return [path for path in paths if is_inside(parent_of(path))]

    def latest_version(self, listed: Sequence[str] | None = None) -> int:
        """0 before the first commit. `listed` are the names in the metadata folder, if they are at hand."""
        matches = map(_VERSION_NAME.fullmatch, listed or self.store.names(self.metadata()))
        return max((int(match[1]) for match in matches if match), default=0)

    def latest(self) -> Commit | None:
        version = self.latest_version()
        return self.read_commit(version) if version else None

    def read_commit(self, version: int) -> Commit:
        path = self._version_path(version)
        return Commit.from_bytes(self.store.read_bytes(path), version, self.store.url(path))

    def read_pieces(
        self, commit: Commit, columns: Sequence[str] | None = None, store: Store | None = None
    ) -> pa.Table:
        """The pieces of the commit's own entries."""
        table, count = commit.piece_file, sum(entry.pieces for entry in commit.entries)
        if table is None:
            return pa.table({})
        path = self.metadata("pieces", table.name)
        found = table.read(
            store or self.store, path, list(table.columns if columns is None else columns), count
        )
        if any(
            found[name].type != pa.int64() or found[name].null_count
            for name in {"rows", "bytes"} & set(found)
        ):
            raise DecodeError(f"{self.store.url(path)} is damaged: it lacks the sizes of its pieces")
        return pa.table(found)

    def publish(
        self,
        job: str,
        after: Commit | None,
        description: Description | None,
        entries: Sequence[Entry] = (),
        pieces: pa.Table | None = None,
        *,
        replace: bool = False,
    ) -> Commit | None:
        """Create the version that follows `after`, adding to its files or replacing them.

        None if another job did.
        """
        version = after.version + 1 if after else 1
        extends = [*after.extends, after.version] if after and after.description and not replace else []
        tables = [] if pieces is None else [pieces]
        # Folding in earlier commits as a binary counter carries keeps the chain logarithmic.
        while after and extends and extends[-1] - [0, *extends][-2] <= version - extends[-1]:
            earlier = after if extends[-1] == after.version else self.read_commit(extends[-1])
            if sum(entry.pieces for entry in earlier.entries) > _LARGEST_FOLDED_COMMIT:
                break
            try:
                tables.insert(0, self.read_pieces(earlier))
            except FileNotFoundError:
                if self.latest_version() >= version:  # An overwrite has won, and has tidied up.
                    return None
                raise
            entries = [*earlier.entries, *entries]
            extends.pop()
        piece_file, table = None, concat_pieces(tables)
        if table.num_rows:
            piece_file, content = serialize_pieces(f"{version:010}-{job}.arrows", table)
            self.store.create(self.metadata("pieces", piece_file.name), content)
        commit = Commit(version, job, description, extends, entries, piece_file)
        if self.store.create(self._version_path(version), commit.to_bytes()):
            return commit
        if piece_file:
            self.store.delete([self.metadata("pieces", piece_file.name)])
        return None

    def _version_path(self, version: int) -> str:
        return self.metadata(f"{version:010}.json")
