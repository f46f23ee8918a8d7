"""A field as predicates see it: its logical values, and what statistics say of them."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arguments import did_you_mean
from unischema_io.codecs import ArrowCodec, ScalarCodec, codec_for
from unischema_io.codecs.columns import find_nulls
from unischema_io.errors import SchemaError
from unischema_io.predicates.literals import DURATION, INSTANT, NUMBER, TEXT
from unischema_io.predicates.scales import Floats, Keys, Scale, scale_of
from unischema_io.predicates.statistics import Pieces
from unischema_io.schema import Unischema

KINDS = {**dict.fromkeys("biuf", NUMBER), "M": INSTANT, "m": DURATION, "U": TEXT, "S": TEXT}


@dataclass(frozen=True)
class Span:
    """For each piece, bounds with whether they are known, and which sorts of cell it may hold."""

    low: Keys
    high: Keys
    has_low: np.ndarray
    has_high: np.ndarray
    may_null: np.ndarray
    may_nan: np.ndarray
    may_value: np.ndarray


class Operand:
    """One field of a schema. `scale` is None unless its cells are single values that have an order."""

    scale: Scale | None

    def __init__(self, schema: Unischema, name: str) -> None:
        if name not in schema.fields:
            raise unknown_field(schema, name)
        self.name = name
        self.field = field = schema.fields[name]
        self.codec = codec_for(field)
        self.stored_type = self.codec.storage_type(field)
        self._recoder: ScalarCodec | None = None
        self._look()
        kind = NUMBER if field.numpy_dtype is Decimal else KINDS.get(np.dtype(field.numpy_dtype).kind)
        if field.shape or kind is None:
            if not isinstance(self.codec, ArrowCodec):
                self.scale = None
        elif not self._is_stored_as(kind):
            self._recoder = ScalarCodec(pa.decimal256(76, 38) if field.numpy_dtype is Decimal else None)
            self._look()
            if not self.scale or self.scale.kind != kind:  # A time unit that Arrow lacks.
                self.scale = None
        if isinstance(self.scale, Floats) and field.dtype.kind == "f":
            self.scale.precision = field.dtype

    def _look(self) -> None:
        self.type = self.logical(pa.nulls(0, self.stored_type)).type
        self.scale = scale_of(self.type)

    def _is_stored_as(self, kind: str) -> bool:
        """Whether stored cells are the values. They are not under a user's codec, or for a number as text."""
        if not isinstance(self.codec, ScalarCodec) or not self.scale or self.scale.kind != kind:
            return False
        return self.field.dtype.kind != "f" or isinstance(self.scale, Floats)

    def logical(self, stored: pa.Array) -> pa.Array:
        if self._recoder is None:
            column = self.codec.logical_column(self.field, stored)
            return column.storage if isinstance(column, pa.ExtensionArray) else column
        plain = self.field._replace(codec=self._recoder, nullable=True)
        values: Any = self.codec.decode_column(self.field, stored) if len(stored) else []
        return self._recoder.logical_column(plain, self._recoder.encode_column(plain, values))

    def column(self, batch: pa.RecordBatch) -> pa.Array:
        return self.logical(batch.column(self.name))

    def ordered_scale(self) -> Scale:
        if self.scale is None:
            raise SchemaError(
                f"The field {self.name!r} does not hold single values that can be compared. "
                "Test it with is_null(), in_intersection or in_lambda."
            )
        return self.scale

    def null_counts(self, pieces: Pieces) -> np.ndarray:
        """Nulls in each piece, or -1."""
        statistics = pieces.statistics(self.name)
        if statistics.constant:
            return np.where(is_valid(statistics.min), 0, pieces.rows)
        if pa.types.is_nested(self.stored_type):  # Parquet counts null items and empty lists too.
            return np.full(len(pieces.rows), -1)
        return statistics.nulls

    def span(self, pieces: Pieces) -> Span:
        statistics, scale, nulls = (
            pieces.statistics(self.name),
            self.ordered_scale(),
            self.null_counts(pieces),
        )
        count, nans = len(nulls), statistics.nans
        if statistics.constant:
            lows = highs = self.logical(statistics.min)
        elif self._recoder is None:
            lows, highs = self.logical(statistics.min), self.logical(statistics.max)
        else:  # Bounds on encoded cells say nothing of the values.
            lows = highs = pa.nulls(count, self.type)
            nans = np.full(count, -1)
        low, high, has_low, has_high = scale.keys(lows), scale.keys(highs), is_valid(lows), is_valid(highs)
        if isinstance(scale, Floats):
            # A writer that let NaN into one bound may have spoilt the other.
            spoilt = (np.isnan(low) & has_low) | (np.isnan(high) & has_high)
            has_low, has_high = has_low & ~spoilt, has_high & ~spoilt
            nans = np.where(spoilt, pieces.rows, 0) if statistics.constant else np.where(spoilt, -1, nans)
        else:
            nans = np.zeros(count, np.int64)
        may_value = np.maximum(nulls, 0) + np.maximum(nans, 0) < pieces.rows
        return Span(low, high, has_low, has_high, nulls != 0, (nans != 0) & (nulls < pieces.rows), may_value)


def unknown_field(schema: Unischema, name: str) -> SchemaError:
    """The error for a name that the schema does not have."""
    hint = did_you_mean(name, schema.fields)
    return SchemaError(f"The predicate uses the field {name!r}, which the dataset lacks. {hint}")


def is_valid(column: pa.Array) -> np.ndarray:
    """Which cells are not null."""
    nulls = find_nulls(column)
    return np.ones(len(column), bool) if nulls is None else ~nulls
