"""Arrays that are read in another type of number than the stored one."""

from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.tensor import TensorCodec
from unischema_io.fields import UnischemaField


class ConvertingCodec(CheckedCodec):
    """`TensorCodec`'s cells with items of the type `stored`. An item that would change is refused."""

    def __init__(self, stored: str) -> None:
        self.stored = stored

    def settings(self) -> dict[str, Any]:
        return {"stored": self.stored}

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        return TensorCodec().storage_type(self._as_stored(field))

    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        return TensorCodec().encode_present(self._as_stored(field), values)

    def decode_present(self, field: UnischemaField, column: pa.Array) -> np.ndarray:
        codec = TensorCodec()
        cells = codec.decode_present(self._as_stored(field), column)
        # Writing them in the field's type checks and converts them.
        return codec.decode_present(field, codec.encode_column(field, cells))

    def _as_stored(self, field: UnischemaField) -> UnischemaField:
        return field._replace(numpy_dtype=self.stored)
