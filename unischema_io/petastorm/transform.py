"""Petastorm's transforms."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from unischema_io.codecs.columns import objects
from unischema_io.fields import UnischemaField, shape_fits
from unischema_io.readers import transforms
from unischema_io.readers.transforms import edit_field, transform_schema
from unischema_io.readers.transforms.conforming import edit_entry

__all__ = ["TransformSpec", "edit_field", "transform_schema"]


class TransformSpec(transforms.TransformSpec):
    """`func` gets a dict for each row of `make_reader`, and a pandas frame for each batch.

    Numbers may change their dtype or shape without an entry in `edit_fields`, with a warning. Many programs
    turn an image into a tensor that way.
    """

    def __init__(
        self,
        func: Callable[[Any], Any] | None = None,
        edit_fields: Iterable[Sequence[Any]] | None = None,
        removed_fields: Iterable[str] | None = None,
        selected_fields: Iterable[str] | None = None,
    ) -> None:
        super().__init__(func, edit_fields, removed_fields, selected_fields, batch_format="pandas")

    def unchecked(self, field: UnischemaField, values: Any) -> np.ndarray | None:
        if field.dtype.kind not in "biufc" or not isinstance(values, list | np.ndarray):
            return None
        is_column = isinstance(values, np.ndarray) and values.dtype != object
        cells = [cell for cell in (np.asarray(values)[:1] if is_column else values) if cell is not None]
        if not all(map(_holds_numbers, cells)) or all(_fits(cell, field) for cell in cells):
            return None
        entry = edit_entry(field.name, cells[0], is_column=False, nullable=field.nullable)
        warnings.warn(f"The transform changes {field.name!r}. Say so in edit_fields: {entry}.", stacklevel=1)
        return np.asanyarray(values).copy() if is_column else objects(map(_own, values), len(values))


def _holds_numbers(cell: Any) -> bool:
    if isinstance(cell, np.ndarray | np.generic):
        return cell.dtype.kind in "biufc"
    return type(cell) is float or hasattr(cell, "__dlpack__")


def _fits(cell: Any, field: UnischemaField) -> bool:
    if type(cell) is float:
        return field.dtype.kind in "fc" and not field.shape
    is_numpy = isinstance(cell, np.ndarray | np.generic)
    return is_numpy and cell.dtype == field.dtype and shape_fits(cell.shape, field.shape)


def _own(cell: Any) -> Any:
    return np.float64(cell) if type(cell) is float else cell
