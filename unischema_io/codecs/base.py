"""What the engine asks of a codec."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    from unischema_io.fields import UnischemaField

Values: TypeAlias = Sequence[Any] | np.ndarray | pa.Array

# `share(work, count)` calls `work(start, stop)` over ranges that cover `range(count)`, on idle threads too,
# and returns when all are done. Of several failures it raises the one from the earliest range.
Share = Callable[[Callable[[int, int], None], int], None]


def work_alone(work: Callable[[int, int], None], count: int) -> None:
    """The `Share` of a caller without a pool."""
    work(0, count)


class Codec(ABC):
    """Turns whole columns of a field's values into stored cells, and back."""

    @abstractmethod
    def storage_type(self, field: UnischemaField) -> pa.DataType:
        """The type of the stored column."""

    @abstractmethod
    def encode_column(self, field: UnischemaField, values: Values) -> pa.Array:
        """Check and encode. Raises `CellError` for the first value that would not come back unchanged."""

    @abstractmethod
    def decode_column(self, field: UnischemaField, column: pa.Array, share: Share = work_alone) -> np.ndarray:
        """The column as a batch holds it, masked if it has nulls. Raises `CellError` for a bad cell."""

    def logical_column(self, field: UnischemaField, column: pa.Array) -> pa.Array:
        """The column as predicates compare it. It differs where a type is stored as another."""
        return column

    def settings(self) -> dict[str, Any] | None:
        """What `from_settings` needs to make this codec again, as JSON values. None if JSON cannot say."""
        return {}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Codec:
        """The codec that a stored schema describes."""
        return cls(**settings)

    def encode(self, unischema_field: UnischemaField, value: Any) -> Any:
        """One value as it is stored."""
        return self.encode_column(unischema_field, [value])[0].as_py()

    def decode(self, unischema_field: UnischemaField, value: Any) -> Any:
        """One stored value, decoded."""
        stored = bytes(value) if isinstance(value, bytearray) else value
        return self.decode_column(unischema_field, pa.array([stored], self.storage_type(unischema_field)))[0]

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in (self.settings() or {}).items())
        return f"{type(self).__name__}({settings})"
