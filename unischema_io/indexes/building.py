"""Builds indexes, and presents stored ones in a catalog's numbering."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.codecs import codec_for
from unischema_io.codecs.columns import find_nulls, select
from unischema_io.cores import Threads, usable_cores
from unischema_io.errors import CellError, DatasetError, DecodeError, SchemaError
from unischema_io.formats.catalog import Catalog
from unischema_io.formats.opening import open_catalog
from unischema_io.indexes.indexers import (
    FieldNotNullIndexer,
    RowGroupIndexerBase,
    SingleFieldIndexer,
    ValueIndex,
)
from unischema_io.indexes.keys import key_of
from unischema_io.indexes.selectors import RowGroupSelectorBase
from unischema_io.indexes.stored import REBUILD, IndexedFile, StoredIndexes
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.listing import Listing
from unischema_io.storage.manifest import tail_checksum
from unischema_io.storage.paths import relative
from unischema_io.storage.store import Location, WritableStore

_BATCH_BYTES = 2**24
_BY_COLUMN = (SingleFieldIndexer, FieldNotNullIndexer)


def build_rowgroup_index(
    url: Location,
    indexers: Iterable[RowGroupIndexerBase],
    *,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> dict[str, ValueIndex]:
    """Replace a dataset's row-group indexes with those of `indexers`, and return them by name.

    Only the indexed fields are read. Files that are added later are indexed by each reader as it opens.
    """
    catalog = open_catalog(url, storage_options=storage_options, filesystem=filesystem)
    store, indexers = catalog.store, list(indexers)
    if not isinstance(store, WritableStore) or [each.root for each in catalog.listings] != [
        store.resolve(str(url))
    ]:
        raise DatasetError("Indexes belong to one whole dataset. Give the URL of its folder.")
    names = [indexer.index_name for indexer in indexers]
    if len(set(names)) < len(names):
        raise ValueError(f"Each index needs a name of its own, but they are {names}.")
    indexes = {indexer.index_name: _built(catalog, indexer) for indexer in indexers}
    [listing] = catalog.listings
    files = [file for file, _ in _files(catalog)[0]]
    if listing.manifest is None:  # A manifest knows an adopted file by its tail.
        tails = store.map(partial(tail_checksum, store), listing.files)
        files = [
            f._replace(checksums=[*(f.checksums or ()), tail]) for f, tail in zip(files, tails, strict=True)
        ]
    StoredIndexes(files, indexes).save(DatasetFolder(store, listing.root))
    return indexes


def get_row_group_indexes(source: Any, **where: Any) -> dict[str, ValueIndex]:
    """A dataset's indexes by name, with any new files taken in. `where` is as for the readers."""
    return _current(source if isinstance(source, Catalog) else open_catalog(source, **where), None)


def selected_pieces(catalog: Catalog, selector: RowGroupSelectorBase) -> np.ndarray:
    """For each piece, whether the selector chooses it."""
    if not hasattr(selector, "select_row_groups"):
        raise TypeError(
            f"rowgroup_selector must be a selector, such as SingleIndexSelector, not {selector!r}."
        )
    numbers = list(selector.select_row_groups(_current(catalog, selector.get_index_names())))
    if stray := [number for number in numbers if not 0 <= number < len(catalog.rows)]:
        raise ValueError(f"The selector chose row group {stray[0]}, but there are {len(catalog.rows)}.")
    return np.isin(np.arange(len(catalog.rows)), numbers)


def _current(catalog: Catalog, names: Sequence[str] | None) -> dict[str, ValueIndex]:
    present: dict[str, list[tuple[IndexedFile, int]]] = {}
    for listing, files in zip(catalog.listings, _files(catalog), strict=True):
        present.setdefault(listing.root, []).extend(files)
    store, parts = catalog.store, []
    for root, files in present.items():
        if isinstance(store, WritableStore):
            stored = StoredIndexes.load(DatasetFolder(store, root))
            parts.append((stored.indexes, _renumbering(stored.files, files)))
    known = {name: index for indexes, _ in parts for name, index in indexes.items()}
    current = {}
    for name in dict.fromkeys(known if names is None else names):
        if name not in known:
            raise SchemaError(
                f"The dataset has no row-group index named {name!r}. Its indexes are {list(known)}. "
                "Make one with unischema_io.build_rowgroup_index."
            )
        index = current[name] = type(known[name])(name, known[name].column_names[0])
        lacking = set(np.flatnonzero(catalog.rows).tolist())
        for indexes, numbers in parts:
            own = indexes.get(name)
            if own is not None and (type(own), own.column_names) == (type(index), index.column_names):
                for key, groups in own.groups.items():
                    index.add([key], [new for old in groups for new in numbers.get(old, ())])
                lacking.difference_update(*numbers.values())
        if lacking and type(index) not in _BY_COLUMN:
            raise DatasetError(
                f"The index {name!r} comes from an indexer of your own, and does not cover "
                f"{catalog.describe_piece(min(lacking))}. {REBUILD}"
            )
        _take_in(catalog, index, sorted(lacking))
    return current


