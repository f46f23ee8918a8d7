"""The description of one column."""

from __future__ import annotations

import datetime
import operator
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from unischema_io.errors import SchemaError

_PYTHON_TIMES = {datetime.date: "M8[D]", datetime.datetime: "M8[us]", datetime.timedelta: "m8[us]"}
_HELD_AS_OBJECTS = frozenset({np.str_, np.bytes_, Decimal})


class _Field(NamedTuple):
    name: str
    numpy_dtype: Any
    shape: tuple[int | None, ...]
    codec: Any
    nullable: bool


class UnischemaField(_Field):
    """A column's name, the type and shape of its cells, how they are stored and whether they may be null.

    `numpy_dtype` is a NumPy scalar type, anything that `np.dtype` turns into one, or `Decimal`. `()` is the
    shape of a scalar, and `None` in a shape is a free dimension. As in Petastorm, equality ignores `codec`.
    """

    __slots__ = ()

    def __new__(
        cls,
        name: str,
        numpy_dtype: Any,
        shape: Iterable[int | None] | None = (),
        codec: Any = None,
        nullable: bool = False,
    ) -> UnischemaField:
        if not isinstance(name, str):
            raise SchemaError(f"A field's name must be a string, not {name!r}")
        return super().__new__(
            cls, str(name), _scalar_type(name, numpy_dtype), _shape(name, shape), codec, bool(nullable)
        )

    @classmethod
    def _make(cls, iterable: Iterable[Any]) -> UnischemaField:  # type: ignore[override]
        return cls(*iterable)  # `_replace` comes this way, and so is checked too.

    @property
    def dtype(self) -> np.dtype:
        """The dtype of decoded values: object for text, bytes and decimals; times always have a unit."""
        declared = self.numpy_dtype
        if declared in _HELD_AS_OBJECTS:
            return np.dtype(object)
        if declared is np.datetime64 or declared is np.timedelta64:
            return np.dtype(f"{declared.__name__}[{getattr(self.codec, 'unit', None) or 'us'}]")
        return np.dtype(declared)

    @property
    def dtype_name(self) -> str:
        """The declared type in words, such as `float32`, `str`, `decimal` or `datetime64[ms]`."""
        return "decimal" if self.numpy_dtype is Decimal else np.dtype(self.numpy_dtype).name

    def _identity(self) -> tuple[Any, ...]:
        return self.name, self.dtype_name, self.shape, self.nullable

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnischemaField) and self._identity() == other._identity()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        codec = "" if self.codec is None else f", {self.codec!r}"
        nullable = ", nullable=True" if self.nullable else ""
        return f"UnischemaField({self.name!r}, {self.dtype_name!r}, {self.shape}{codec}{nullable})"


def _scalar_type(name: str, declared: Any) -> Any:
    """One spelling for each type: a NumPy scalar class, `Decimal`, or the dtype of a time with its unit."""
    if declared is Decimal or (isinstance(declared, str) and declared == "decimal"):
        return Decimal
    try:
        dtype = np.dtype(_PYTHON_TIMES.get(declared, declared))
    except (TypeError, ValueError, SyntaxError) as error:
        raise SchemaError(f"Field {name!r}: {declared!r} is not a NumPy scalar type or Decimal") from error
    if dtype.kind in "UT":
        return np.str_
    if declared is None or dtype.kind == "V":
        raise SchemaError(
            f"Field {name!r}: {declared!r} is not a scalar type. Give each part a field of its own, "
            "or use the type object with ArrowCodec(pa.struct(...))"
        )
    if dtype.char in "gG":
        raise SchemaError(
            f"Field {name!r}: the layout of a long double differs between machines. Use float64 or complex128"
        )
    if dtype.kind in "Mm" and np.datetime_data(dtype)[0] != "generic":
        return dtype.newbyteorder("=")
    return np.dtype(dtype.name).type if dtype.kind in "iu" else dtype.type


def _shape(name: str, shape: Iterable[int | None] | None) -> tuple[int | None, ...]:
    try:
        sizes = () if shape is None else tuple(n if n is None else operator.index(n) for n in shape)
        if all(size is None or size >= 0 for size in sizes):
            return sizes
    except TypeError:
        pass
    raise SchemaError(
        f"Field {name!r}: the shape must be a tuple of sizes, with None for a free one, "
        f"such as (), (768,) or (None, 3). Got {shape!r}"
    )


def shape_fits(shape: tuple[int | None, ...], declared: tuple[int | None, ...]) -> bool:
    """Whether every cell of `shape` is also one of the shape `declared`."""
    return len(shape) == len(declared) and all(d in (None, s) for s, d in zip(shape, declared, strict=True))
