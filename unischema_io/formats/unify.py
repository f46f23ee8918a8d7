"""One schema for files whose own schemas may differ, and the conversion of their columns to it."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from unischema_io.arguments import first_repeat
from unischema_io.codecs.foreign import plain_type
from unischema_io.codecs.periods import frequency_of
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.formats.base import SCHEMA_KEY
from unischema_io.inference import schema_of_stored
from unischema_io.schema import Unischema


def unify(stored: Mapping[str, pa.Schema], declared: Mapping[str, Unischema]) -> Unischema:
    """Join the schemas of plain files and of our datasets, each keyed by its URL for messages."""
    known = [(url, field) for url, schema in declared.items() for field in schema.fields.values()]
    distinct: dict[str, pa.Schema] = {url: schema.as_arrow_schema() for url, schema in declared.items()}
    previous = None
    for url, schema in stored.items():
        if previous is None or not schema.equals(previous, check_metadata=True):
            distinct[url] = previous = schema
            known += [(url, field) for field in _carried_fields(schema)]
    columns = _join_columns(distinct)
    fields = dict(schema_of_stored(pa.schema(columns.values())).fields)
    first_seen: dict[str, tuple[str, UnischemaField]] = {}
    for url, field in known:
        field = field._replace(nullable=columns[field.name].nullable)
        first_url, first = first_seen.setdefault(field.name, (url, field))
        alone = Unischema("field", [field])
        if alone.to_json() != Unischema("field", [first]).to_json():
            raise SchemaError(
                f"Field {field.name!r} is {first} in {first_url} but {field} in {url}. {_ADVICE}"
            )
        if alone.as_arrow_schema()[0].type != columns[field.name].type:
            raise SchemaError(
                f"Field {field.name!r} is {field} in {url}, but other files store it as "
                f"{columns[field.name].type}. {_ADVICE}"
            )
        fields[field.name] = field
    return Unischema(next((schema.name for schema in declared.values()), "inferred_schema"), fields.values())


def widened(kind: pa.DataType) -> pa.DataType:
    """The type with 64-bit offsets, so that gathering more than 2 GB of it cannot overflow."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(kind.value_field.with_type(widened(kind.value_type)))
    if pa.types.is_string(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary(kind) else kind


_ADVICE = "Read these files separately, or rewrite some of them."


def _carried_fields(schema: pa.Schema) -> Iterable[UnischemaField]:
    """Other tools copy metadata along while they change columns, so only fields that still fit count."""
    if SCHEMA_KEY not in (schema.metadata or {}):
        return []
    carried = Unischema.from_json(schema.metadata[SCHEMA_KEY])
    actual = dict(zip(schema.names, schema.types, strict=True))
    return [carried.fields[c.name] for c in carried.as_arrow_schema() if actual.get(c.name) == c.type]


def _join_columns(schemas: Mapping[str, pa.Schema]) -> dict[str, pa.Field]:
    columns: dict[str, pa.Field] = {}
    origins: dict[str, str] = {}
    for url, schema in schemas.items():
        if (twice := first_repeat(schema.names)) is not None:
            raise SchemaError(f"{url} has two columns named {twice!r}. Rename one of them.")
        for column in schema:
            column = column.with_type(plain_type(column.type))
            before = columns.get(column.name, column)
            if (first := frequency_of(before)) != (own := frequency_of(column)):
                raise SchemaError(
                    f"Column {column.name!r} has the frequency {first} in {origins[column.name]} but {own} "
                    f"in {url}. {_ADVICE}"
                )
            joined = (
                before.with_nullable(before.nullable or column.nullable) if own else _join(before, column)
            )
            if joined is None:
                raise SchemaError(
                    f"Column {column.name!r} is {before.type} in {origins[column.name]} but {column.type} "
                    f"in {url}, and no type holds both unchanged. {_ADVICE}"
                )
            columns[column.name] = joined
            origins.setdefault(column.name, url)
    everywhere = set(columns).intersection(*(schema.names for schema in schemas.values()))
    return {name: c if name in everywhere else c.with_nullable(True) for name, c in columns.items()}


def _join(first: pa.Field, second: pa.Field) -> pa.Field | None:
    if first.type == second.type:
        return first.with_nullable(first.nullable or second.nullable)
    # pyarrow would turn decimals into floats and text into bytes. An integer that a float cannot hold
    # is caught when it is cast.
    if not _are_alike(first.type, second.type):
        return None
    try:
        return pa.unify_schemas([pa.schema([first]), pa.schema([second])], promote_options="permissive")[0]
    except pa.ArrowException:
        return None


def _are_alike(first: pa.DataType, second: pa.DataType) -> bool:
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        shared = [field for field in first if second.get_field_index(field.name) >= 0]
        return all(_are_alike(field.type, second.field(field.name).type) for field in shared)
    if first.num_fields == second.num_fields == 1:
        return _are_alike(first.field(0).type, second.field(0).type)
    return pa.null() in (first, second) or _family(first) == _family(second)


def _family(kind: pa.DataType) -> tuple[bool, bool]:
    return pa.types.is_decimal(kind), kind in (pa.string(), pa.large_string())
