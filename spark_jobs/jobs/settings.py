"""A job's settings, from a TOML file."""

import sys
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from unischema_io.arguments import did_you_mean

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KINDS = {
    bool: "true or false, without quotes",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    list: "a list of texts",
    dict: "a table",
}


@dataclass(frozen=True, repr=False)  # Storage options may hold secrets.
class Settings:
    """What every job takes: how to reach the source, how many tasks, and `write_dataset`'s options."""

    source_storage_options: dict[str, Any] = field(default_factory=dict)
    partitions: int | None = None
    mode: str = "error"
    partition_by: list[str] = field(default_factory=list)
    shuffle: bool = False
    seed: int | None = None
    row_group_size_mb: float | None = None
    compression: str = "auto"
    storage_options: dict[str, Any] = field(default_factory=dict)

    def write_options(self) -> dict[str, Any]:
        names = (
            "mode",
            "partition_by",
            "shuffle",
            "seed",
            "row_group_size_mb",
            "compression",
            "storage_options",
        )
        return {name: getattr(self, name) for name in names}


JobSettings = TypeVar("JobSettings", bound=Settings)


def load_settings(path: Path, kind: type[JobSettings]) -> JobSettings:
    """Raises `ValueError`, naming the file, for a key that is unknown or has a value of the wrong type."""
    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
    declared = {setting.name: setting.type for setting in fields(kind)}
    for name, value in given.items():
        if name not in declared:
            raise ValueError(f"{path} has the unknown key {name!r}. {did_you_mean(name, declared)}")
        if not _is_a(value, expected := _plain_type(declared[name])):
            raise ValueError(f"In {path}, {name} must be {_KINDS[expected]}.")
    for table in ("source_storage_options", "storage_options"):
        if misplaced := sorted(given.get(table, {}).keys() & declared.keys()):
            raise ValueError(f"In {path}, {misplaced[0]} must stand above the first [table].")
    return kind(**given)


def _plain_type(annotation: Any) -> type:
    return (
        get_args(annotation)[0] if isinstance(annotation, UnionType) else get_origin(annotation) or annotation
    )


def _is_a(value: Any, kind: type) -> bool:
    if kind is list:
        return type(value) is list and all(type(item) is str for item in value)
    return type(value) is kind or (kind is float and type(value) is int)
