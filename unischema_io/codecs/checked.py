"""The handling of nulls and of bad cells, which codecs have in common."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.codecs.base import Codec, Share, Values, work_alone
from unischema_io.codecs.columns import as_column, find_nulls, masked, select, with_nulls
from unischema_io.codecs.faults import among_present
from unischema_io.errors import CellError, SchemaError
from unischema_io.fields import UnischemaField


class CheckedCodec(Codec):
    """A codec that is written for cells which are present. Nulls are taken out before and put back after."""

    @abstractmethod
    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        """Encode a list, NumPy array or Arrow array that has cells, none of them null."""

    @abstractmethod
    def decode_present(self, field: UnischemaField, column: pa.Array) -> np.ndarray:
        """Decode a column without nulls."""

    def encode_column(self, field: UnischemaField, values: Values) -> pa.Array:
        values = as_column(values)
        try:
            return self._encode(field, values)
        except CellError as error:
            # Checks run one after another, so a later check may have an earlier cell to refuse.
            if error.index:
                self.encode_column(field, values[: error.index])
            raise

    def _encode(self, field: UnischemaField, values: Any) -> pa.Array:
        nulls = find_nulls(values)
        if nulls is None:
            empty = not (values.shape[0] if hasattr(values, "shape") else len(values))
            return pa.nulls(0, self.storage_type(field)) if empty else self.encode_present(field, values)
        if not field.nullable:
            raise CellError(int(nulls.argmax()), "a null, but the field was not declared with nullable=True")
        if nulls.all():
            return pa.nulls(len(nulls), self.storage_type(field))
        with among_present(nulls):
            return with_nulls(self.encode_present(field, select(values, ~nulls)), nulls)

    def decode_column(self, field: UnischemaField, column: pa.Array, share: Share = work_alone) -> np.ndarray:
        nulls = find_nulls(column) if column.null_count else None
        if nulls is None:
            return self.decode_present(field, column)
        with among_present(nulls):
            return masked(self.decode_present(field, select(column, ~nulls)), nulls)

    def misfit(self, field: UnischemaField, takes: str) -> SchemaError:
        """The error for a field that this codec cannot store."""
        return SchemaError(
            f"Field {field.name!r} is {field.dtype_name} of shape {field.shape}, "
            f"but {type(self).__name__} stores {takes}"
        )
