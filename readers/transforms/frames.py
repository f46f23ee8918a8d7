"""Batches to pandas frames and back, with their dtypes and nulls."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unischema_io.codecs.columns import objects
from unischema_io.extras import require
from unischema_io.fields import UnischemaField
from unischema_io.readers.blocks import cells


def to_frame(columns: Mapping[str, Any]) -> Any:
    """Arrays become cells of an object column, and integers with nulls take pandas' nullable types."""
    pandas = require("pandas", "pandas")

    def series(column: Any) -> Any:
        if not isinstance(column, np.ndarray) or column.ndim > 1 or _is_odd_time(column.dtype):
            column = objects(cells(column), column.shape[0])
        elif isinstance(column, np.ma.MaskedArray) and column.dtype.kind in "biu":
            kind = pandas.arrays.BooleanArray if column.dtype == bool else pandas.arrays.IntegerArray
            return kind(column.data, np.ma.getmaskarray(column))
        if column.dtype == object:
            return pandas.Series(np.asarray(column), dtype=object, copy=False)
        return np.asarray(column)

    return pandas.DataFrame({name: series(column) for name, column in columns.items()})


def _is_odd_time(dtype: np.dtype) -> bool:
    """pandas would round or refuse these."""
    return dtype.kind in "Mm" and np.datetime_data(dtype)[0] in ("Y", "M", "ps", "fs", "as")


def from_series(series: Any, field: UnischemaField) -> Any:
    """pandas has NaN for a null, so NaN is one unless the field holds floats that cannot be null."""
    if not isinstance(series.dtype, np.dtype):
        return series
    values = series.to_numpy()
    if values.dtype.kind not in "fcO" or (field.dtype.kind in "fc" and not field.nullable):
        return values
    missing = series.isna().to_numpy()
    return np.ma.MaskedArray(values, missing) if missing.any() else values
