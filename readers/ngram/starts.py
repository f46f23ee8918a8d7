"""Which rows start a window. It works on runs of timestamps, and does no I/O."""

import datetime
import math
from decimal import Decimal
from typing import Any

import numpy as np

from unischema_io.codecs.faults import refuse, show
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.readers.ngram.spec import NGram


def largest_gap(field: UnischemaField, threshold: Any) -> Any:
    """The threshold, as something that compares exactly with differences of this field's values."""
    kind = field.dtype.kind
    if field.shape or not (kind in "iufMm" or field.numpy_dtype is Decimal):
        raise SchemaError(f"timestamp_field must hold one number or time in each row, but is {field!r}.")
    if isinstance(threshold, datetime.timedelta | np.timedelta64):
        if kind not in "Mm":
            raise SchemaError(f"delta_threshold is a duration, but {field.name!r} holds {field.dtype_name}.")
        duration = np.timedelta64(getattr(threshold, "asm8", threshold))  # pandas' own hold nanoseconds.
        unit, count = np.datetime_data(field.dtype)
        threshold = int(duration // np.timedelta64(count, unit))  # type: ignore[call-overload]
    if kind in "fO":
        return float(threshold) if kind == "f" else Decimal(str(threshold))
    return np.uint64(2**64 - 1 if threshold >= 2**64 else math.floor(threshold))


class StartFinder:
    """Takes the timestamps of one series, run after run."""

    def __init__(self, ngram: NGram, gap: Any) -> None:
        self._span, self._overlaps, self._gap = ngram.length - 1, ngram.timestamp_overlap, gap
        self._tail: np.ndarray | None = None  # The last timestamps, which later windows still need.
        self._seen = 0
        self._last_end: Any = None

    def add(self, stamps: np.ndarray) -> np.ndarray:
        """The starts, counted from the series' first row, of the windows that end in this run."""
        data = np.asarray(stamps)
        refuse(np.ma.getmaskarray(stamps) | (data != data), lambda _: "is null or NaN")
        if not len(data):
            return np.zeros(0, np.int64)
        joined = data if self._tail is None else np.concatenate([self._tail, data])
        carried = len(joined) - len(data)
        before = np.concatenate([data[:1] if self._tail is None else self._tail[-1:], data[:-1]])
        refuse(data < before, lambda index: f"goes back from {show(before[index])} to {show(data[index])}")
        first, span = self._seen - carried, self._span
        self._tail, self._seen = joined[-max(span, 1) :].copy(), self._seen + len(data)
        breaks = np.concatenate([[0], np.cumsum(_differences(joined) > self._gap)])
        starts = np.flatnonzero(breaks[span:] == breaks[: max(len(breaks) - span, 0)])
        starts = starts[starts + span >= carried]
        return first + (
            starts if self._overlaps else starts[self._apart(joined[starts], joined[starts + span])]
        )

    def _apart(self, begins: np.ndarray, ends: np.ndarray) -> list[int]:
        """Going from the first, the windows that begin after the last one kept has ended."""
        following, kept = np.searchsorted(begins, ends, "right").tolist(), []
        at = 0 if self._last_end is None else int(np.searchsorted(begins, self._last_end, "right"))
        while at < len(following):
            kept.append(at)
            at = following[at]
        if kept:
            self._last_end = ends[kept[-1]]
        return kept


def _differences(ascending: np.ndarray) -> np.ndarray:
    # Unsigned arithmetic is exact for any two ascending integers, where signed would overflow.
    return np.diff(ascending if ascending.dtype.kind in "fO" else ascending.astype(np.uint64))
