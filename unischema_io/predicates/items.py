"""Looks for values among the items of a whole column of arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs import ListCodec, TensorCodec
from unischema_io.codecs.columns import binary_parts, offsets_of
from unischema_io.codecs.faults import refuse
from unischema_io.codecs.tensor import has_header
from unischema_io.codecs.types import is_list
from unischema_io.predicates.decoded import OpaqueTest
from unischema_io.predicates.keysets import KeySet
from unischema_io.predicates.operands import Operand, is_valid
from unischema_io.predicates.scales import Scale


def item_type_of(operand: Operand) -> pa.DataType | None:
    """The type of the items, if `SharesItem` can reach them without making an array for each row."""
    field = operand.field
    if isinstance(operand.codec, TensorCodec) and not has_header(field) and field.dtype.kind in "biuf":
        return pa.from_numpy_dtype(field.dtype)
    if not isinstance(operand.codec, ListCodec) or field.dtype.kind in "Mmc":
        return None
    item_type = operand.type
    while is_list(item_type):
        item_type = item_type.value_type
    return item_type


class SharesItem(OpaqueTest):
    """True if some item of the cell is among the values. False for a null."""

    def __init__(self, operand: Operand, scale: Scale, values: Sequence[Any]) -> None:
        self.operand, self.fields = operand, (operand.name,)
        self.scale, self.keys = scale, KeySet(scale, values)

    def evaluate(self, outcome: bool, batch: pa.RecordBatch) -> np.ndarray:
        column = self.operand.column(batch)
        if is_list(column.type):
            return self._holds_member(column) == outcome
        data, offsets = binary_parts(column)
        dtype = self.operand.field.dtype
        refuse(
            np.diff(offsets) % dtype.itemsize != 0, lambda _: f"field {self.fields[0]!r} has a cut-off item"
        )
        hits = self.keys.contains(self.scale.keys(arrays.wrap(data.view(dtype))))
        return (_any_in_runs(hits, offsets // dtype.itemsize) & is_valid(column)) == outcome

    def identity(self) -> object:
        return "shares", self.fields, self.keys.members

    def _holds_member(self, column: pa.Array) -> np.ndarray:
        if not is_list(column.type):
            return self.keys.contains(self.scale.keys(column)) & is_valid(column)
        lengths = column.value_lengths()
        offsets = offsets_of(arrays.view(lengths, str(lengths.type)) * is_valid(column))
        return _any_in_runs(self._holds_member(column.flatten()), offsets)


def _any_in_runs(hits: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    found = np.zeros(len(offsets) - 1, bool)
    found[np.searchsorted(offsets, np.flatnonzero(hits), "right") - 1] = True
    return found
