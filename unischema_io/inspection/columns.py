"""The statistics of one column, gathered a batch at a time."""

import zlib
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unischema_io import arrays
from unischema_io.codecs import CompressedImageCodec, ScalarCodec, SparseCodec, codec_for
from unischema_io.codecs.columns import binary_parts
from unischema_io.codecs.image_cells import ImageCells
from unischema_io.codecs.types import is_bytes, is_list, is_text
from unischema_io.errors import DatasetError
from unischema_io.fields import UnischemaField
from unischema_io.inspection.sketches import Distinct, Spread, Tally
from unischema_io.inspection.values import jsonable

_TEXT_KINDS = {
    "empty": r"^$",
    "whitespace": r"^\s+$",
    "null_like": r"(?i)^\s*(null|none|nil|nan|n/?a|\\N|\?)\s*$",
    "numeric": r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$",
}
_LONGEST_CLASS = 256
_DECODED_AT_ONCE = 1024


def kind_of(field: UnischemaField) -> str:
    """Which statistics suit the field."""
    codec = codec_for(field)
    if isinstance(codec, CompressedImageCodec):
        return "image"
    if field.shape:
        return "array"
    stored = codec.storage_type(field)
    if not isinstance(codec, ScalarCodec):
        return "other"
    if field.dtype.kind in "biufMm" or field.numpy_dtype is Decimal:
        return "time" if field.dtype.kind in "Mm" else "number"
    return "text" if is_text(stored) else "bytes" if field.numpy_dtype is np.bytes_ else "other"


