"""Petastorm's pickled Unischema as one of ours."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.codecs import CompressedImageCodec, CompressedNdarrayCodec, NdarrayCodec, ScalarCodec
from unischema_io.codecs.foreign import field_of_stored
from unischema_io.codecs.registry import UnknownCodec
from unischema_io.codecs.types import decimal_type, type_to_text
from unischema_io.errors import INDEX_WITH_SCHEMA, SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.formats.petastorm.pickles import StandIn, interpret, parts_of
from unischema_io.schema import Unischema

REPAIR = f"Record the schema anew with {INDEX_WITH_SCHEMA}."

_DTYPES = {"Decimal": Decimal, "string_": "bytes", "unicode_": "str", "unicode": "str", "long": "int64"}
_ARRAY_CODECS = {"NdarrayCodec": NdarrayCodec, "CompressedNdarrayCodec": CompressedNdarrayCodec}


def load_schema(content: bytes, columns: pa.Schema, url: str) -> Unischema:
    """`columns` are those of the data files. They say what Petastorm's schema leaves to Spark."""
    return interpret(content, partial(_schema, columns), f"The schema in {url}", REPAIR)


def _schema(columns: pa.Schema, pickled: StandIn, unknown: list[str]) -> Unischema:
    stored = {column.name: column for column in columns}
    fields = [_field(field, stored, unknown) for _, field in pickled.state["_fields"].items()]
    return Unischema(str(pickled.state["_name"]), fields)


def _field(pickled: StandIn, stored: dict[str, pa.Field], unknown: list[str]) -> UnischemaField:
    name, dtype, shape, codec, nullable = pickled.args
    field = UnischemaField(name, _dtype(dtype), shape, None, nullable)
    column = stored.get(name)
    if codec is not None and not codec.is_known:
        # An instance of a user's class. A call with arguments is no such thing.
        if not codec.args:
            unknown[:] = [each for each in unknown if each not in {*_names_in(codec, set())}]
        return _undecodable(field, codec.name, column, "which is not Petastorm's own, and so is not loaded")
    problem = None
    for reading in _readings(field, codec, column):
        try:
            return Unischema(name, [reading]).fields[name]
        except SchemaError as error:
            problem = problem or error
    return _undecodable(field, getattr(codec, "name", "None"), column, f"which does not fit it ({problem})")


def _readings(
    field: UnischemaField, codec: StandIn | None, column: pa.Field | None
) -> Iterator[UnischemaField]:
    """Ways to read the column, the closest first. Petastorm never checks that a codec fits its field."""
    kind = "ScalarCodec" if codec is None else _last_name(codec)
    if kind in _ARRAY_CODECS:
        yield field._replace(codec=_ARRAY_CODECS[kind]())
    elif codec is not None and kind == "CompressedImageCodec":
        is_jpeg = codec.state["_image_codec"].lower().lstrip(".") in ("jpg", "jpeg", "jpe")
        quality = min(max(int(codec.state.get("_quality", 80)), 0), 100)
        image = field._replace(codec=CompressedImageCodec("jpeg" if is_jpeg else "png", quality))
        yield image
        yield image._replace(numpy_dtype=np.uint8)  # OpenCV has clipped other pixels to that.
    elif kind == "ScalarCodec":
        if codec is not None:
            with suppress(SchemaError):
                yield field._replace(codec=ScalarCodec(_column_type(codec.state["_spark_type"])))
        elif column is None or not (field.shape or field.numpy_dtype in (Decimal, np.datetime64, np.bytes_)):
            yield field
        if column is not None:
            yield field._replace(codec=ScalarCodec(column.type))
            found = field_of_stored(column.with_nullable(field.nullable))
            if len(found.shape) == len(field.shape):
                yield found._replace(shape=field.shape)
            yield found


def _undecodable(field: UnischemaField, codec: str, column: pa.Field | None, problem: str) -> UnischemaField:
    kind = type_to_text(pa.binary() if column is None else column.type)
    return field._replace(codec=UnknownCodec({"name": codec, "settings": None, "column": kind}, problem))


def _dtype(pickled: Any) -> Any:
    if isinstance(pickled, StandIn):
        return numpy_dtype(pickled)
    name = _last_name(pickled)
    return _DTYPES.get(name, name.rstrip("_"))


def numpy_dtype(pickled: StandIn) -> np.dtype:
    """A pickled `np.dtype` of numbers, times or strings."""
    code, state = pickled.args[0], pickled.state
    if pickled.name != "numpy.dtype" or code[0] not in "biufcSUMm" or not code[1:].isdecimal():
        raise ValueError(f"a dtype of {code!r}")
    if code[0] in "Mm":
        unit, count = state[8][1][:2]
        code += f"[{int(count)}{unit.decode() if isinstance(unit, bytes) else unit}]"
    return np.dtype(code).newbyteorder(state[1])


def _column_type(spark_type: StandIn) -> Any:
    name = _last_name(spark_type).removesuffix("Type").lower().replace("ntz", "_ntz")
    if name == "decimal":
        return decimal_type(spark_type.state["precision"], spark_type.state["scale"])
    return name


def _last_name(pickled: Any) -> str:
    return pickled.name.rpartition(".")[2]


def _names_in(value: Any, seen: set[int]) -> Iterator[str]:
    """Every name that a description uses."""
    if isinstance(value, StandIn | type):
        yield vars(type(value) if isinstance(value, StandIn) else value)["name"]
    for part in parts_of(value, seen):
        yield from _names_in(part, seen)
