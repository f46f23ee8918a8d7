"""Codecs in a stored schema: a name and JSON settings. Nothing is imported or run to find one."""

import json
from collections.abc import Iterator
from typing import Any, NoReturn

import pyarrow as pa

from unischema_io.codecs.base import Codec, Share, Values, work_alone
from unischema_io.codecs.types import type_from_text, type_to_text
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField

_OURS = "unischema_io.codecs."


class UnknownCodec(Codec):
    """Stands in for a stored codec that this process cannot make, so that other fields can be read."""

    def __init__(self, description: dict[str, Any], problem: str) -> None:
        self.description, self.problem = description, problem

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        return type_from_text(self.description["column"])

    def encode_column(self, field: UnischemaField, values: Values) -> NoReturn:
        raise SchemaError(f"{self._problem(field)} Or pass a schema whose field has that codec")

    def decode_column(self, field: UnischemaField, column: pa.Array, share: Share = work_alone) -> NoReturn:
        raise SchemaError(
            f"{self._problem(field)} Or pass schema_fields with a UnischemaField that has the codec, "
            "leave the field out, or read its stored form with decode=False"
        )

    def _problem(self, field: UnischemaField) -> str:
        return f"Field {field.name!r} was written with the codec {self.description['name']}, {self.problem}."

    def __repr__(self) -> str:
        return f"UnknownCodec({self.description['name']!r})"


def codec_name(kind: type) -> str:
    """Our codecs go by their class name, and a user's by its module too."""
    return kind.__name__ if kind.__module__.startswith(_OURS) else f"{kind.__module__}.{kind.__qualname__}"


def describe_codec(codec: Codec, field: UnischemaField) -> dict[str, Any]:
    """The codec as JSON values. The column's type lets a reader without the codec carry the column."""
    if isinstance(codec, UnknownCodec):
        return codec.description
    description = {"name": codec_name(type(codec)), "settings": json.loads(json.dumps(codec.settings()))}
    return {**description, "column": type_to_text(codec.storage_type(field))}


def restore_codec(description: dict[str, Any]) -> Codec:
    """The inverse of `describe_codec`, among the classes that are defined by now."""
    name, settings = description["name"], description["settings"]
    known = {codec_name(kind): kind for kind in _subclasses(Codec)}  # Of redefinitions, the last wins.
    found = known.get(name)
    if found is None:
        namesakes = [kind for other, kind in known.items() if same_class(name, other)]
        found = namesakes[0] if len(namesakes) == 1 else None
    if settings is None:
        return UnknownCodec(description, "whose attributes are not JSON. Give it settings() and write again")
    if found is None:
        return UnknownCodec(description, "which is not defined here. Import it before you open the dataset")
    try:
        return found.from_settings(settings)
    except (TypeError, ValueError, KeyError) as error:
        return UnknownCodec(description, f"which refuses the stored settings {settings} ({error}). Update it")


def same_class(name: str, other: str) -> bool:
    """Whether two stored names mean one codec. A script's class, in `__main__`, may be imported later."""
    (module, _, last), (other_module, _, other_last) = name.rpartition("."), other.rpartition(".")
    from_script = not {module, other_module}.isdisjoint({"__main__", "__mp_main__"})
    return name == other or (last == other_last and from_script and bool(module and other_module))


def _subclasses(base: Any) -> Iterator[type[Codec]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)
