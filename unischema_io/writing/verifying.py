"""Compares a dataset's folder with its manifest, and clears away what dead jobs left."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os.path import splitext
from typing import Any

from unischema_io.errors import INDEX, DatasetError
from unischema_io.storage.folder import DatasetFolder, is_note, new_job_id
from unischema_io.storage.manifest import Manifest, is_unchanged
from unischema_io.storage.store import Location, open_store


@dataclass(frozen=True)
class Verification:
    """What is wrong with a dataset. Files are given as URLs, and `ok` says that nothing is.

    Args:
        version: the current one, or None before the first commit.
        unfinished_jobs: the ids of jobs that have died, or are still running.
        leftovers: files that a job wrote, and that are in no use.
        missing, changed: files of the dataset that are gone; that were resized, rewritten or damaged.
        foreign: files that another tool added.
        removed: what a repair deleted.
    """

    url: str
    version: int | None
    unfinished_jobs: list[str]
    leftovers: list[str]
    missing: list[str]
    changed: list[str]
    foreign: list[str]
    removed: list[str]

    @property
    def ok(self) -> bool:
        return not (self.unfinished_jobs or self.leftovers or self.missing or self.changed or self.foreign)


def verify_dataset(
    url: Location, repair: bool = False, storage_options: Mapping[str, Any] | None = None
) -> Verification:
    """Find what unfinished jobs have left, and files that are missing, resized or another tool's.

    With `repair`, leftovers are removed and the result describes what remains. A repair cannot tell a slow
    job from a dead one: a write that is under way either commits first, or fails and adds nothing.
    """
    folder = DatasetFolder(*open_store(url, storage_options))
    if set(folder.store.names(folder.metadata())) <= {"indexes"}:  # A plain folder may have those.
        raise DatasetError(f"{folder.url} has no manifest to verify it against. Make one with {INDEX}.")
    report, leftovers = _examine(folder)
    if not repair or not (report.unfinished_jobs or leftovers):
        return report
    folder.end(report.unfinished_jobs)
    known = folder.names("jobs")  # A job is running before it is known, so one that begins now is spared.
    stopped = known - folder.names("running")
    _publish_fence(folder)
    leftovers = _examine(folder)[1]
    doomed = folder.deletable(path for path, job in leftovers.items() if job in stopped)
    folder.remove(doomed, *(folder.metadata("drafts", job) for job in folder.names("drafts") & stopped))
    if len(doomed) == sum(job in stopped for job in leftovers.values()):
        folder.release(stopped)
    return replace(_examine(folder)[0], removed=list(map(folder.store.url, doomed)))


def _publish_fence(folder: DatasetFolder) -> None:
    """A job that was stopped just before it would commit now loses the race, looks again and gives up."""
    while True:
        head = folder.latest()
        if folder.publish(new_job_id(), head, head.description if head else None):
            return


def _examine(folder: DatasetFolder) -> tuple[Verification, dict[str, str]]:
    """The report, and each leftover's path with its job."""
    store = folder.store
    running = folder.names("running")
    before = {file.path: file for file in store.walk(folder.root).files}
    manifest = Manifest.load(folder)
    missing, changed = [], []
    for file, entry in zip(manifest.files, manifest.entries, strict=True) if manifest else ():
        found = before.pop(file.path, None) or store.stat(file.path)
        if found is None:
            missing.append(file.path)
        elif not is_unchanged(store, entry, found):
            changed.append(file.path)
        for path, crc in entry.companions_of(file.path).items():
            if store.stat(path) is None:
                missing.append(path)
            elif zlib.crc32(store.read_bytes(path)) != crc:
                changed.append(path)
    for commit in manifest.commits if manifest else ():
        if commit.piece_file:
            path = folder.metadata("pieces", commit.piece_file.name)
            try:
                folder.read_pieces(commit)
            except FileNotFoundError:
                missing.append(path)
            except DatasetError:
                changed.append(path)

    owners, entries = folder.owners(list(before.values())), manifest.entries if manifest else ()
    foreign = [path for path in before if path not in owners and not is_note(path, entries)]
    # A companion, such as an index, is in use as long as its data file is.
    stems = {splitext(file.path)[0] for file in (manifest.files if manifest and owners else ())}
    leftovers = {path: job for path, job in owners.items() if splitext(path)[0] not in stems}
    for job in folder.names("drafts"):
        drafts = store.children(folder.metadata("drafts", job))[0]
        leftovers |= {file.path: job for file in drafts}
    urls = (sorted(map(store.url, paths)) for paths in (leftovers, missing, changed, foreign, ()))
    return Verification(folder.url, manifest.version if manifest else None, sorted(running), *urls), leftovers
