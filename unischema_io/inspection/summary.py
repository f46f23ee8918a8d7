"""A dataset's layout and column statistics, as one report."""

import logging
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc

from unischema_io.errors import DatasetError
from unischema_io.formats.catalog import Catalog
from unischema_io.formats.opening import open_catalog
from unischema_io.indexes import get_row_group_indexes
from unischema_io.inspection.advice import advise
from unischema_io.inspection.columns import ColumnStatistics
from unischema_io.inspection.pictures import thumbnails_of
from unischema_io.inspection.sampling import MOST_BYTES, feed
from unischema_io.inspection.values import jsonable
from unischema_io.writing.progress import progress_bar

_MOST_ROWS, _MOST_CELLS = 1_000_000, 8_000_000
_MOST_LARGE_CELLS, _MOST_LARGE_BYTES = 50_000, 48 << 20
_LABEL_NAME = re.compile(r"(^|[\W_])(label|class|target|category)(s|es)?($|[\W_])|^y$", re.IGNORECASE)


def inspect_dataset(
    source: Any,
    *,
    columns: Any = None,
    label: str | None = None,
    full: bool = False,
    thumbnails: int = 0,
    progress: bool | None = None,
    **where: Any,
) -> dict[str, Any]:
    """Describe a source's layout and columns, and say what will hurt training. Memory stays bounded.

    Args:
        source: what the readers take.
        columns: names or regular expressions of the fields to look at. By default all.
        label: the field that holds the class. By default fields with a name such as `label` or `class`.
        full: whether to read every row of a large dataset, rather than a sample from all over it.
        thumbnails: how many small pictures of each image field to include.
        progress: whether to show a progress bar. By default there is one on a terminal.
        where: the readers' `format`, `format_options`, `storage_options`, `filesystem` and `version`.
    """
    catalog = open_catalog(source, **where)
    labels = list(catalog.schema.create_schema_view(label or []).fields)
    schema = catalog.schema
    if columns:
        schema = schema.create_schema_view([*schema.create_schema_view(columns).fields, *labels])
    total = int(catalog.rows.sum())
    gathered = [ColumnStatistics(field) for field in schema.fields.values()]
    small = [each for each in gathered if each.kind in ("number", "time", "text")]
    large = [each for each in gathered if each not in small]
    # Apart, so that the labels of all rows can be seen where their images are too many.
    passes = [
        (small, min(_MOST_ROWS, _MOST_CELLS // max(len(small), 1)), MOST_BYTES),
        (large, _MOST_LARGE_CELLS, _MOST_LARGE_BYTES),
    ]
    reports, coverages = {}, []
    for group, most_rows, most_bytes in (each for each in passes if each[0]):
        with progress_bar(progress, total if full else None, doing="Reading") as advance:
            coverages.append(feed(catalog, group, None if full else most_rows, most_bytes, advance))
        for each in group:
            reports[each.field.name] = _with_stored_figures(
                catalog, each.report(total, is_sample=coverages[-1].rows < total)
            )
    for name, column in reports.items():
        is_named = name in labels if labels else bool(_LABEL_NAME.search(name)) and _has_classes(column)
        column["is_label"] = is_named
    worst = max(coverages, key=lambda coverage: coverage.bad_rows, default=None)
    report = {
        **_layout(catalog),
        "columns": [reports[name] for name in schema.fields],
        "bad_rows": {"count": worst.bad_rows, "first": worst.first_fault}
        if worst and worst.bad_rows
        else None,
    }
    if thumbnails:
        captions = [name for name in schema.fields if reports[name]["is_label"]]
        report["thumbnails"] = thumbnails_of(catalog, schema, captions[:1], thumbnails)
    return report | {"advice": advise(report)}


def _has_classes(column: dict[str, Any]) -> bool:
    """Unlike a regression's target, classes are names or whole numbers."""
    values = [value for value, _ in column.get("values", ())]
    if column["dtype"].startswith("float"):
        return bool(values) and all(float(value).is_integer() for value in values)
    return column["kind"] in ("number", "text")


def _layout(catalog: Catalog) -> dict[str, Any]:
    [first, *others] = catalog.listings
    is_images = catalog.format == "images"
    rows_in_file = np.bincount(catalog.file_of, catalog.rows, len(catalog.files)).astype(np.int64).tolist()
    partitions: dict[tuple[Any, ...], Counter[str]] = {}
    for file, rows in zip(catalog.files, rows_in_file, strict=True):
        if file.partition:
            counts = partitions.setdefault(tuple(file.partition.items()), Counter())
            counts.update(rows=rows, files=1, bytes=file.size)
    is_one_file = len(catalog.files) == 1 and not (first.manifest or is_images)
    return {
        "url": catalog.store.url(catalog.files[0].path if is_one_file else first.root),
        "name": catalog.schema.name,
        "format": catalog.format,
        "version": first.manifest.version if first.manifest and not others else None,
        "rows": int(catalog.rows.sum()),
        "files": int(catalog.rows.sum()) if is_images else len(catalog.files),
        "bytes": sum(file.size for file in catalog.files),
        "row_groups": {
            "count": len(catalog.rows),
            "rows": _range_of(catalog.rows),
            "bytes": _range_of(catalog.bytes),
        },
        "partitions": [{"values": dict(values), **counts} for values, counts in partitions.items()],
        "indexes": _indexes(catalog) if catalog.format == "parquet" and not others else [],
    }


def _range_of(numbers: np.ndarray) -> dict[str, int]:
    ordered = np.sort(numbers).tolist() or [0]
    return {"min": ordered[0], "median": ordered[len(ordered) // 2], "max": ordered[-1]}


def _indexes(catalog: Catalog) -> list[dict[str, Any]]:
    try:
        indexes = get_row_group_indexes(catalog)
    except DatasetError as error:
        logging.getLogger("unischema_io").warning("Cannot read the row-group indexes: %s", error)
        return []
    return [
        {"name": name, "field": index.column_names[0], "values": jsonable(list(index.indexed_values))}
        for name, index in indexes.items()
    ]


def _with_stored_figures(catalog: Catalog, column: dict[str, Any]) -> dict[str, Any]:
    """Where every row group states its nulls and bounds, a sample's give way to those."""
    if "bytes" not in column["estimates"] or column["kind"] not in ("number", "time", "text"):
        return column
    stored = catalog.statistics(column["name"])
    exact: dict[str, Any] = {}
    if (stored.nulls >= 0).all():
        exact["nulls"] = int(stored.nulls.sum())
    is_bounded = not (stored.min.null_count or stored.max.null_count)
    if is_bounded and column["dtype"].startswith(("int", "uint", "float32", "float64")):
        bounds = {"min": pc.min(stored.min).as_py(), "max": pc.max(stored.max).as_py()}
        exact |= {
            name: v for name, v in bounds.items() if isinstance(v, int | float) and np.isfinite(float(v))
        }
    return column | exact | {"estimates": [name for name in column["estimates"] if name not in exact]}
