"""Reading a stored column through a field that the user declares."""

import numpy as np
import pyarrow as pa

from unischema_io.codecs import CompressedImageCodec, ListCodec, ScalarCodec, TensorCodec, codec_for
from unischema_io.codecs.converting import ConvertingCodec
from unischema_io.codecs.registry import UnknownCodec, codec_name
from unischema_io.codecs.tensor import has_header
from unischema_io.codecs.types import is_bytes, is_text
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField


def reinterpret(stored: UnischemaField, given: UnischemaField) -> UnischemaField:
    """The field that reads the column of `stored`, with whatever `given` says that is news."""
    if given.codec is None and given.shape in ((), stored.shape):
        return _in_type_of(given, stored)
    before = codec_for(stored)
    column = before.storage_type(stored)
    is_opaque = isinstance(before, ScalarCodec) and stored.numpy_dtype is np.bytes_
    wants_files = isinstance(before, CompressedImageCodec) and given.numpy_dtype is np.bytes_
    if (
        is_opaque
        or wants_files
        or (given.codec is not None and (_is_users(before) or _is_users(given.codec)))
    ):
        # Only the user knows what these cells mean.
        field = given._replace(nullable=stored.nullable)
    elif isinstance(before, ScalarCodec) and isinstance(given.codec, ScalarCodec) and not given.shape:
        field = given._replace(nullable=stored.nullable)
        return field if _fits(field, stored) else stored
    elif given.codec is not None and given.dtype_name != stored.dtype_name:
        raise _misfit(stored, given)
    elif given.shape == stored.shape:
        return stored
    else:
        field = stored._replace(shape=given.shape, codec=before)
        if isinstance(before, ListCodec) and len(given.shape) != len(stored.shape):
            field = field._replace(codec=ListCodec(column))
        if isinstance(before, TensorCodec) and not _same_layout(stored, field):
            raise _misfit(stored, given)
        field = _in_type_of(given, field)
    if not _fits(field, stored):
        raise _misfit(stored, given)
    return field


def _in_type_of(given: UnischemaField, stored: UnischemaField) -> UnischemaField:
    """The field that converts the values of `stored`, and refuses one that would change."""
    is_same = given.dtype_name in ("object", stored.dtype_name, stored.dtype.name)
    if is_same or given.numpy_dtype is stored.dtype.type:  # A time without a unit takes the stored one.
        return stored
    before = codec_for(stored)
    column = before.storage_type(stored)
    # Times that are stored as bare counts must not be taken for counts of another unit.
    may_be_counts = stored.dtype.kind in "Mm" and not pa.types.is_temporal(column)
    if isinstance(before, ScalarCodec | ListCodec) and not may_be_counts:
        field = stored._replace(numpy_dtype=given.numpy_dtype, codec=type(before)(column))
    elif isinstance(before, TensorCodec) and {given.dtype.kind, stored.dtype.kind} <= set("biufc"):
        field = stored._replace(numpy_dtype=given.numpy_dtype, codec=ConvertingCodec(stored.dtype.name))
    else:
        raise _misfit(stored, given)
    if not _fits(field, stored):
        raise _misfit(stored, given)
    return field


def _is_users(codec: object) -> bool:
    return isinstance(codec, UnknownCodec) or "." in codec_name(type(codec))


def _same_layout(stored: UnischemaField, field: UnischemaField) -> bool:
    """Bare bytes do not say whether they start with a shape, or with how many dimensions."""
    return has_header(stored) == has_header(field) and (
        not has_header(field) or len(stored.shape) == len(field.shape)
    )


def _fits(field: UnischemaField, stored: UnischemaField) -> bool:
    try:
        wanted = codec_for(field).storage_type(field)
    except SchemaError:
        return False
    column = codec_for(stored).storage_type(stored)
    if all(map(pa.types.is_fixed_size_binary, (wanted, column))):
        return wanted == column
    return wanted == column or any(is_kind(wanted) and is_kind(column) for is_kind in (is_bytes, is_text))


def _misfit(stored: UnischemaField, given: UnischemaField) -> SchemaError:
    column = codec_for(stored).storage_type(stored)
    return SchemaError(f"{given!r} cannot read the stored column, which is {column}, from {stored!r}")