def _files(catalog: Catalog) -> list[list[tuple[IndexedFile, int]]]:
    """For each listing, its files, each with the number of its first piece."""
    counts = np.bincount(catalog.file_of, minlength=len(catalog.files))
    facts = zip(counts.tolist(), (np.cumsum(counts) - counts).tolist(), catalog.digests, strict=True)

    def described(listing: Listing) -> Iterator[tuple[IndexedFile, int]]:
        manifest = listing.manifest
        for file, (count, first, digest) in zip(listing.files, facts, strict=False):
            adopted = manifest and manifest.entries[manifest.position[file.path]].adopted
            checksums = [adopted[1] if adopted else digest]
            yield IndexedFile(relative(file.path, listing.root), count, file.size, checksums), first

    return [list(described(listing)) for listing in catalog.listings]


def _renumbering(indexed: list[IndexedFile], present: list[tuple[IndexedFile, int]]) -> dict[int, list[int]]:
    """The pieces that each row group of an index has become. A file may be named twice, or not at all."""
    starts = np.cumsum([0, *(file.row_groups for file in indexed)]).tolist()
    by_path = {file.path: (file, start) for file, start in zip(indexed, starts, strict=False)}
    numbers: dict[int, list[int]] = {}
    for file, first in present:
        old, start = by_path.get(file.path, (None, 0))
        if old is None or old.row_groups != file.row_groups:
            continue
        if old.checksums is None or (old.size == file.size and {*old.checksums} & {*(file.checksums or ())}):
            for group in range(file.row_groups):
                numbers.setdefault(start + group, []).append(first + group)
    return numbers


def _built(catalog: Catalog, indexer: RowGroupIndexerBase) -> ValueIndex:
    pieces, fields = np.flatnonzero(catalog.rows).tolist(), indexer.column_names
    if unknown := [name for name in fields if name not in catalog.schema.fields]:
        raise SchemaError(f"Cannot index {unknown[0]!r}: the fields are {list(catalog.schema.fields)}.")
    for kind in _BY_COLUMN:
        if type(indexer) is kind:
            return _take_in(catalog, kind(indexer.index_name, fields[0]), pieces)
    indexer = copy.deepcopy(indexer)
    for piece in pieces:
        columns = [_cells(catalog, piece, name) for name in fields]
        indexer.build_index(
            [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)], piece
        )
    index = ValueIndex(indexer.index_name, fields[0])
    for value in indexer.indexed_values:
        index.add([key_of(value)], list(map(int, indexer.get_row_group_indexes(value))))
    return index


def _take_in(catalog: Catalog, index: ValueIndex, pieces: list[int]) -> ValueIndex:
    [name] = index.column_names
    if pieces and name not in catalog.schema.fields:
        raise SchemaError(f"The index {index.index_name!r} is of {name!r}, which is gone. {REBUILD}")

    def keys(piece: int) -> list[Any]:
        parts = _present(catalog, piece, name, decode=not isinstance(index, FieldNotNullIndexer))
        return [key for _, cells in parts for key in index.keys_in(cells)]

    with Threads(max(usable_cores(), min(catalog.reader.files_at_once, 8))) as pool:
        for piece, found in zip(pieces, pool.map(keys, pieces), strict=True):
            index.add(found, [piece])
    return index


def _cells(catalog: Catalog, piece: int, name: str) -> Iterator[Any]:
    for is_present, cells in _present(catalog, piece, name, decode=True):
        remaining = iter(cells)
        yield from (next(remaining) if flag else None for flag in is_present)


def _present(catalog: Catalog, piece: int, name: str, decode: bool) -> Iterator[tuple[np.ndarray, Any]]:
    """Batch by batch, which rows of the piece have a value in this field, and those values."""
    field, rows = catalog.schema.fields[name], int(catalog.rows[piece])
    columns = pa.schema([pa.field(name, codec_for(field).storage_type(field))])
    for batch in catalog.read(
        piece, columns, max(1, rows * _BATCH_BYTES // max(int(catalog.bytes[piece]), 1))
    ):
        nulls = find_nulls(batch[0])
        is_present = np.ones(len(batch), bool) if nulls is None else ~nulls
        cells = batch[0] if nulls is None else select(batch[0], is_present)
        try:
            yield is_present, codec_for(field).decode_column(field, cells) if decode else cells
        except CellError as error:
            raise DecodeError(f"{catalog.describe_piece(piece)}, field {name!r}: {error.reason}") from error
