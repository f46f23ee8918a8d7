"""The schema of a dataset: its fields, their stored form and their JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, MutableMapping
from typing import Any

import pyarrow as pa

from unischema_io.arguments import did_you_mean
from unischema_io.codecs import Codec, codec_for
from unischema_io.codecs.faults import CONVERSION_ERRORS
from unischema_io.codecs.foreign import field_of_stored
from unischema_io.codecs.registry import describe_codec, restore_codec
from unischema_io.codecs.reinterpret import reinterpret
from unischema_io.codecs.types import spark_type_of
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.named_tuples import Record, record_type

_JSON_VERSION = 1
_DAMAGE = (*CONVERSION_ERRORS, LookupError, AttributeError, OSError, RecursionError)


class Unischema:
    """A named, ordered set of fields. Each is in `fields`, and is an attribute where its name allows."""

    def __init__(self, name: str, fields: Iterable[UnischemaField]) -> None:
        self.name = name
        self.fields: dict[str, UnischemaField] = {}
        for field in fields:
            if not isinstance(field, UnischemaField):
                raise SchemaError(f"Schema {name!r} takes a list of UnischemaField, but one is {field!r}")
            if field.name in self.fields:
                raise SchemaError(f"Schema {name!r} has two fields named {field.name!r}")
            if not isinstance(field.codec, Codec | None):
                raise SchemaError(
                    f"Field {field.name!r}: {field.codec!r} is not a codec. Give an instance, such as "
                    "NdarrayCodec(), and derive your own from DataframeColumnCodec"
                )
            codec_for(field).storage_type(field)  # Raises if the codec does not fit the field.
            self.fields[field.name] = field

    def __getattr__(self, name: str) -> UnischemaField:
        fields = vars(self).get("fields", {})  # Absent while unpickling.
        if name not in fields:
            raise AttributeError(f"The schema has no field {name!r}")
        return fields[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unischema) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash((self.name, *self.fields))

    def __repr__(self) -> str:
        lines = "".join(f"    {field!r},\n" for field in self.fields.values())
        return f"Unischema({self.name!r}, [\n{lines}])"

    def to_json(self) -> str:
        """The schema as it is stored with a dataset."""
        fields = [
            {
                "name": field.name,
                "dtype": field.dtype_name,
                "shape": field.shape,
                "codec": None if field.codec is None else describe_codec(field.codec, field),
                "nullable": field.nullable,
            }
            for field in self.fields.values()
        ]
        return json.dumps({"version": _JSON_VERSION, "name": self.name, "fields": fields})

    @classmethod
    def from_json(cls, text: str | bytes) -> Unischema:
        """The inverse of `to_json`. It imports nothing, and a codec that is unknown fails only when used."""
        try:
            stored = json.loads(text)
            if stored["version"] > _JSON_VERSION:
                raise SchemaError(
                    f"The schema has version {stored['version']}. Upgrade unischema-io to read it"
                )
            return cls(stored["name"], map(_restore_field, stored["fields"]))
        except SchemaError:
            raise
        except _DAMAGE as error:
            raise SchemaError(f"The stored schema is damaged: {error!r}") from error

    def create_schema_view(self, fields: Iterable[UnischemaField | str] | UnischemaField | str) -> Unischema:
        """A schema of some fields, in the order asked for, given as fields, names or regular expressions.

        A field object may bring its own codec or shape, if the stored column stays the same.
        """
        chosen: dict[str, UnischemaField] = {}
        for wanted in [fields] if isinstance(fields, str | UnischemaField) else fields:
            if isinstance(wanted, UnischemaField):
                if wanted.name not in self.fields:
                    raise self._no_such_field(wanted.name)
                chosen[wanted.name] = reinterpret(self.fields[wanted.name], wanted)
                continue
            if not isinstance(wanted, str | re.Pattern):
                raise SchemaError(
                    f"Choose fields by UnischemaField, name or regular expression, not {wanted!r}"
                )
            matches = _matches(self, wanted)
            if not matches:
                raise self._no_such_field(wanted if isinstance(wanted, str) else wanted.pattern)
            for field in matches:
                chosen.setdefault(field.name, field)
        return Unischema(self.name, chosen.values())

    def _no_such_field(self, name: str) -> SchemaError:
        return SchemaError(f"No field matches {name!r}. {did_you_mean(name, self.fields)}")

    def as_arrow_schema(self) -> pa.Schema:
        """The stored columns."""
        columns = [(field, codec_for(field).storage_type(field)) for field in self.fields.values()]
        return pa.schema([pa.field(f.name, kind, f.nullable or kind == pa.null()) for f, kind in columns])

    def as_spark_schema(self) -> Any:
        """The stored columns as Spark sees them, a `StructType`."""
        return spark_type_of(pa.struct(self.as_arrow_schema()))

    def make_namedtuple(self, /, **values: Any) -> Record:
        """A row of this schema, from a value for each field."""
        return record_type(tuple(self.fields))(**values)

    def make_namedtuple_tf(self, /, *values: Any, **named: Any) -> Record:
        """As `make_namedtuple`, but values may come by position too."""
        return record_type(tuple(self.fields))(*values, **named)

    @classmethod
    def from_arrow_schema(cls, parquet_dataset: Any, omit_unsupported_fields: bool = True) -> Unischema:
        """The schema with which a `pa.Schema`, or a Parquet dataset, is read. No type is unsupported."""
        arrow_schema = getattr(parquet_dataset, "schema", parquet_dataset)
        if isinstance(arrow_schema, Unischema):  # That of a `reader.dataset`.
            arrow_schema = arrow_schema.as_arrow_schema()
        return cls("inferred_schema", map(field_of_stored, arrow_schema))


def match_unischema_fields(
    schema: Unischema, field_regex: Iterable[str] | str | None
) -> list[UnischemaField]:
    """The fields whose whole name matches one of the regular expressions, in the schema's order."""
    patterns = [field_regex] if isinstance(field_regex, str) else field_regex or ()
    names = {field.name for pattern in patterns for field in _matches(schema, pattern)}
    return [field for field in schema.fields.values() if field.name in names]


def insert_explicit_nulls(unischema: Unischema, row_dict: MutableMapping[str, Any]) -> None:
    """Set the nullable fields that a row lacks to None. A lacking field that is not nullable is an error."""
    for name, field in unischema.fields.items():
        if name not in row_dict:
            if not field.nullable:
                raise SchemaError(f"The row lacks the field {name!r}, which is not nullable")
            row_dict[name] = None


def _matches(schema: Unischema, pattern: str | re.Pattern[str]) -> list[UnischemaField]:
    if pattern in schema.fields:
        return [schema.fields[str(pattern)]]
    try:
        return [field for name, field in schema.fields.items() if re.fullmatch(pattern, name)]
    except re.error as error:
        raise SchemaError(f"{pattern!r} is no field's name, and no regular expression: {error}") from error


def _restore_field(stored: dict[str, Any]) -> UnischemaField:
    codec = None if stored["codec"] is None else restore_codec(stored["codec"])
    return UnischemaField(stored["name"], stored["dtype"], stored["shape"], codec, stored["nullable"])
