"""Runs a transform on a block, and checks what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from operator import is_, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs.columns import objects
from unischema_io.errors import CellError, SchemaError, TransformError
from unischema_io.fields import UnischemaField
from unischema_io.readers.blocks import Block, cells
from unischema_io.readers.processes import Offload
from unischema_io.readers.transforms.conforming import conform, edit_entry
from unischema_io.readers.transforms.frames import from_series, to_frame
from unischema_io.readers.transforms.plain import PlainResults
from unischema_io.readers.transforms.spec import TransformSpec, transform_schema
from unischema_io.readers.transforms.style import wants_frame
from unischema_io.schema import Unischema

_BATCH = "the batch that begins with "
_FORMAT_HINTS = {
    False: ' It was given a dict of arrays. For a frame, pass TransformSpec(..., batch_format="pandas").',
    True: ' It was given a pandas frame. For arrays, pass TransformSpec(..., batch_format="numpy").',
}


class Transform:
    """The engine's stage. The function itself runs wherever `offload` puts it."""

    def __init__(
        self, given: Unischema, spec: TransformSpec, describe_row: Callable[[int], str], offload: Offload
    ) -> None:
        if not isinstance(spec, TransformSpec):
            raise TypeError(
                f"transform_spec must be a TransformSpec, as in TransformSpec(func), not {spec!r}."
            )
        self.schema, self._describe_row = transform_schema(given, spec), describe_row
        if not self.schema.fields:
            raise SchemaError("transform_spec leaves no field.")
        if spec.func is None and (new := self.schema.fields.keys() - given.fields.keys()):
            raise SchemaError(
                f"edit_fields adds {sorted(new)}, but the TransformSpec has no func to make them."
            )
        caller = _Caller(given, self.schema, spec)
        self._run = caller.run if spec.func is None else offload(caller.run)
        self.calls = spec.func is not None or bool(spec.edit_fields)  # Otherwise it only drops fields.

    def __call__(self, block: Block, by_row: bool, for_rows: bool, keeps_rows: bool) -> list[Block]:
        """Blocks with the same steps. `by_row` is what the function takes, and `for_rows` what is yielded."""
        if not self.calls:
            return [replace(block, columns={name: block.columns[name] for name in self.schema.fields})]
        try:
            blocks = self._run(block, by_row, for_rows)
        except _Failure as failure:
            row_id, place, problem = failure.args
            message = f"The transform failed on {place}{self._describe_row(row_id)}: {problem}"
            raise TransformError(message) from failure.__cause__
        if keeps_rows and [size for part in blocks for size in part.sizes] != list(block.sizes):
            raise TransformError(
                "The transform changed the number of rows. With an NGram it runs on each offset of a batch, "
                "so it must keep the rows and their order. Leave rows out with a predicate."
            )
        return blocks


class _Failure(Exception):
    """A row's id, the words that go before its place, and what went wrong. Workers know no file names."""


