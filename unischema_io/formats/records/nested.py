"""Lists, structs and maps as several flat features, each with one row's share of one of Arrow's buffers.

The items of `x` are in the feature `x`, and those of its member `m` in `x#m`. At each depth `d` of lists,
`x#lengths<d>` has their lengths and `x#nulls<d>` the places of null entries. `x#present` marks a row that is
not null. A plain list of items needs only `x`, as other tools expect, and `x#nulls1` where it has null items.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs.columns import find_nulls, offsets_of, select, with_nulls
from unischema_io.codecs.foreign import plain_type
from unischema_io.codecs.nesting import unnest
from unischema_io.codecs.types import is_list
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.formats.records.carriers import Carrier, stored_type
from unischema_io.formats.records.slots import (
    RAGGED,
    Cells,
    Parsed,
    Place,
    is_item,
    items_in,
    items_out,
    present_in,
    slot_for,
)
from unischema_io.formats.unify import widened

_COUNT = pa.int32()


class _Node(NamedTuple):
    path: str
    depth: int
    kind: pa.DataType

    @property
    def nulls(self) -> str:
        return f"{self.path}#nulls{self.depth}"

    @property
    def lengths(self) -> str:
        return f"{self.path}#lengths{self.depth}"

    @property
    def storage(self) -> pa.DataType:
        """An extension as its storage, and a map as a list."""
        kind = getattr(self.kind, "storage_type", self.kind)
        return pa.list_(pa.struct([kind.key_field, kind.item_field])) if pa.types.is_map(kind) else kind

    @property
    def children(self) -> list["_Node"]:
        kind = self.storage
        if is_list(kind):
            return [_Node(self.path, self.depth + 1, kind.value_type)]
        return (
            [_Node(f"{self.path}#{part.name}", 0, part.type) for part in kind]
            if pa.types.is_struct(kind)
            else []
        )


class Nested(Carrier):
    def __init__(self, place: Place, field: UnischemaField) -> None:
        self._stored = plain_type(stored_type(field))
        self._root = _Node(place.key, 0, widened(self._stored))
        kind = self._root.kind
        self._is_flat = pa.types.is_large_list(kind) and is_item(kind.value_type)
        self._top = self._root.children[0] if self._is_flat else self._root
        self._marker = place.key if self._is_flat else f"{place.key}#present"
        features = list(_features(self._top, field.name))
        self.slots = [
            slot_for(Place(place.section, key), kind, RAGGED, field.nullable or key != self._marker)
            for key, kind in features
        ]
        if not self._is_flat:
            self.slots.append(slot_for(Place(place.section, self._marker), _COUNT, 1, True))
        self._keys = [slot.key.decode() for slot in self.slots]

    def take_apart(self, column: pa.Array) -> list[Cells]:
        column = column if column.type == self._stored else column.cast(self._stored)
        present = present_in(column)
        counts = np.ones(len(column), np.int64) if present is None else present.astype(np.int64)
        column = column if present is None else select(column, present)
        if self._is_flat:
            lengths, column = unnest(column)
            counts = _totals(lengths, counts)
        found = dict(_shred(self._top, column, counts))
        marker = found[self._marker] if self._is_flat else _cells(_counts(np.ones(len(counts))), counts)
        found[self._marker] = marker._replace(present=present)
        return [found[key] for key in self._keys]

    def put_together(self, parts: Sequence[Parsed], rows: int) -> pa.Array:
        found = dict(zip(self._keys, parts, strict=True))
        marker = found[self._marker]
        if not self._is_flat:
            present = np.frombuffer(marker.values, np.int32) != 0
            return _around_nulls(_assemble(self._top, found, present.astype(np.int64)), ~present)
        offsets = marker.row_offsets + found[self._top.nulls].row_offsets
        items = _assemble(self._top, found, np.diff(offsets))
        buffers = [marker.validity, pa.py_buffer(offsets)]
        return pa.Array.from_buffers(self._root.kind, rows, buffers, children=[items])


def _features(node: _Node, name: str) -> Iterator[tuple[str, pa.DataType]]:
    kind = node.storage
    yield node.nulls, _COUNT
    if is_list(kind):
        yield node.lengths, _COUNT
    elif is_item(kind):
        yield node.path, kind
    elif not (pa.types.is_struct(kind) or pa.types.is_null(kind)):
        raise SchemaError(
            f"Field {name!r} holds {kind}, which a record cannot. Write Parquet, or leave it out"
        )
    for child in node.children:
        yield from _features(child, name)


def _shred(node: _Node, entries: pa.Array, counts: np.ndarray) -> Iterator[tuple[str, Cells]]:
    """Each row has `counts` of these entries."""
    nulls = find_nulls(entries)
    places = np.empty(0, np.int64) if nulls is None else np.flatnonzero(nulls)
    offsets = offsets_of(counts)
    null_counts = np.diff(np.searchsorted(places, offsets))
    yield node.nulls, _cells(_counts(places - np.repeat(offsets[:-1], null_counts)), null_counts)
    entries = entries.storage if isinstance(entries, pa.ExtensionArray) else entries
    entries = entries.cast(node.storage) if pa.types.is_map(entries.type) else entries
    if nulls is not None:
        entries, counts = select(entries, ~nulls), counts - null_counts
    if is_list(entries.type):
        lengths, items = unnest(entries)
        yield node.lengths, _cells(_counts(lengths), counts)
        yield from _shred(node.children[0], items, _totals(lengths, counts))
    elif pa.types.is_struct(entries.type):
        for child, member in zip(node.children, entries.flatten(), strict=True):
            yield from _shred(child, member, counts)
    elif not pa.types.is_null(entries.type):
        yield node.path, _cells(entries, counts)


def _assemble(node: _Node, found: Mapping[str, Parsed], counts: np.ndarray) -> pa.Array:
    """The inverse of `_shred`."""
    null_counts = np.diff(found[node.nulls].row_offsets)
    present = _assemble_present(node, found, counts - null_counts)
    if pa.types.is_map(getattr(node.kind, "storage_type", node.kind)):
        kind = getattr(node.kind, "storage_type", node.kind)
        present = pa.MapArray.from_arrays(present.offsets, *present.values.flatten(), type=kind)
    if isinstance(node.kind, pa.BaseExtensionType):
        present = node.kind.wrap_array(present)
    if not null_counts.any():
        return present
    places = np.frombuffer(found[node.nulls].values, np.int32)
    _check(((places >= 0) & (places < np.repeat(counts, null_counts))).all(), node.nulls)
    nulls = np.zeros(counts.sum(), bool)
    nulls[places + np.repeat(offsets_of(counts)[:-1], null_counts)] = True
    _check(np.count_nonzero(nulls) == len(places), node.nulls)
    return _around_nulls(present, nulls)


def _assemble_present(node: _Node, found: Mapping[str, Parsed], counts: np.ndarray) -> pa.Array:
    kind, total = node.storage, int(counts.sum())
    _check((counts >= 0).all(), node.nulls)
    if pa.types.is_null(kind):
        _check(not total, node.nulls)
        return pa.nulls(0)
    if pa.types.is_struct(kind):
        members = [_assemble(child, found, counts) for child in node.children]
        return pa.Array.from_buffers(kind, total, [None], children=members)
    key = node.lengths if is_list(kind) else node.path
    _check(np.array_equal(np.diff(found[key].row_offsets), counts), key)
    if is_list(kind):
        lengths = np.frombuffer(found[key].values, np.int32)
        _check((lengths >= 0).all(), key)
        items = _assemble(node.children[0], found, _totals(lengths, counts))
        entries = pa.LargeListArray.from_arrays(arrays.wrap(offsets_of(lengths)), items)
    else:
        entries = items_in(found[key], kind, total)
    return entries if entries.type == kind else entries.cast(kind)


def _around_nulls(present: pa.Array, nulls: np.ndarray) -> pa.Array:
    if not len(present):
        return pa.nulls(len(nulls), present.type)
    return with_nulls(present, nulls) if nulls.any() else present


def _totals(lengths: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row, the sum of its `counts` lengths."""
    return np.diff(offsets_of(lengths)[offsets_of(counts)])


def _counts(values: np.ndarray) -> pa.Array:
    return arrays.wrap(values.astype(np.int32))


def _cells(items: pa.Array, counts: np.ndarray) -> Cells:
    return Cells(counts > 0, offsets_of(counts), *items_out(items))


def _check(is_sound: bool | np.bool_, key: str) -> None:
    if not is_sound:
        raise pa.ArrowInvalid(f"the feature {key!r} does not agree with the others of its field")
