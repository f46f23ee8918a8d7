"""Hive folders: `field=value`, escaped as Spark does it."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from unischema_io.codecs import codec_for
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"

_NEEDS_ESCAPE = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_ZONE = re.compile(r":\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$")


def escape(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: f"%{ord(match[0]):02X}", text)


def folder_name(field: str, text: str | None) -> str:
    """Spark cannot read `field=`, so the empty string shares null's folder. The manifest tells them apart."""
    name, value = escape(field), escape(text) if text else NULL_FOLDER
    if name.startswith((".", "_")):
        name = _escape_first(name)
    if text == NULL_FOLDER:
        value = _escape_first(value)
    return f"{name}={value}"


def _escape_first(text: str) -> str:
    return f"%{ord(text[0]):02X}{text[1:]}"


def folder_of(partition: Mapping[str, str | None]) -> list[str]:
    return [folder_name(field, text) for field, text in partition.items()]


def parse_folders(relative_folder: str) -> dict[str, str | None]:
    """The values that the Hive folders on a path stand for."""
    pairs = (name.partition("=") for name in relative_folder.split("/"))
    return {
        unquote(field): None if text == NULL_FOLDER else unquote(text)
        for field, equals, text in pairs
        if field and equals
    }


def check_partition_field(field: UnischemaField) -> None:
    kind = codec_for(field).storage_type(field)
    tests = ("string", "large_string", "integer", "floating", "boolean", "date", "timestamp", "decimal")
    if field.shape or not any(getattr(pa.types, f"is_{test}")(kind) for test in tests):
        raise SchemaError(
            f"Cannot partition by {field.name!r}: a folder name can hold a "
            "string, number, boolean, date or timestamp"
        )


def partition_array(field: UnischemaField, texts: Sequence[str | None]) -> pa.Array:
    """The stored values that folder texts stand for."""
    kind = codec_for(field).storage_type(field)
    strings = _string_array(texts)
    try:
        if pa.types.is_timestamp(kind) and not any(_ZONE.search(text) for text in texts if text):
            return strings.cast(pa.timestamp(kind.unit)).cast(kind)
        return strings.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise SchemaError(f"A folder name does not fit the partition field {field.name!r}: {error}") from None


def infer_partition_field(name: str, texts: Sequence[str | None]) -> UnischemaField:
    """The field for someone else's folders: an integer only if no text would change, so `007` stays text."""
    known = {text for text in texts if text is not None}
    integers = known and all(
        _CANONICAL_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 for text in known
    )
    return UnischemaField(name, np.int64 if integers else np.str_, (), nullable=None in texts)


def _string_array(texts: Sequence[str | None]) -> pa.Array:
    """What `pa.array` gives, without its import of pandas."""
    cells = [(text or "").encode() for text in texts]
    offsets = np.cumsum([0, *map(len, cells)], dtype=np.int32)
    valid = np.packbits(np.array([text is not None for text in texts], bool), bitorder="little")
    return pa.Array.from_buffers(
        pa.string(), len(cells), list(map(pa.py_buffer, (valid, offsets, b"".join(cells))))
    )