class ColumnStatistics:
    def __init__(self, field: UnischemaField) -> None:
        self.field, self.kind, self._codec = field, kind_of(field), codec_for(field)
        self._rows = self._bytes = self._pairs = self._repeats = 0
        self._counts = Counter(nulls=0)
        self._values, self._distinct, self._tally = Spread(), Distinct(), Tally()
        self._sizes = {name: Spread() for name in ("length", "height", "width")}
        self._problem: str | None = None

    def add(self, column: pa.Array) -> None:
        self._rows += len(column)
        self._bytes += column.nbytes
        self._counts["nulls"] += column.null_count
        present = column.drop_null() if column.null_count else column
        if not len(present):
            return
        adders = {"number": self._add_scalars, "time": self._add_scalars, "text": self._add_text}
        adders |= {"image": self._add_images, "array": self._add_arrays}
        try:
            adders.get(self.kind, self._add_lengths)(present)
        except (DatasetError, pa.ArrowInvalid) as error:
            self._problem = self._problem or getattr(error, "reason", str(error))

    def report(self, total_rows: int, is_sample: bool) -> dict[str, Any]:
        """Counts are scaled to all rows. `estimates` names the figures that are not exact."""
        scale = total_rows / max(self._rows, 1) if is_sample else 1
        figures: dict[str, Any] = {name: round(count * scale) for name, count in self._counts.items()}
        figures |= {"bytes": round(self._bytes * scale), **self._values.figures()}
        spreads = {"value": self._values, **self._sizes}
        for name, spread in self._sizes.items():
            figures |= spread.figures(f"{name}_")
        rough = set() if self._values.is_exact else {"median"}
        rough |= {f"{name}_median" for name, spread in self._sizes.items() if not spread.is_exact}
        if self.kind == "time":
            figures = {name: value for name, value in figures.items() if name not in ("mean", "median")}
        if drawn := next((name for name, spread in spreads.items() if spread.count), None):
            counts = [round(count * scale) for count in spreads[drawn].histogram()]
            ends = {"from": spreads[drawn].low, "to": spreads[drawn].high}
            figures["histogram"] = {"of": drawn, **ends, "counts": counts}
            rough |= set() if spreads[drawn].is_exact else {"histogram"}
        if self.kind in ("number", "time", "text"):
            figures["distinct"] = min(self._distinct.count(), self._rows - self._counts["nulls"])
            rough |= set() if self._distinct.is_exact else {"distinct"}
            figures |= self._classes(scale)
        if is_sample:
            rough = {*figures} - (set() if self.field.nullable else {"nulls"})
        return {
            "name": self.field.name,
            "kind": self.kind,
            "dtype": self.field.dtype_name,
            "shape": list(self.field.shape),
            "codec": None if self.field.codec is None else repr(self.field.codec),
            "nullable": self.field.nullable,
            "rows_seen": self._rows,
            **jsonable(figures),
            "problem": self._problem,
            "estimates": sorted(rough & {*figures}),
        }

    def _classes(self, scale: float) -> dict[str, Any]:
        """`clustering` is 0 where neighbours are equal as often as by chance, and 1 where they always are."""
        counts = self._tally.counts or Counter()
        found: dict[str, Any] = {}
        if counts:
            found["values"] = [[value, round(count * scale)] for value, count in counts.most_common()]
        chance = sum(count * (count - 1) for count in counts.values()) / max(counts.total() ** 2, 1)
        if self._pairs and len(counts) != 1:
            found["clustering"] = max(0.0, (self._repeats / self._pairs - chance) / (1 - chance))
        return found

    def _add_scalars(self, column: pa.Array) -> None:
        values = self._add_numbers(self._codec.decode_column(self.field, column))
        self._add_neighbours(values)
        if self._tally.counts is not None:
            values, counts = np.unique(values, return_counts=True)
            if self._tally.takes(len(values)):
                self._tally.add(values.tolist() if values.dtype.kind in "biuf" else values, counts)
        if values.dtype.kind == "O":  # Decimals may differ in digits that no float has.
            keys = _keys_of(str(value).encode() for value in values)
        else:  # Adding zero makes -0.0 the same as 0.0.
            keys = values.astype(np.float64) + 0.0 if values.dtype.kind == "f" else values.astype(np.int64)
        self._distinct.add(keys.view(np.int64))

    def _add_numbers(self, values: np.ndarray) -> np.ndarray:
        """Returns the finite ones."""
        if values.dtype.kind in "fMm" and not (finite := np.isfinite(values)).all():
            nans = int(np.isnan(values).sum())
            self._counts.update(nans=nans, infinities=int((~finite).sum()) - nans)
            values = values[finite]
        self._values.add(values)
        return values

    def _add_neighbours(self, values: np.ndarray) -> None:
        self._pairs += max(len(values) - 1, 0)
        self._repeats += int((values[1:] == values[:-1]).sum())

    def _add_text(self, column: pa.Array) -> None:
        encoded = column.dictionary_encode()
        texts, codes = encoded.dictionary, arrays.view(encoded.indices, np.int32)
        texts.validate(full=True)
        counts = np.bincount(codes)
        lengths = arrays.view(pc.utf8_length(texts).cast(pa.int64()), np.int64)
        self._sizes["length"].add(lengths[codes])
        self._add_neighbours(codes)
        for name, pattern in _TEXT_KINDS.items():
            self._counts[name] += int(counts[arrays.is_true(pc.match_substring_regex(texts, pattern))].sum())
        if lengths.max() > _LONGEST_CLASS:
            self._tally.counts = None
        if self._tally.takes(len(texts)):
            self._tally.add(texts.to_pylist(), counts)
        self._distinct.add(_keys_of(texts.cast(pa.large_binary()).to_pylist()))

    def _add_images(self, column: pa.Array) -> None:
        shapes = ImageCells.of_files(self.field, column).shapes
        self._sizes["height"].add(shapes[:, 0])
        self._sizes["width"].add(shapes[:, 1])
        self._add_lengths(column)

    def _add_arrays(self, column: pa.Array) -> None:
        for first in range(0, len(column), _DECODED_AT_ONCE):
            cells: Any = self._codec.decode_column(self.field, column.slice(first, _DECODED_AT_ONCE))
            if isinstance(self._codec, SparseCodec):
                self._sizes["length"].add(np.diff(cells.indptr))
                cells = cells.data
            elif None in self.field.shape:
                self._sizes["length"].add(np.array([np.size(cell) for cell in cells]))
                cells = np.concatenate([np.ma.compressed(cell) for cell in cells])
            if cells.dtype.kind in "biuf":
                self._add_numbers(np.ma.compressed(cells))

    def _add_lengths(self, column: pa.Array) -> None:
        if is_bytes(column.type) and not arrays.cell_width(column.type):
            self._sizes["length"].add(np.diff(binary_parts(column)[1]))
        elif is_list(column.type):
            self._sizes["length"].add(arrays.view(pc.list_value_length(column).cast(pa.int64()), np.int64))


def _keys_of(texts: Iterable[bytes]) -> np.ndarray:
    return np.fromiter((zlib.crc32(text) << 32 | zlib.adler32(text) for text in texts), np.uint64).view("i8")
