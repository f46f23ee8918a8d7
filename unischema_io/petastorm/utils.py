"""Decoding one stored row."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from unischema_io.codecs import codec_for
from unischema_io.errors import CellError, DecodeError
from unischema_io.schema import Unischema

DecodeFieldError = DecodeError


def decode_row(row: Mapping[str, Any], schema: Unischema) -> dict[str, Any]:
    """Decode those of a stored row's values that the schema has fields for."""
    decoded = {}
    for name in filter(schema.fields.__contains__, row):
        field, value = schema.fields[name], row[name]
        try:
            decoded[name] = None if value is None else codec_for(field).decode(field, value)
        except (CellError, pa.ArrowException) as error:
            raise DecodeFieldError(
                f"Decoding field {name!r} failed: {getattr(error, 'reason', error)}"
            ) from error
    return decoded