class _Caller:
    def __init__(self, given: Unischema, result: Unischema, spec: TransformSpec) -> None:
        self._func: Callable[[Any], Any] = spec.func or dict
        self._fields = result.fields
        self._unedited = {name for name, field in result.fields.items() if field == given.fields.get(name)}
        self._spec, self._edited = spec, {entry[0] for entry in spec.edit_fields}
        self._declared = None if spec.selected_fields is not None else {*result.fields, *spec.removed_fields}
        is_auto = spec.batch_format == "auto"
        self._takes_frame = wants_frame(self._func) if is_auto else spec.batch_format == "pandas"
        self._hint = _FORMAT_HINTS[self._takes_frame] if is_auto else ""
        self._good_names: set[str] | None = None  # Of the last result that was checked.

    def run(self, block: Block, by_row: bool, for_rows: bool) -> list[Block]:
        block = replace(block, columns={name: _writable(column) for name, column in block.columns.items()})
        return [self._rows(block, for_rows)] if by_row else self._batches(block)

    def _rows(self, block: Block, for_rows: bool) -> Block:
        given = {name: cells(column) for name, column in block.columns.items()}
        results, wanted = list[Any](), list(self._fields)
        pick = itemgetter(*wanted) if len(wanted) > 1 else lambda row: (row[wanted[0]],)
        for row_id, values in zip(block.row_ids.tolist(), zip(*given.values(), strict=True), strict=True):
            row = self._call(dict(zip(given, values)), row_id, "", "")  # noqa: B905 - A keyword is slow.
            result = pick(self._named_values(row, row_id, ""))
            if _has_array(frozenset(map(type, result))):
                result = _with_copies(wanted, result, dict(zip(given, values, strict=True)))
            results += result  # Tuples that lived on would keep the collector busy.
        found = {name: results[place :: len(wanted)] for place, name in enumerate(wanted)}
        columns = {}
        for name, field in self._fields.items():
            if self._needs_no_check(name, block.columns) and all(map(is_, found[name], given[name])):
                columns[name] = block.columns[name]
                continue
            try:
                columns[name] = self._conform(field, found[name], for_rows)
            except CellError as error:
                problem = _misfit(field, error, found[name][error.index : error.index + 1])
                raise _Failure(int(block.row_ids[error.index]), "", problem) from None
        return replace(block, columns=columns)

    def _batches(self, block: Block) -> list[Block]:
        plain, found = PlainResults(block, self._fields), None
        for first, given in () if self._takes_frame else plain.batches():
            found = self._result(dict(given), first)
            if not plain.keep(given, found):
                break
            found = None
        blocks = plain.blocks()
        if plain.steps < len(block.sizes):
            steps = islice(block.steps(), plain.steps, None)
            if found is not None:
                blocks.append(self._conformed(replace(next(steps), columns=given), found))
            blocks += map(self._batch, steps)
        return blocks

    def _batch(self, step: Block) -> Block:
        if not step.sizes[0]:
            return replace(step, columns={name: conform(field, []) for name, field in self._fields.items()})
        argument = to_frame(step.columns) if self._takes_frame else dict(step.columns)
        return self._conformed(step, self._result(argument, int(step.row_ids[0])))

    def _result(self, batch: Any, first: int) -> Mapping[str, Any]:
        return self._named_values(self._call(batch, first, _BATCH, self._hint), first, _BATCH)

    def _conformed(self, step: Block, found: Mapping[str, Any]) -> Block:
        given, first, place, columns = step.columns, int(step.row_ids[0]), _BATCH, {}
        counts = {name: _count(found[name]) for name in self._fields}
        count = next(iter(counts.values()))
        if count is None or set(counts.values()) != {count}:
            problem = f"each field must be a column of the same length, but the lengths are {counts}."
            raise _Failure(first, place, problem + self._hint)
        row_ids = step.row_ids if count == step.sizes[0] else np.full(count, -1)
        for name, field in self._fields.items():
            values = from_series(found[name], field) if hasattr(found[name], "iloc") else found[name]
            is_given = values is given.get(name)
            try:
                column = (
                    values if is_given and self._needs_no_check(name, given) else self._conform(field, values)
                )
            except CellError as error:
                problem = _misfit(field, error, values)
                if count == step.sizes[0]:
                    place = f"row {error.index} of a batch, which was given as "
                    raise _Failure(int(row_ids[error.index]), place, problem) from None
                raise _Failure(first, f"row {error.index} of its result for {place}", problem) from None
            columns[name] = column if is_given else _copied(column, field)
        return replace(step, columns=columns, sizes=[count], row_ids=row_ids)

    def _conform(self, field: UnischemaField, values: Any, for_rows: bool = False) -> Any:
        column = None if field.name in self._edited else self._spec.unchecked(field, values)
        return conform(field, values, for_rows) if column is None else column

    def _call(self, argument: Any, row_id: int, place: str, hint: str) -> Any:
        try:
            return self._func(argument)
        except Exception as error:  # StopIteration too, which would otherwise end the epoch.
            hint = hint if isinstance(error, AttributeError | TypeError | KeyError) else ""
            raise _Failure(
                row_id, place, f"{type(error).__name__}: {error}{'.' * bool(hint)}{hint}"
            ) from error

    def _named_values(self, result: Any, row_id: int, place: str) -> Mapping[str, Any]:
        """What the function returned, by name. `place` is empty for a row."""
        if type(result) is dict and result.keys() == self._good_names:
            return result
        if place and isinstance(result, pa.Table | pa.RecordBatch):
            result = dict(zip(result.schema.names, result.columns, strict=True))
        elif place and hasattr(result, "iloc") and hasattr(result, "columns"):
            result = dict(result.items())
        if not isinstance(result, Mapping):
            wanted = "a dict, a pandas frame or an Arrow table" if place else "a dict"
            raise _Failure(row_id, place, f"it must return {wanted}, but returned {type(result).__name__}.")
        for name in self._fields:
            if name not in result:
                problem = f"its result lacks the field {name!r}. Return it, or list it in removed_fields."
                raise _Failure(row_id, place, problem)
        for name in result if self._declared is not None else ():
            if name not in (self._declared or ()):
                entry = edit_entry(name, result[name], is_column=bool(place))
                raise _Failure(
                    row_id, place, f"it returned the new field {name!r}. Add {entry} to edit_fields."
                )
        self._good_names = set(result)
        return result

    def _needs_no_check(self, name: str, given: Mapping[str, Any]) -> bool:
        """Whatever the function wrote into such a column still has the field's dtype and shape."""
        column = given.get(name)
        return name in self._unedited and isinstance(column, np.ndarray) and column.dtype != object


@lru_cache(256)
def _has_array(kinds: frozenset[type]) -> bool:
    return any(issubclass(kind, np.ndarray) for kind in kinds)


def _with_copies(names: list[str], values: tuple[Any, ...], given: dict[str, Any]) -> tuple[Any, ...]:
    """The function may use an array of its own again, for the next row."""
    return tuple(
        value.copy() if isinstance(value, np.ndarray) and value is not given.get(name) else value
        for name, value in zip(names, values, strict=True)
    )


def _misfit(field: UnischemaField, error: CellError, values: Any) -> str:
    entry = edit_entry(field.name, values, is_column=True, nullable=field.nullable)
    return f"field {field.name!r}: {error.reason}. If that is meant, put {entry} in edit_fields."


def _count(column: Any) -> int | None:
    if isinstance(column, str | bytes | Mapping) or not hasattr(column, "__len__"):
        return None
    return next(iter(column.shape), None) if hasattr(column, "shape") else len(column)


def _writable(column: Any) -> Any:
    """Rows are gathered into new memory before they are decoded, so only the flag may be in the way."""
    if not isinstance(column, np.ndarray):
        return column
    column = column if column.flags.writeable else column.copy()
    if column.dtype == object and column.ndim == 1:
        data = np.asarray(column)
        for index, cell in enumerate(data.tolist()):
            if isinstance(cell, np.ndarray) and not cell.flags.writeable:
                data[index] = cell.copy()
    return column


def _copied(column: Any, field: UnischemaField) -> Any:
    """The function may keep what it returned, and frameworks want it writable, aligned and in C order."""
    if None in field.shape and type(column) is np.ndarray:
        return objects((cell.copy() for cell in column), len(column))
    if type(column) is not np.ndarray or column.dtype == object:
        return column.copy()
    out = arrays.allocate(column.shape, column.dtype)
    out[...] = column
    return out
