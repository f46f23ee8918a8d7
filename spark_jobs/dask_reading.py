"""A dataset as a Dask Bag or DataFrame, decoded on the workers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.bag
import numpy as np
import pandas as pd

from unischema_io.codecs.columns import objects
from unischema_io.extras import require
from unischema_io.fields import UnischemaField
from unischema_io.readers.blocks import cells
from unischema_io.schema import Unischema
from unischema_io.spark_jobs.dask import keeping_objects, spread, worker_threads
from unischema_io.spark_jobs.scans import Scan, plan_scans


def dataset_as_bag(
    source: Any, schema_fields: Any = None, *, partitions: int | None = None, **options: Any
) -> dask.bag.Bag:
    """A Bag of the rows that `make_reader` yields. The arguments are those of `dataset_as_rdd`."""
    _, scans = plan_scans(
        source, {**options, "schema_fields": schema_fields}, partitions, sum(worker_threads())
    )
    return spread(scans, Scan.rows)


def dataset_as_dask_dataframe(
    source: Any, schema_fields: Any = None, *, partitions: int | None = None, **options: Any
) -> Any:
    """A DataFrame whose cells hold images and tensors as arrays.

    The arguments are those of `dataset_as_rdd`. A computation reads only the columns that it uses.
    """
    options = {**options, "schema_fields": schema_fields}
    schema, scans = plan_scans(source, options, partitions, sum(worker_threads()))
    with keeping_objects():
        return require("dask.dataframe", "dask").from_map(
            partial(_read_frame, schema),
            scans,
            meta=_frame(schema, []),
            label="read-dataset",
            enforce_metadata=False,
        )


def _read_frame(schema: Unischema, scan: Scan, columns: Sequence[str] | None = None) -> pd.DataFrame:
    names = list(schema.fields) if columns is None else list(columns)
    if scan.options.get("on_bad_rows") == "skip":  # Which rows there are depends on every column.
        return _frame(schema, list(scan.batches()))[names]
    needed = [schema.fields[name] for name in names or list(schema.fields)[:1]]
    chosen = needed if scan.options.get("decode", True) else [field.name for field in needed]
    return _frame(Unischema(schema.name, needed), list(scan.batches(schema_fields=chosen)))[names]


def _frame(schema: Unischema, batches: Sequence[Any]) -> pd.DataFrame:
    fields = schema.fields.items()
    return pd.DataFrame(
        {name: _series(field, [batch[name] for batch in batches]) for name, field in fields}, copy=False
    )


def _series(field: UnischemaField, parts: Sequence[Any]) -> pd.Series:
    """Its dtype follows from the field alone, as Dask needs it to be the same in every partition."""
    dtype = _column_dtype(field)
    if dtype.kind == "O":
        values = [cell for part in parts for cell in cells(part)]
        is_text = field.numpy_dtype is np.str_ and not field.shape
        return pd.Series(objects(values, len(values)), dtype="string[pyarrow]" if is_text else object)
    joined = np.ma.concatenate([np.empty(0, field.dtype), *parts])
    data = joined.data.astype(dtype, copy=False)
    if field.nullable and dtype.kind in "biu":
        nullable = pd.arrays.BooleanArray if dtype.kind == "b" else pd.arrays.IntegerArray
        return pd.Series(nullable(data, np.ma.getmaskarray(joined)))
    series = pd.Series(data, copy=False)  # NaN and NaT lie under the masks.
    return series.dt.tz_localize("UTC") if dtype.kind == "M" and _is_instant(field) else series


def _column_dtype(field: UnischemaField) -> np.dtype:
    """pandas has four time units. Coarser ones become seconds, where that is exact."""
    dtype: np.dtype = np.dtype(object) if field.shape else field.dtype
    if dtype.kind not in "Mm" or np.datetime_data(dtype)[0] in ("s", "ms", "us", "ns"):
        return dtype
    seconds = np.dtype(f"{dtype.kind}8[s]")
    return seconds if np.can_cast(dtype, seconds) else np.dtype(object)


def _is_instant(field: UnischemaField) -> bool:
    return getattr(Unischema("one", [field]).as_arrow_schema().types[0], "tz", None) is not None
