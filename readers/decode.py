"""Stored cells to arrays: codecs, augmentation, and what to do with a bad row."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs import DataframeColumnCodec, ScalarCodec, codec_for
from unischema_io.codecs.base import Share
from unischema_io.codecs.columns import objects
from unischema_io.codecs.registry import UnknownCodec
from unischema_io.errors import CellError, SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.inference import schema_of_stored
from unischema_io.readers.blocks import Block, Deferred, cells, rows_with_holes
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.images import ImagePipeline
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.planning import order
from unischema_io.readers.processes import Offload
from unischema_io.readers.skipping import Skipper
from unischema_io.schema import Unischema

# Decodes one column, given a function for its rows' random keys.
_DecodeColumn = Callable[[pa.Array, Callable[[], np.ndarray], Share], Any]


class Decoder:
    def __init__(
        self,
        stored: Unischema,
        options: ReaderOptions,
        describe_row: Callable[[int], str],
        diagnostics: Diagnostics,
        offload: Offload,
    ) -> None:
        if not options.decode:
            stored = schema_of_stored(stored.as_arrow_schema(), stored.name)
        augment = options.augment or {}
        self.images = {
            name: ImagePipeline(field_named(stored, name, "augment"), augment[name]) for name in augment
        }
        self._columns: dict[str, _DecodeColumn] = {}
        # For `cache_decoded`: each field's `CachedPixels.run`.
        self.cached: dict[str, Callable[..., Any]] = {}
        fields = []
        for name, field in stored.fields.items():
            if isinstance(field.codec, UnknownCodec):
                field.codec.decode_column(field, pa.nulls(0))  # It raises, before anything is read.
            pipeline = self.images.get(name)
            self._columns[name] = (
                partial(_augment, pipeline) if pipeline else partial(_decode, codec_for(field), field)
            )
            if isinstance(field.codec, DataframeColumnCodec) and not pipeline:
                in_python = offload(partial(field.codec.decode_column, field))
                self._columns[name] = partial(_decode_alone, in_python)
            fields.append(pipeline.field if pipeline else field)
        self._numbers = {
            name: field.dtype for name, field in stored.fields.items() if _is_stored_as_is(field)
        }
        self._row_id = "row_id" if options.with_row_id is True else options.with_row_id
        if self._row_id in stored.fields:
            raise SchemaError(
                f'A field is already named {self._row_id!r}. Choose a name: with_row_id="position".'
            )
        if self._row_id:
            fields.append(UnischemaField(self._row_id, np.int64, ()))
        self.schema = Unischema(stored.name, fields) if self.images or self._row_id else stored
        self._skipper = Skipper(options.on_bad_rows == "skip", diagnostics)
        self._describe_row = describe_row

    def decode(
        self,
        batch: pa.RecordBatch,
        sizes: Sequence[int],
        seed: int,
        epoch: int,
        share: Share,
        for_rows: bool,
        defers_colour: bool = False,
    ) -> Block:
        *stored, ids = batch.columns
        row_ids = arrays.view(ids, np.int64)

        def decode_only(kept: np.ndarray) -> Block:
            shortened = np.bincount(np.repeat(np.arange(len(sizes)), sizes)[kept], minlength=len(sizes))
            rest = batch.take(arrays.wrap(kept))
            return self.decode(rest, shortened.tolist(), seed, epoch, share, for_rows, defers_colour)

        if row_ids.min(initial=0) < 0:  # The format could not read these rows.
            for row_id in row_ids[row_ids < 0].tolist():
                self._skipper.skip_or_raise(self._describe_row(row_id))
            return decode_only(np.flatnonzero(row_ids >= 0))
        columns: dict[Any, Any] = {}
        for (name, decode), column in zip(self._columns.items(), stored, strict=True):
            if name in self._numbers and not column.null_count:  # Wide tables have thousands of these.
                columns[name] = arrays.view(column, self._numbers[name])
                continue
            deferred = self._deferred(name) if defers_colour and not column.null_count else None
            if name in self.cached:
                decode = partial(_from_cache, self.cached[name], row_ids, bool(deferred))
            elif deferred:
                decode = partial(_augment_in_part, self.images[name])
            run = partial(_run, decode, column, row_ids, (seed, epoch, name), share)
            try:
                columns[name] = run(0)
            except CellError as error:
                return decode_only(self._good_rows(run, error, name, row_ids))
            if deferred:
                columns[name], matrices = columns[name]
                columns[deferred] = (
                    np.empty((len(column), 0, 0), np.float32) if matrices is None else matrices
                )
            has_nulls = column.null_count or isinstance(columns[name], np.ma.MaskedArray)
            if for_rows and has_nulls and name not in self._numbers:
                # A mask cannot tell a null cell from one with no items, or with only null ones.
                columns[name] = _with_none(columns[name], arrays.is_true(column.is_null()))
        if self._row_id:
            columns[self._row_id] = row_ids
        return Block(columns, sizes, row_ids, epoch)

    def _deferred(self, name: str) -> Deferred | None:
        """What a device could do for this field: nothing, unless its images have one size."""
        images = self.images.get(name)
        if images is None or None in images.field.shape or not images.steps:
            return None
        return Deferred(name, images.dtype, images.channels_first, images.mixes_channels)

    def _good_rows(
        self, run: Callable[[int], Any], error: CellError, name: str, row_ids: np.ndarray
    ) -> np.ndarray:
        """Raise, or find every bad cell of the column by decoding what follows the last one found."""
        good, first = np.ones(len(row_ids), bool), 0
        while True:
            row = first + error.index
            message = f"{self._describe_row(int(row_ids[row]))}, field {name!r}: {error.reason}"
            self._skipper.skip_or_raise(message, "decode", error)
            good[row], first = False, row + 1
            try:
                run(first)
                return np.flatnonzero(good)
            except CellError as later:
                error = later


def field_named(schema: Unischema, name: str, option: str) -> UnischemaField:
    if name not in schema.fields:
        raise SchemaError(f"{option} names {name!r}, but the fields that are read are {list(schema.fields)}.")
    return schema.fields[name]


def _is_stored_as_is(field: UnischemaField) -> bool:
    codec = codec_for(field)
    return type(codec) is ScalarCodec and codec.keeps_numbers(field)


def _run(
    decode: _DecodeColumn,
    column: pa.Array,
    row_ids: np.ndarray,
    draws: tuple[int | str, ...],
    share: Share,
    first: int,
) -> Any:
    def keys() -> np.ndarray:
        return order.hash_each(order.derive_key("augment", *draws), row_ids[first:])

    return decode(column.slice(first) if first else column, keys, share)


def _decode(codec: Any, field: UnischemaField, column: pa.Array, keys: object, share: Share) -> Any:
    return codec.decode_column(field, column, share)


def _decode_alone(decode: Callable[[pa.Array], Any], column: pa.Array, keys: object, share: Share) -> Any:
    return decode(column)


def _augment(pipeline: ImagePipeline, column: pa.Array, keys: Callable[[], np.ndarray], share: Share) -> Any:
    return pipeline.run(column, keys(), share)


def _augment_in_part(
    pipeline: ImagePipeline, column: pa.Array, keys: Callable[[], np.ndarray], share: Share
) -> tuple[np.ndarray, np.ndarray | None]:
    return pipeline.run_deferred(column, keys(), share)


def _from_cache(
    run: Callable[..., Any],
    row_ids: np.ndarray,
    defers: bool,
    column: pa.Array,
    keys: Callable[[], np.ndarray],
    share: Share,
) -> Any:
    # After a bad cell, the column is only what follows it.
    return run(column, row_ids[len(row_ids) - len(column) :], keys(), share, defers)


def _with_none(decoded: Any, nulls: np.ndarray) -> np.ndarray:
    is_masked = isinstance(decoded, np.ma.MaskedArray)
    found = objects(cells(decoded.data if is_masked else decoded), len(nulls))
    holes = rows_with_holes(decoded) if is_masked else np.arange(0)
    for row in holes[~nulls[holes]].tolist():
        found[row] = decoded[row]
    found[nulls] = None
    return found
