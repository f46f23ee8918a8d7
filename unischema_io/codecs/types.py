"""Arrow types: their kinds, their names in a stored schema, and their counterparts in Spark."""

import base64
import re
from typing import Any

import pyarrow as pa

from unischema_io.errors import SchemaError
from unischema_io.extras import require

FROM_SPARK = {
    "boolean": pa.bool_(),
    **dict.fromkeys(["tinyint", "byte"], pa.int8()),
    **dict.fromkeys(["smallint", "short"], pa.int16()),
    **dict.fromkeys(["int", "integer"], pa.int32()),
    **dict.fromkeys(["bigint", "long"], pa.int64()),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    # Spark labels the instants with the session's zone, which is no part of the data.
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
}

_WIDENED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
}
_IPC = "ipc:"


def is_text(kind: pa.DataType) -> bool:
    """Whether this is any of Arrow's string types."""
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    """Whether this is any of Arrow's binary types."""
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def is_list(kind: pa.DataType) -> bool:
    """Whether this is any of Arrow's list types. A map is not."""
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def decimal_type(precision: int, scale: int) -> pa.DataType:
    """The Arrow decimal that Parquet gives back for this precision."""
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def type_to_text(kind: pa.DataType) -> str:
    """Arrow's name for a simple type. Any other is given as an Arrow IPC schema in base64."""
    try:
        if type_from_text(str(kind)) == kind:
            return str(kind)
    except ValueError:
        pass
    return _IPC + base64.b64encode(pa.schema([("", kind)]).serialize()).decode()


def type_from_text(text: str) -> pa.DataType:
    """The inverse of `type_to_text`."""
    if text.startswith(_IPC):
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text.removeprefix(_IPC)))).field(0).type
    if match := re.fullmatch(r"decimal(?:128|256)?\((\d+), ?(-?\d+)\)", text):
        return decimal_type(int(match[1]), int(match[2]))
    if match := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", text):
        return pa.timestamp(match[1], match[2])
    if match := re.fullmatch(r"fixed_size_binary\[(\d+)\]", text):
        return pa.binary(int(match[1]))
    if match := re.fullmatch(r"list<\w+: (.+)>", text):
        return pa.list_(type_from_text(match[1]))
    return pa.type_for_alias(text)


def arrow_type_of(given: Any) -> pa.DataType:
    """An Arrow type from itself, from a Spark type, or from the name of either."""
    if isinstance(given, pa.DataType):
        return given
    if isinstance(given, type):
        given = given()
    name = given.simpleString() if hasattr(given, "simpleString") else given
    try:
        if not isinstance(name, str):
            raise ValueError(name)
        return FROM_SPARK.get(name) or type_from_text(name)
    except ValueError as error:
        if hasattr(given, "simpleString"):
            return require("pyspark.sql.pandas.types", "spark").to_arrow_type(given)
        raise SchemaError(f"{given!r} is not a Spark type, an Arrow type or the name of one") from error


def spark_type_of(kind: pa.DataType) -> Any:
    """The type that Spark gives a Parquet column of this Arrow type."""
    spark = require("pyspark.sql.types", "spark")
    if isinstance(kind, pa.BaseExtensionType):
        return spark_type_of(kind.storage_type)
    if is_list(kind):
        return spark.ArrayType(spark_type_of(kind.value_type))
    if pa.types.is_map(kind):
        return spark.MapType(spark_type_of(kind.key_type), spark_type_of(kind.item_type))
    if pa.types.is_struct(kind):
        return spark.StructType([spark.StructField(f.name, spark_type_of(f.type), f.nullable) for f in kind])
    if is_bytes(kind):
        return spark.BinaryType()
    if pa.types.is_duration(kind):
        return spark.LongType()
    convert = require("pyspark.sql.pandas.types", "spark").from_arrow_type
    return convert(_WIDENED.get(kind, kind), prefer_timestamp_ntz=True)
