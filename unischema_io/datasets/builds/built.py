"""Builds that exist: their splits, and how to find and remove them."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from unischema_io.datasets.builds.config import NAME, VERSION, check_identity, load_config, root_of
from unischema_io.datasets.builds.folders import VersionFolder
from unischema_io.datasets.builds.slices import ranges_of
from unischema_io.datasets.dataset import Dataset
from unischema_io.datasets.stages.ordering import Slice
from unischema_io.datasets.stored import Stored
from unischema_io.errors import DecodeError, NoDataAvailableError
from unischema_io.formats.opening import build_catalog
from unischema_io.readers.options import ReaderOptions
from unischema_io.schema import Unischema
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.listing import Listing
from unischema_io.storage.manifest import Manifest
from unischema_io.storage.paths import join, name_of
from unischema_io.storage.store import open_store

_FULL_NAME = re.compile(r"([^/:]*)(?:/([^/:]*))?(?::(.*))?")


class Build(Mapping[str, Dataset]):
    """Maps a split, or a slice such as `"train[:90%]+test[:10]"`, to a Dataset.

    `name` is `name/classifier:version`, `num_rows` and `urls` are by split, and `info` is all that the build
    recorded. `was_reused` is false if this call made it.
    """

    def __init__(self, folder: VersionFolder, info: dict[str, Any], was_reused: bool = True) -> None:
        self._folder, self.info, self.was_reused = folder, info, was_reused
        self.name: str = info["name"]
        self.url = folder.store.url(folder.path)
        self.num_rows: dict[str, int] = info["num_rows"]
        self._paths = {split: join(folder.path, info["data"], split) for split in self.num_rows}
        self.urls = {split: folder.store.url(path) for split, path in self._paths.items()}

    @property
    def schema(self) -> Unischema:
        """The fields of every split."""
        return self._stored.schema

    def sample(self, n: int = 5, split: str | None = None) -> list[dict[str, Any]]:
        """The first examples of a split or slice. The default is the first split."""
        return list(self[split or next(iter(self))][:n])

    def __getitem__(self, spec: str) -> Dataset:
        stored = self._stored
        rows = np.bincount(stored.catalog.file_of, stored.catalog.rows, len(stored.catalog.files)).astype(int)
        ends = np.cumsum([len(listing.files) for listing in stored.catalog.listings])
        shards = {name: own.tolist() for name, own in zip(self, np.split(rows, ends), strict=False)}
        firsts = dict(zip(self, np.cumsum([0, *map(sum, shards.values())]), strict=False))
        parts = [np.arange(start, stop) + firsts[name] for name, start, stop in ranges_of(str(spec), shards)]
        return Dataset(Slice((stored,), np.concatenate(parts)))

    def __iter__(self) -> Iterator[str]:
        return iter(self.num_rows)

    def __len__(self) -> int:
        return len(self.num_rows)

    def __repr__(self) -> str:
        return f"Build({self.name!r}, {self.num_rows})"

    @cached_property
    def _stored(self) -> Stored:
        """One catalog holds all splits, so that one reader can serve a slice of several."""
        listings = []
        for split, path in self._paths.items():
            if (manifest := Manifest.load(DatasetFolder(self._folder.store, path), version=1)) is None:
                raise DecodeError(f"{self.urls[split]} is gone. Load {self.name} again, or rebuild it.")
            listings.append(Listing(manifest.files, manifest, path))
        return Stored(
            (), build_catalog(self._folder.store, listings, None, {}), ReaderOptions(shuffle=False), None
        )


def load_dataset(name: str, data_dir: Any = None, storage_options: Mapping[str, Any] | None = None) -> Build:
    """The build called `name[/classifier][:version]`, as it was built. The default is the highest version."""
    base, classifier, version = _identity(name)
    folder = version_folder(data_dir, storage_options, base, classifier, version or "")
    found = _builds_in(folder, depth=1)
    if not found:
        there = ", ".join(build.name for build in list_builds(data_dir, storage_options)) or "none"
        raise NoDataAvailableError(
            f"{name} is not built in {folder.store.url(folder.root)}. There are: {there}."
        )
    return found[-1]


def list_builds(data_dir: Any = None, storage_options: Mapping[str, Any] | None = None) -> list[Build]:
    """The finished builds, by name and version."""
    return _builds_in(version_folder(data_dir, storage_options), depth=3)


def remove_build(
    name: Any, data_dir: Any = None, storage_options: Mapping[str, Any] | None = None
) -> list[str]:
    """Delete one version, given its full name or config. Returns other files in its folder, which stay."""
    if isinstance(name, str) and os.path.splitext(name)[1].lower() not in (".json", ".yaml", ".yml"):
        identity = _identity(name)
        if identity[2] is None:
            newest = load_dataset(name, data_dir, storage_options).name
            raise ValueError(f"Say which version to remove, as in {newest!r}.")
    else:
        config = load_config(name)
        identity, data_dir = (config.name, config.classifier, config.version), data_dir or config.data_dir
    folder = version_folder(data_dir, storage_options, *identity)
    if folder.next_number() == 1 and not folder.attempts():
        raise NoDataAvailableError(f"There is no build at {folder.store.url(folder.path)}.")
    with folder.turn():
        folder.forget(below=folder.next_number())
        for attempt in folder.attempts():
            folder.discard(attempt)
        folder.prune()
    return [folder.store.url(file.path) for file in folder.store.walk(folder.path).files]


def version_folder(data_dir: Any, options: Mapping[str, Any] | None, *names: str | None) -> VersionFolder:
    store, root = open_store(root_of(data_dir), options)
    return VersionFolder(store, root, join(root, *filter(None, names)) if names else root, options)


def _identity(name: str) -> tuple[str, str | None, str | None]:
    found = _FULL_NAME.fullmatch(name)
    base, classifier, version = found.groups() if found else (name, None, None)
    check_identity(base, classifier, "1.0.0" if version is None else version)
    return base, classifier, version


def _builds_in(folder: VersionFolder, depth: int) -> list[Build]:
    if VERSION.fullmatch(name_of(folder.path)) and folder.path != folder.root:
        return [Build(folder, record)] if (record := folder.record()) else []
    below = folder.store.children(folder.path)[1] if depth else []
    names = [name for name in map(name_of, below) if NAME.fullmatch(name)]
    names.sort(
        key=lambda name: ("", list(map(int, name.split(".")))) if VERSION.fullmatch(name) else (name, [])
    )
    inner = (replace(folder, path=join(folder.path, name)) for name in names)
    return [build for each in inner for build in _builds_in(each, depth - 1)]
