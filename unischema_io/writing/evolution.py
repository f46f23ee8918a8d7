"""Whether rows of one schema can join a dataset of another, and the schema that results."""

from unischema_io.codecs import TensorCodec, codec_for
from unischema_io.codecs.registry import UnknownCodec, describe_codec, same_class
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField, shape_fits
from unischema_io.schema import Unischema


def schema_difference(old: Unischema, new: Unischema) -> list[str]:
    """Why rows of `new` cannot be appended to a dataset of `old`, a line per field. Empty if they can.

    The order of the fields may differ, and so may `nullable`. A free dimension takes a fixed one.
    """
    lines = [f"{name!r} is missing" for name in old.fields if name not in new.fields]
    for name, field in new.fields.items():
        if name not in old.fields:
            lines.append(f"{name!r} is not in the dataset")
        elif not _can_append(old.fields[name], field):
            lines.append(f"{name!r} is stored as {old.fields[name]!r}, not as {field!r}")
    return lines


def merge_schemas(old: Unischema, new: Unischema) -> Unischema:
    """The schema of a dataset of `old` after an append of `new`. Raises if `schema_difference` has lines."""
    if lines := schema_difference(old, new):
        raise SchemaError("The schema differs from the dataset's: " + "; ".join(lines))
    merged = []
    for field in old.fields.values():
        given = new.fields[field.name]
        # The stored codec may be a stand-in for a class that only `new` has.
        codec = given.codec if isinstance(field.codec, UnknownCodec) else field.codec
        merged.append(field._replace(codec=codec, nullable=field.nullable or given.nullable))
    return Unischema(old.name, merged)


def _can_append(old: UnischemaField, new: UnischemaField) -> bool:
    if _values_of(old) != _values_of(new) or not shape_fits(new.shape, old.shape):
        return False
    before, after = codec_for(old), codec_for(new)
    if before.storage_type(old) != after.storage_type(new):
        return False
    if isinstance(before, TensorCodec):  # The free dimensions decide the layout of a cell.
        return isinstance(after, TensorCodec) and old.shape == new.shape
    stored, given = describe_codec(before, old), describe_codec(after, new)
    if "." not in stored["name"]:  # The settings of our own codecs show in the column, or in each cell.
        return stored["name"] == given["name"]
    return same_class(stored["name"], given["name"]) and stored["settings"] == given["settings"]


def _values_of(field: UnischemaField) -> str:
    return field.dtype.name if field.dtype.kind in "Mm" else field.dtype_name
