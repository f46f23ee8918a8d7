"""Columns from a pandas frame."""

from typing import Any

from unischema_io.arguments import first_repeat
from unischema_io.codecs.columns import of_series
from unischema_io.errors import SchemaError


def is_frame(data: Any) -> bool:
    return hasattr(data, "iloc") and hasattr(data, "columns")


def frame_columns(frame: Any) -> dict[str, Any]:
    """The frame's columns, after those of its index.

    An unnamed index of integers only counts rows, and is left out.
    """
    index, columns = frame.index, []
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        if name is None and (values.dtype.kind in "iu" or not len(values)):
            continue
        if name is not None and name in frame.columns and frame[name].array.equals(values.array):
            continue
        default = "index" if index.nlevels == 1 else f"level_{level}"
        columns.append((default if name is None else str(name), values))
    columns += [(str(name), values) for name, values in frame.items()]
    if (twice := first_repeat(name for name, _ in columns)) is not None:
        raise SchemaError(f"The frame has {twice!r} twice among its columns and index. Rename one of them.")
    return {name: of_series(values) for name, values in columns}
