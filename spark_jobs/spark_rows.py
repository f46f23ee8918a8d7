"""One row at a time, as `createDataFrame` takes it."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Row

from unischema_io.codecs import ScalarCodec, TensorCodec, codec_for
from unischema_io.errors import CellError, EncodeError
from unischema_io.fields import UnischemaField
from unischema_io.schema import Unischema
from unischema_io.spark_jobs.spark_frames import arrow_type

_Encode = Callable[[Any], Any]


def dict_to_spark_row(unischema: Unischema, row_dict: Mapping[str, Any]) -> Row:
    """Check and encode a row for a DataFrame of `as_spark_schema()`. A nullable field may be absent."""
    make_row, encoders = _row_encoder(unischema, id(unischema))
    if unknown := [name for name in row_dict if name not in encoders]:
        raise EncodeError(
            f"The schema has no field {unknown[0]!r}. Add it there, or leave it out of the row."
        )
    return make_row(*[encode(row_dict.get(name)) for name, encode in encoders.items()])


@lru_cache(maxsize=16)
def _row_encoder(schema: Unischema, _identity: int) -> tuple[Row, dict[str, _Encode]]:
    """Cached by identity too, since equal schemas may have different codecs."""
    encoders = {}
    for field, column in zip(schema.fields.values(), schema.as_spark_schema(), strict=True):
        checked = partial(_encode_cell, field, arrow_type(column.dataType, field.name))
        encoders[field.name] = _with_shortcut(field, checked)
    return Row(*encoders), encoders


def _encode_cell(field: UnischemaField, for_spark: pa.DataType, value: Any) -> Any:
    try:
        column = codec_for(field).encode_column(field, [value])
    except CellError as error:
        raise EncodeError(f"Cannot write field {field.name!r}: {error.reason}") from error.__cause__
    return (column if column.type == for_spark else column.cast(for_spark))[0].as_py(maps_as_pydicts="strict")


def _with_shortcut(field: UnischemaField, checked: _Encode) -> _Encode:
    """Codecs are made for columns, and are slow for one cell. A value that plainly fits can do without."""
    codec, dtype, shape = codec_for(field), field.dtype, field.shape
    stored = codec.storage_type(field)
    if type(codec) is TensorCodec and dtype.kind in "iuf" and pa.types.is_fixed_size_binary(stored):

        def tensor(value: Any) -> Any:
            fits = type(value) is np.ndarray and value.dtype == dtype and value.shape == shape
            return value.tobytes() if fits else checked(value)

        return tensor
    if type(codec) is not ScalarCodec:
        return checked
    if field.numpy_dtype is np.str_ and stored == pa.string():
        return lambda value: value if type(value) is str and value.isascii() else checked(value)
    if dtype.kind not in "biuf" or dtype == np.uint64 or stored != pa.from_numpy_dtype(dtype):
        return checked
    whole_numbers = range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1) if dtype.kind in "iu" else ()
    plain = float if dtype == np.float64 else bool if dtype.kind == "b" else None

    def number(value: Any) -> Any:
        if type(value) is plain or (type(value) is int and value in whole_numbers):
            return value
        return value.item() if type(value) is dtype.type else checked(value)

    return number
