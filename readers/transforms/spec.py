"""What a transform is, and what it does to a schema."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from unischema_io.arguments import check_choice
from unischema_io.codecs import ArrowCodec
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.readers.decode import field_named
from unischema_io.schema import Unischema


class TransformSpec:
    """A function on decoded rows or batches, and the fields that it adds, changes and removes.

    `make_reader` gives `func` a dict for each row. `make_batch_reader` gives it one batch at a time, as a
    dict of arrays (`batch_format="numpy"`) or a pandas frame (`"pandas"`); `"auto"` goes by how the function
    is written. `edit_fields` lists new and changed fields as `(name, numpy_dtype, shape, nullable)`.
    `removed_fields` are dropped after `func`, or `selected_fields` names those that stay, in order.
    """

    def __init__(
        self,
        func: Callable[[Any], Any] | None = None,
        edit_fields: Iterable[Sequence[Any]] | None = None,
        removed_fields: Iterable[str] | None = None,
        selected_fields: Iterable[str] | None = None,
        batch_format: Literal["auto", "numpy", "pandas"] = "auto",
    ) -> None:
        if func is not None and not callable(func):
            raise TypeError(f"func must be a function, but is {func!r}.")
        if removed_fields is not None and selected_fields is not None:
            raise ValueError("Give removed_fields or selected_fields, but not both.")
        check_choice("batch_format", batch_format, ("auto", "numpy", "pandas"))
        self.func, self.batch_format = func, batch_format
        self.edit_fields = list(edit_fields or ())
        self.removed_fields = _names(removed_fields or ())
        self.selected_fields = None if selected_fields is None else _names(selected_fields)

    def unchecked(self, field: UnischemaField, values: Any) -> np.ndarray | None:
        """For subclasses: the column of a field outside `edit_fields`, if its values may pass unchecked."""
        return None


def edit_field(
    name: str, numpy_dtype: Any, shape: Sequence[int | None], nullable: bool = False
) -> tuple[str, Any, Sequence[int | None], bool]:
    """An entry of a `TransformSpec`'s `edit_fields`: a field that its function adds or changes."""
    return name, numpy_dtype, shape, nullable


def transform_schema(schema: Unischema, transform_spec: TransformSpec) -> Unischema:
    """The schema after a transform. Edited fields lose their codec, and move to the end with the new ones."""
    edited = [_field_of(entry) for entry in transform_spec.edit_fields]
    names = {field.name for field in edited}
    whole = Unischema(schema.name, [*(f for f in schema.fields.values() if f.name not in names), *edited])
    if transform_spec.selected_fields is None:
        kept = [field for name, field in whole.fields.items() if name not in transform_spec.removed_fields]
    else:
        kept = [field_named(whole, name, "selected_fields") for name in transform_spec.selected_fields]
    return Unischema(f"{schema.name}_transformed", kept)


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _field_of(entry: Sequence[Any]) -> UnischemaField:
    if isinstance(entry, UnischemaField):
        return entry
    if not isinstance(entry, tuple | list) or len(entry) not in (3, 4):
        raise SchemaError(
            f"edit_fields is a list of (name, numpy_dtype, shape, nullable), but one entry is {entry!r}."
        )
    name, numpy_dtype, shape, nullable = edit_field(*entry)
    field = UnischemaField(name, numpy_dtype, shape, None, nullable)
    # A schema wants a codec for objects, though these are never stored.
    return field._replace(codec=ArrowCodec(pa.null())) if field.numpy_dtype is np.object_ else field
