"""The values that a column's type can hold, and where a literal falls among them.

A column is never converted to meet a literal, which would cost time and precision. The literal is moved to
its neighbours in the column's own type instead. Comparisons then run on keys: a NumPy view of the column
where NumPy has the type, else an Arrow array.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs.types import is_bytes, is_text
from unischema_io.predicates.literals import DURATION, INSTANT, NUMBER, SECONDS, TEXT, TIME

Keys: TypeAlias = Any  # An np.ndarray or a pa.Array.

OPERATORS = {
    "==": (operator.eq, "equal"),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}


class Scale(ABC):
    """An ordered set of values."""

    kind: str

    @abstractmethod
    def keys(self, column: pa.Array) -> Keys:
        """The column in the form that is compared. The key of a null is unspecified."""

    @abstractmethod
    def pack(self, keys: Sequence[Any]) -> Keys:
        """Single keys as an array of that form."""

    @abstractmethod
    def neighbours(self, value: Any) -> tuple[Any, Any]:
        """The nearest keys at or below and at or above an exact value, or None. The value is not NaN."""

    def members(self, values: Sequence[Any]) -> Keys:
        """The sorted distinct keys of those exact values that are on this scale."""
        pairs = (self.neighbours(value) for value in values if value == value)
        return self.pack(sorted({below for below, above in pairs if below == above}))

    def takes(self, kind: str | None) -> bool:
        """Whether a literal of this kind can be compared with the values."""
        return kind == self.kind

    def intended(self, literal: Any, value: Any) -> Any:
        """The value that someone who writes this literal means. It differs only for some floats."""
        return value


class Grid(Scale):
    """Whole multiples of a step, as are integers, booleans, dates and times."""

    def __init__(self, kind: str, dtype: str, step: int | Fraction = 1) -> None:
        self.kind, self.dtype, self.step = kind, np.dtype(dtype), step
        self.lowest, self.highest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)

    def keys(self, column: pa.Array) -> Keys:
        if column.type == pa.bool_():
            return arrays.is_true(column).view(np.uint8)
        return arrays.view(column, self.dtype)

    def pack(self, keys: Sequence[Any]) -> Keys:
        return np.array(keys, self.dtype)

    def neighbours(self, value: Any) -> tuple[Any, Any]:
        steps = value if self.step == 1 else value / Fraction(self.step)
        if steps < self.lowest:
            return None, self.lowest
        if steps > self.highest:
            return self.highest, None
        return math.floor(steps), math.ceil(steps)

    def takes(self, kind: str | None) -> bool:
        # A time of day in nanoseconds is read as the time since midnight.
        return kind == self.kind or (kind, self.kind, self.step) == (DURATION, TIME, SECONDS["ns"])

    def members(self, values: Sequence[Any]) -> Keys:
        if self.step != 1 or isinstance(self, Decimals) or set(map(type, values)) != {int}:
            return super().members(values)
        keys = np.sort(self.pack([value for value in values if self.lowest <= value <= self.highest]))
        return np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))


class Decimals(Grid):
    """A grid that is too wide for NumPy."""

    def __init__(self, stored: pa.DataType) -> None:
        self.type = stored if stored.byte_width >= 16 else pa.decimal128(stored.precision, stored.scale)
        self.kind, self.step = NUMBER, Fraction(10) ** -stored.scale
        self.highest = 10**stored.precision - 1
        self.lowest = -self.highest

    def keys(self, column: pa.Array) -> Keys:
        return column if column.type == self.type else column.cast(self.type)

    def pack(self, keys: Sequence[Any]) -> Keys:
        data = b"".join(key.to_bytes(self.type.byte_width, "little", signed=True) for key in keys)
        return pa.Array.from_buffers(self.type, len(keys), [None, pa.py_buffer(data)], 0)

    def intended(self, literal: Any, value: Any) -> Any:
        # Whoever compares a price with 19.99 means those digits, not the nearest binary fraction.
        if isinstance(literal, float | np.floating) and math.isfinite(literal) and value % self.step:
            return Fraction(np.format_float_positional(literal, trim="0"))
        return value


class Floats(Scale):
    """IEEE numbers of one width."""

    kind = NUMBER
    step = 1

    def __init__(self, bits: int) -> None:
        self.dtype = self.precision = np.dtype(f"float{bits}")  # A field may be narrower than its column.

    def keys(self, column: pa.Array) -> Keys:
        return arrays.view(column, self.dtype)

    def pack(self, keys: Sequence[Any]) -> Keys:
        return np.array(keys, self.dtype)

    def neighbours(self, value: Any) -> tuple[Any, Any]:
        if isinstance(value, float):
            return value, value
        largest = float(np.finfo(self.dtype).max)
        if abs(value) > largest:
            return (largest, math.inf) if value > 0 else (-math.inf, -largest)
        with np.errstate(all="ignore"):
            near = self.dtype.type(float(value))
            below = near if float(near) <= value else np.nextafter(near, self.dtype.type(-math.inf))
            above = near if float(near) >= value else np.nextafter(near, self.dtype.type(math.inf))
        return float(below), float(above)

    def intended(self, literal: Any, value: Any) -> Any:
        # As in NumPy 2, a Python float takes the column's precision and a NumPy float keeps its own.
        if type(literal) is not float:
            return value
        with np.errstate(all="ignore"):
            rounded = float(self.precision.type(literal))
        return Fraction(rounded) if rounded and math.isfinite(rounded) else value


class Bytes(Scale):
    """Strings and binary values, in the order of their bytes, which in UTF-8 is that of code points."""

    kind = TEXT

    def keys(self, column: pa.Array) -> Keys:
        if column.type in (pa.large_string(), pa.large_binary()):
            return column.view(pa.large_binary())
        return column.cast(pa.large_binary())

    def pack(self, keys: Sequence[Any]) -> Keys:
        offsets = np.cumsum([0, *map(len, keys)], dtype=np.int64)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(keys))]
        return pa.Array.from_buffers(pa.large_binary(), len(keys), buffers, 0)

    def neighbours(self, value: Any) -> tuple[Any, Any]:
        return value, value


def scale_of(logical: pa.DataType) -> Scale | None:
    """The scale of a type, or None if its values have no order."""
    types = pa.types
    if types.is_boolean(logical):
        return Grid(NUMBER, "uint8")
    if types.is_integer(logical):
        return Grid(NUMBER, str(logical))
    if types.is_floating(logical):
        return Floats(logical.bit_width)
    if types.is_decimal(logical):
        return Decimals(logical)
    if types.is_date(logical):
        return Grid(INSTANT, f"int{logical.bit_width}", SECONDS["D" if logical == pa.date32() else "ms"])
    for matches, kind in (
        (types.is_timestamp, INSTANT),
        (types.is_duration, DURATION),
        (types.is_time, TIME),
    ):
        if matches(logical):
            return Grid(kind, f"int{logical.bit_width}", SECONDS[logical.unit])
    return Bytes() if is_text(logical) or is_bytes(logical) else None


def compare(symbol: str, left: Keys, right: Any) -> np.ndarray:
    """Compare keys with keys of the same scale, or with one of them. NaN gives false."""
    in_numpy, in_arrow = OPERATORS[symbol]
    if isinstance(left, np.ndarray):
        return in_numpy(left, right)
    import pyarrow.compute as pc  # Slow to import, and numbers do without it.

    return arrays.is_true(pc.call_function(in_arrow, [left, right]))


def common_keys(left_scale: Any, left: Keys, right_scale: Any, right: Keys) -> tuple[Keys, Keys]:
    """The keys of two scales of one kind, in a form in which they compare exactly."""
    if left_scale.kind == TEXT:
        return left, right
    if isinstance(left, pa.Array) or isinstance(right, pa.Array):
        return _common_decimals(left, right)
    ratio = Fraction(left_scale.step) / right_scale.step
    if ratio == 1 and left.dtype == right.dtype:
        return left, right
    sides = ((left, ratio.numerator), (right, ratio.denominator))
    dtype, limit = (np.float64, 2**53) if "f" in (left.dtype.kind, right.dtype.kind) else (np.int64, 2**63)
    fits = all(keys.dtype.kind == "f" or _magnitude(keys) * factor < limit for keys, factor in sides)
    with np.errstate(invalid="ignore"):
        left, right = (keys.astype(dtype if fits else object) * factor for keys, factor in sides)
    return left, right


def _common_decimals(left: Keys, right: Keys) -> tuple[Keys, Keys]:
    sides = [keys if isinstance(keys, pa.Array) else arrays.wrap(keys) for keys in (left, right)]
    if sides[0].type == sides[1].type:
        return left, right
    # Arrow would round a decimal to meet a float, and has no decimal of more than 76 digits.
    if not any(pa.types.is_floating(side.type) for side in sides):
        scale = max(0, *(getattr(side.type, "scale", 0) for side in sides))
        whole = max(getattr(side.type, "precision", 20) - getattr(side.type, "scale", 0) for side in sides)
        if whole + scale <= 76:
            left, right = (side.cast(pa.decimal256(whole + scale, scale)) for side in sides)
            return left, right
    return _python_numbers(left), _python_numbers(right)


def _magnitude(integers: np.ndarray) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def _python_numbers(keys: Keys) -> np.ndarray:
    if isinstance(keys, np.ndarray):
        return keys.astype(object)
    return np.array([Fraction(value or 0) for value in keys.to_pylist()], object)
