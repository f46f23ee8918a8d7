"""From what a user names to data files, honouring the manifests on the way."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from unischema_io.errors import INDEX, VERIFY_REPAIR, DatasetError, NoDataAvailableError
from unischema_io.schema import Unischema
from unischema_io.storage.files import DataFile
from unischema_io.storage.folder import DatasetFolder, is_note
from unischema_io.storage.local import BytesStore
from unischema_io.storage.manifest import Manifest, is_unchanged
from unischema_io.storage.partitions import parse_folders
from unischema_io.storage.paths import METADATA, Selection, is_hidden, join, name_of, parent_of, relative
from unischema_io.storage.store import Location, Store, WritableStore, open_store, scheme_of

Source = Location | bytes | bytearray | memoryview


@dataclass
class Listing:
    """Files that belong together. Those of a manifest are in its order, and others are sorted."""

    files: list[DataFile]
    manifest: Manifest | None
    root: str
    schema: Unischema | None = None  # Without a manifest, one that another tool recorded beside the files.


def locate(
    source: Source | Iterable[Source],
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    version: int | None = None,
    *,
    hides: Callable[[str], bool] = is_hidden,
) -> tuple[Store, list[Listing]]:
    """Find the data files of a path, URL or glob, of a list of them, or of bytes."""
    single = isinstance(source, str | os.PathLike | bytes | bytearray | memoryview)
    sources: list[Any] = [source] if single or not isinstance(source, Iterable) else list(source)
    if not sources:
        raise NoDataAvailableError("The list of sources is empty")
    store: Store
    if all(isinstance(item, bytes | bytearray | memoryview) for item in sources):
        store = memory = BytesStore(sources)
        listings = [Listing([memory.stat(path) for path in memory.contents], None, "")]
    else:
        store, paths = _open_all(sources, storage_options, filesystem)
        listings = _Finder(store, version, hides).find_all(paths)
    if version is not None and (plain := next((each for each in listings if not each.manifest), None)):
        raise DatasetError(
            f"version={version} needs a dataset with a manifest, and {store.url(plain.root)} has none"
        )
    return store, listings


def _open_all(
    sources: Sequence[Any], options: Mapping[str, Any] | None, filesystem: Any
) -> tuple[WritableStore, list[str]]:
    for item in sources:
        if not isinstance(item, str | os.PathLike):
            raise TypeError(
                f"A source is a path, a URL, a list of them, or bytes. Got {type(item).__name__}."
            )
    urls = [os.fspath(item) for item in sources]
    store, _ = open_store(urls[0], options, filesystem)
    schemes = {scheme_of(url) or "file" for url in urls}
    if filesystem is None and len(schemes) > 1:
        raise ValueError(f"All sources of one reader must be in one store, and these mix {sorted(schemes)}")
    return store, [store.resolve(url) for url in urls]


def describe_paths(store: Store, paths: Sequence[str]) -> str:
    """The first path, and how many more there are."""
    return store.url(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


class _Finder:
    def __init__(self, store: WritableStore, version: int | None, hides: Callable[[str], bool]) -> None:
        self._store = store
        self._hides = hides
        self._version = version
        self._manifests: dict[str, Manifest | None] = {}
        self._enclosing_root = cache(self._find_enclosing_root)

    def find_all(self, paths: Sequence[str]) -> list[Listing]:
        # The first goes alone, so that the others find its manifest loaded.
        found = [self._find(paths[0]), *self._store.map(self._find, paths[1:])]
        if any(
            each.manifest not in (None, self._manifests.get(each.root)) for some in found for each in some
        ):
            return self.find_all(paths)  # A commit came between two paths of one dataset.
        merged: list[Listing] = []
        for listing in (listing for listings in found for listing in listings):
            if merged and merged[-1].root == listing.root and merged[-1].manifest is listing.manifest:
                merged[-1].files += listing.files
            else:
                merged.append(listing)
        return merged

    def _find(self, path: str) -> list[Listing]:
        selection = Selection(path)
        tree = self._store.walk(path, None, self._hides)
        if not tree.files and not tree.roots and (glob := Selection.of_glob(path)):
            selection, tree = glob, self._store.walk(glob.base, glob, self._hides)
        is_file = len(tree.files) == 1 and tree.files[0].path == path
        base = parent_of(path) if is_file else selection.base
        enclosing = base if base in tree.roots else self._enclosing_root(base)
        roots = {enclosing} if enclosing else tree.roots
        groups: dict[str | None, list[DataFile]] = defaultdict(list, {root: [] for root in roots})
        root_of = cache(lambda folder: _outermost(roots, folder))
        for file in tree.files:
            groups[root_of(parent_of(file.path))].append(file)

        listings, plain = [], groups.pop(None, [])
        for root in sorted(root for root in groups if root and root_of(root) == root):
            folder, files = DatasetFolder(self._store, root), groups[root]
            if listing := self._list_dataset(
                folder, files, path if is_file else selection, tree.metadata.get(root)
            ):
                if listing.files or root == path:
                    listings.append(listing)
            elif folder.names("running"):
                raise DatasetError(
                    f"The first write to {folder.url} has not finished. If its job has died, write it again, "
                    f"or clean up with {VERIFY_REPAIR}."
                )
            else:
                plain += folder.split_by_owner(files)[1]
        if plain:
            listings.append(Listing(with_partitions(plain, base), None, base))
        if listings:
            return listings
        if tree.files or tree.roots or selection.pattern or name_of(path) in self._siblings(path):
            raise NoDataAvailableError(f"There are no data files at {self._store.url(path)}")
        raise self._store.not_found(path)

    def _siblings(self, path: str) -> list[str]:
        """Only a real file system has empty folders."""
        return self._store.names(parent_of(path)) if self._store.is_local else []

    def _find_enclosing_root(self, folder: str) -> str | None:
        """The dataset that this folder is, or is a partition of."""
        try:
            if self._store.names(join(folder, METADATA)):
                return folder
        except PermissionError:
            # Being allowed to read some files does not mean being allowed to list above them.
            return None
        return self._enclosing_root(parent_of(folder)) if "=" in name_of(folder) else None

    def _list_dataset(
        self, folder: DatasetFolder, found: list[DataFile], scope: str | Selection, metadata: list[str] | None
    ) -> Listing | None:
        """Compare the files found with the manifest.

        A job may commit meanwhile, so a mismatch is looked at twice.
        """
        if folder.root not in self._manifests:
            self._manifests.setdefault(folder.root, Manifest.load(folder, self._version, metadata))
        manifest = self._manifests[folder.root]
        while manifest:
            try:
                return self._compare(manifest, found, scope)
            except DatasetError:
                found = self._walk_again(folder.root, scope)
                if self._version is not None or folder.latest_version() == manifest.version:
                    return self._compare(manifest, found, scope)
                manifest = self._manifests[folder.root] = Manifest.load(folder)
        return None

    def _walk_again(self, root: str, scope: str | Selection) -> list[DataFile]:
        if isinstance(scope, str):
            return self._store.walk(scope).files
        return self._store.walk(max(root, scope.base, key=len), scope if scope.pattern else None).files

    def _compare(self, manifest: Manifest, found: list[DataFile], scope: str | Selection) -> Listing:
        folder, store = manifest.folder, self._store
        if isinstance(scope, str):
            chosen = [manifest.position[scope]] if scope in manifest.position else []
        else:
            chosen = [index for index, file in enumerate(manifest.files) if scope.holds(file.path)]
        present = {file.path: file for file in found}
        files = [manifest.files[index] for index in chosen]
        if missing := [file.path for file in files if file.path not in present]:
            overwritten = folder.latest_version() != manifest.version
            raise DatasetError(
                f"Version {manifest.version} of {folder.url} has lost {describe_paths(store, missing)}. "
                + ("It may have been overwritten since." if overwritten else _RESTORE_OR_INDEX)
            )

        def checked(index: int) -> DataFile:
            file, entry = manifest.files[index], manifest.entries[index]
            if not is_unchanged(store, entry, present[file.path]):
                raise DatasetError(
                    f"{store.url(file.path)} has changed since it was committed. {_RESTORE_OR_INDEX}"
                )
            return replace(file, version=present[file.path].version) if entry.adopted else file

        files = (
            store.map(checked, chosen) if any(file.version for file in files) else list(map(checked, chosen))
        )
        unlisted = [
            f for f in found if f.path not in manifest.position and not is_note(f.path, manifest.entries)
        ]
        if self._version is None and (foreign := folder.split_by_owner(unlisted)[1]):
            raise DatasetError(
                "Another tool has added "
                f"{describe_paths(store, [file.path for file in foreign])} to the dataset "
                f"{folder.url}. Take that in with {INDEX}, or move it away."
            )
        return Listing(files, manifest, folder.root)


_RESTORE_OR_INDEX = f"Restore that, or accept the folder as it is with {INDEX}."


def _outermost(roots: set[str], folder: str) -> str | None:
    found = None
    while roots:
        found = folder if folder in roots else found
        if parent_of(folder) == folder:
            break
        folder = parent_of(folder)
    return found


def with_partitions(files: list[DataFile], base: str) -> list[DataFile]:
    values = cache(lambda folder: parse_folders(relative(folder, base)))
    ordered = sorted(files, key=lambda file: file.path)
    return [DataFile(file.path, file.size, file.version, values(parent_of(file.path))) for file in ordered]
