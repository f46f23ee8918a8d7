"""Rows and batches in the types that Petastorm gives them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from unischema_io.codecs.columns import objects
from unischema_io.readers.blocks import Block, as_batches, as_rows

_NANOSECOND_YEARS = np.datetime64("1678-01-01"), np.datetime64("2262-01-01")


def petastorm_rows(texts: Mapping[str, type], block: Block) -> list[Any]:
    """`texts` has `np.str_` or `np.bytes_` for each such field. Its cells come as NumPy's own strings."""
    changed = {
        name: objects((_numpy_text(cell, texts[name]) for cell in np.asarray(column)), len(column))
        for name, column in block.columns.items()
        if name in texts and (column.ndim == 1 or not np.ma.is_masked(column))
    }
    return as_rows(replace(block, columns=block.columns | changed))


def petastorm_batches(block: Block) -> list[Any]:
    """Each batch is judged alone, so that it looks the same whichever others were decoded with it."""
    return [
        as_batches(replace(step, columns={name: _column(each) for name, each in step.columns.items()}))[0]
        for step in block.steps()
    ]


def stacked(column: Any) -> Any:
    """One array, if the cells of an object column are NumPy values of one dtype and shape."""
    if not isinstance(column, np.ndarray) or column.dtype != object or column.ndim != 1 or not len(column):
        return column
    cells = np.asarray(column).tolist()
    first = cells[0]
    if not isinstance(first, np.ndarray | np.number | np.bool_) or len(set(map(type, cells))) > 1:
        return column
    if len({(cell.dtype, cell.shape) for cell in cells}) > 1:
        return column
    return np.ma.stack(cells) if isinstance(first, np.ma.MaskedArray) else np.array(cells, first.dtype)


def _column(column: Any) -> Any:
    if not isinstance(column, np.ndarray):
        return column
    if column.dtype == object or not np.ma.is_masked(column):
        column = stacked(np.asarray(column))  # Under an object's mask is None.
    if column.dtype == object:
        return _numpy_text(column, np.str_)
    if column.dtype == "M8[D]":
        return np.ma.filled(column, np.datetime64("NaT")).astype(object)
    if column.dtype.kind == "M" and not np.ma.any(
        (column < _NANOSECOND_YEARS[0]) | (column >= _NANOSECOND_YEARS[1])
    ):
        return column.astype("M8[ns]")
    return column


def _numpy_text(cell: Any, kind: type) -> Any:
    """Whatever a NumPy string would change, such as a null or a NUL at the end, is left as it is."""
    plain, nul = (str, "\0") if kind is np.str_ else (bytes, b"\0")
    if type(cell) is plain:
        return kind(cell) if cell[-1:] != nul else cell
    if type(cell) is not np.ndarray or cell.dtype != object:
        return cell
    return cell.astype(kind) if all(isinstance(s, plain) and s[-1:] != nul for s in cell.flat) else cell
