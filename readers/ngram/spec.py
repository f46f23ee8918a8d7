"""What a window holds, and which rows may form one."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Number
from typing import Any

import numpy as np

from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.named_tuples import Record
from unischema_io.schema import Unischema, match_unischema_fields


@dataclass
class NGram:
    """As `schema_fields`, makes each item a window of consecutive rows: `{offset: record}`.

    `fields` gives each offset its fields, names or regular expressions. A window is left out where two
    neighbouring timestamps differ by more than `delta_threshold`. Without `timestamp_overlap`, a window
    starts after the last timestamp of the one before. No window crosses from one file to the next, nor, with
    `within_row_groups`, from one row group to the next.
    """

    fields: Mapping[int, Sequence[UnischemaField | str]]
    delta_threshold: Any
    timestamp_field: UnischemaField | str
    timestamp_overlap: bool = True
    within_row_groups: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.fields, Mapping) or not self.fields:
            raise ValueError(f"fields must map offsets to lists of fields, but is {self.fields!r}.")
        for offset, fields in self.fields.items():
            is_list = isinstance(fields, Sequence) and not isinstance(fields, str | UnischemaField)
            if not (isinstance(offset, Integral) and is_list):
                raise ValueError(
                    f"fields must map offsets to lists of fields, but has {offset!r}: {fields!r}."
                )
        self.fields = {int(offset): list(self.fields[offset]) for offset in sorted(self.fields)}
        threshold: Any = self.delta_threshold
        zero = datetime.timedelta() if isinstance(threshold, datetime.timedelta) else 0
        if not (isinstance(threshold, Number | datetime.timedelta) and self.delta_threshold >= zero):
            raise ValueError(f"delta_threshold must be a number or a duration from 0 up, not {threshold!r}.")
        if not isinstance(self.timestamp_field, UnischemaField | str):
            raise ValueError(f"timestamp_field must be a field or its name, but is {self.timestamp_field!r}.")
        for name in ("timestamp_overlap", "within_row_groups"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, but is {getattr(self, name)!r}.")

    @property
    def offsets(self) -> range:
        """Every offset of a window, also those that have no fields."""
        return range(min(self.fields), max(self.fields) + 1)

    @property
    def length(self) -> int:
        """The rows of a window."""
        return len(self.offsets)

    def resolve_regex_field_names(self, schema: Unischema) -> None:
        """Replace names and regular expressions with the schema's fields."""
        view = schema.create_schema_view
        stamps = list(view(self.timestamp_field).fields.values())
        if len(stamps) != 1:
            raise SchemaError(
                f"timestamp_field must match one field, but matches {[f.name for f in stamps]}."
            )
        self.fields = {offset: list(view(fields).fields.values()) for offset, fields in self.fields.items()}
        self.timestamp_field = stamps[0]

    def get_field_names_at_timestep(self, timestep: int) -> list[str]:
        """The names at an offset. A regular expression stands for itself until it is resolved."""
        return [field if isinstance(field, str) else field.name for field in self.fields.get(timestep, ())]

    def get_field_names_at_all_timesteps(self) -> list[UnischemaField | str]:
        """The fields of all offsets, each once. As in Petastorm these are fields, once resolved."""
        return list(dict.fromkeys(field for fields in self.fields.values() for field in fields))

    def get_schema_at_timestep(self, schema: Unischema, timestep: int) -> Unischema:
        """The part of `schema` that is at an offset."""
        names: list[str] = []
        for field in self.fields.get(timestep, ()):
            matches = [field] if isinstance(field, UnischemaField) else match_unischema_fields(schema, field)
            names += [match.name for match in matches if match.name in schema.fields]
        return schema.create_schema_view(names)

    def make_namedtuple(
        self, schema: Unischema, ngram_as_dicts: Mapping[int, Mapping[str, Any]]
    ) -> dict[int, Record]:
        """A window of records, from one of dicts."""
        return {
            offset: self.get_schema_at_timestep(schema, offset).make_namedtuple(**values)
            for offset, values in ngram_as_dicts.items()
        }
