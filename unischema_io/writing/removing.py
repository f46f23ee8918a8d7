"""Deletes a dataset, and nothing that another tool put in its folder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unischema_io.errors import DatasetError
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.local import LocalStore
from unischema_io.storage.paths import join, parent_of, relative
from unischema_io.storage.store import Location, open_store

_OUR_METADATA = re.compile(r"[0-9]{10}\.json|(?:claims|drafts|indexes|jobs|pieces|running)/.+")


@dataclass(frozen=True)
class Removal:
    """Data files are given as URLs."""

    url: str
    removed: list[str]
    kept: list[str]  # Other tools wrote them.


def remove_dataset(url: Location, storage_options: Mapping[str, Any] | None = None) -> Removal:
    """Delete the data files and the metadata that unischema-io wrote. Adopted files stay, like all others.

    A write that is under way fails. If the removal is interrupted, readers raise until it is run again.
    """
    return remove_folder(DatasetFolder(*open_store(url, storage_options)))


def remove_folder(folder: DatasetFolder) -> Removal:
    store = folder.store
    listed = store.walk(folder.metadata(), hides=lambda name: False).files
    metadata = [f.path for f in listed if _OUR_METADATA.fullmatch(relative(f.path, folder.metadata()))]
    if not metadata:
        raise DatasetError(f"{folder.url} is not the folder of a dataset that unischema-io wrote or indexed.")
    folder.end(folder.names("running"))
    tree = store.walk(folder.root)
    # A copy of the dataset in a subfolder has files of the same names.
    nested = tuple(join(root, "") for root in tree.roots if relative(root, folder.root))
    ours = {f.path for f in folder.split_by_owner(tree.files)[0] if not f.path.startswith(nested)}
    ours = set(folder.deletable(ours))
    folder.remove(sorted(ours))  # First, while the metadata still tells whose they are.
    folder.remove(sorted(metadata), *(folder.metadata(name) for name in store.names(folder.metadata())))
    if isinstance(store, LocalStore):
        store.remove_empty_folders([folder.root], parent_of(folder.root))
    kept = [store.url(file.path) for file in tree.files if file.path not in ours]
    return Removal(folder.url, sorted(map(store.url, ours)), kept)
