"""What Spark writes in a `materialize_dataset` block, as one job of the dataset.

Spark's overwrite deletes before it writes. Here it appends, and the deleting waits for our commit.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from unischema_io.errors import DatasetError
from unischema_io.schema import Unischema
from unischema_io.storage.files import DataFile
from unischema_io.storage.folder import DatasetFolder, is_note, job_of, new_job_id
from unischema_io.storage.manifest import Manifest
from unischema_io.storage.paths import METADATA, is_hidden, join, lies_in, name_of, parent_of
from unischema_io.storage.store import scheme_of
from unischema_io.writing.indexing import take_in
from unischema_io.writing.job import tidying


class Block:
    """Its new files are claimed, so that readers ignore them until the commit, whenever the driver dies."""

    def __init__(self, folder: DatasetFolder) -> None:
        self.folder, self.job, self.thread = folder, new_job_id(), threading.get_ident()
        self.earlier = {file.path for file in folder.store.walk(folder.root).files}
        self.replaced: set[DataFile] = set()  # Spark would have deleted them.
        self._is_registered = False

    def path_of(self, url: str) -> str | None:
        """None unless the URL names the folder, one within it or one above it."""
        store, root = self.folder.store, self.folder.root
        if store.is_local == bool(scheme_of(url)):
            return None
        try:
            path = store.resolve(url)
        except (ImportError, ValueError):  # It is in another store.
            return None
        if store.is_local and not lies_in(path, root):
            path = os.path.join(root, os.path.relpath(os.path.realpath(path), os.path.realpath(root)))
            path = os.path.normpath(path)
        return path if lies_in(path, root) or lies_in(root, path) else None

    def register(self) -> None:
        """Not before Spark writes, since its default mode refuses a folder that exists."""
        if not self._is_registered:
            self._is_registered = True
            self.folder.register(self.job)
            self.folder.claim(self.job, [])

    def overwrite(self, path: str, is_dynamic: bool, append: Callable[[], None]) -> None:
        """A dynamic overwrite replaces only the partitions that get new rows."""
        folder = self.folder
        manifest = Manifest.load(folder)
        with self._without(join(path, "_SUCCESS")):
            before = self._files(path)
            append()
            after = self._files(path)
            if after == before:  # Even without rows, Spark leaves its marker.
                raise nothing_written(folder)
        # Another job may yet commit its files.
        jobs, committed = folder.names("jobs"), manifest.position if manifest else {}
        old = {file for file in before & after if file.path in committed or job_of(file.path) not in jobs}
        filled = {parent_of(file.path) for file in after - before if not is_hidden(name_of(file.path))}
        if is_dynamic and path not in filled:
            old = {file for file in old if parent_of(file.path) in filled}
        if not folder.store.is_local:  # An ETag would not show that the block has written the same again.
            old = {file for file in old if file.path in committed or not _is_sidecar(file.path, path)}
        self.replaced |= old

    def check_written(self) -> None:
        folder = self.folder
        if not folder.store.names(folder.root):
            raise nothing_written(folder)
        if not self._is_registered and folder.names("jobs") and not Manifest.load(folder):
            foreign = folder.split_by_owner(folder.store.walk(folder.root).files)[1]
            if all(is_note(file.path) for file in foreign):  # Spark's mode "ignore" leads here.
                raise DatasetError(
                    f"The block wrote nothing to {folder.url}, and an earlier write there did not finish. "
                    'Write with the mode "overwrite".'
                )

    def claim_new_files(self) -> None:
        folder = self.folder
        files = folder.store.walk(folder.root).files
        new = [file for file in files if file.path not in self.earlier and not is_note(file.path)]
        owners = folder.owners(new)
        if own := [file for file in new if owners.get(file.path, self.job) == self.job]:
            self.register()
            folder.claim(self.job, own)

    def commit(self, schema: Unischema, check: Callable[[list[DataFile]], None]) -> None:
        folder = self.folder
        if self.replaced:
            self.replaced &= self._files(folder.root)  # What was written again since then is new.
        folder.end(set(folder.owners(list(self.replaced)).values()) - {self.job})
        take_in(folder, schema, "parquet", check, self.replaced, self.job)
        with tidying(folder):
            folder.remove(sorted(file.path for file in self.replaced))
            folder.release({self.job})
            folder.end([self.job])

    def abort(self) -> None:
        with tidying(self.folder):
            self.claim_new_files()
            self.folder.end([self.job])

    def _files(self, path: str) -> set[DataFile]:
        return set(self.folder.store.walk(path, hides=lambda name: name == METADATA).files)

    @contextmanager
    def _without(self, marker: str) -> Iterator[None]:
        """On S3 a new marker could not be told from the old one, as they have the same ETag."""
        store = self.folder.store
        content = store.read_bytes(marker) if store.stat(marker) else None
        store.delete(self.folder.deletable([marker]))
        try:
            yield
        except BaseException:
            if content is not None:
                store.create(marker, content)
            raise


def _is_sidecar(path: str, folder: str) -> bool:
    """Whether it is a program's own file beside the rows, and none of Parquet's summaries."""
    name = name_of(path)
    return parent_of(path) == folder and (is_note(path) or is_hidden(name)) and not name.endswith("_metadata")


def nothing_written(folder: DatasetFolder) -> DatasetError:
    return DatasetError(f"Nothing was written to {folder.url}. Give df.write.parquet the same URL.")
