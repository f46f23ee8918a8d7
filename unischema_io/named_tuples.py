"""The named tuples in which rows and batches are handed out."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, ClassVar


class Record(tuple):
    """A named tuple whose names may be any text. `item["a name"]` reaches those that a dot cannot."""

    _fields: ClassVar[tuple[str, ...]] = ()
    _positions: ClassVar[dict[str, int]] = {}
    _padding = 0  # How many rows at the end of a batch are repeats.

    def __new__(cls, /, *values: Any, **named: Any) -> Record:
        rest = cls._fields[len(values) :]
        if len(values) > len(cls._fields) or named.keys() != set(rest):
            raise TypeError(f"Expected {cls._fields}, got {len(values)} by position and {tuple(named)}")
        return tuple.__new__(cls, (*values, *(named[name] for name in rest)))

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Record:
        return cls(*values)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, /, **changes: Any) -> Record:
        changed = type(self)(**{**self._asdict(), **changes})
        vars(changed).update(vars(self))
        return changed

    def __getitem__(self, key: Any) -> Any:
        return tuple.__getitem__(self, self._positions[key] if isinstance(key, str) else key)

    def __repr__(self) -> str:
        return f"Record({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._fields, tuple(self)), vars(self) or None


@lru_cache(maxsize=1024)
def record_type(names: tuple[str, ...]) -> type[Record]:
    """The class of records with these names. `tuple.__new__(cls, values)` is the fast way to make one."""
    # The getters of a real named tuple are written in C, and do not go through our `__getitem__`.
    numbered = namedtuple("numbered", [f"f{position}" for position in range(len(names))])  # type: ignore[misc]
    getters = {
        name: getattr(numbered, f"f{position}")
        for position, name in enumerate(names)
        if not (name.startswith("__") or name in vars(Record))
    }
    positions = {name: position for position, name in enumerate(names)}
    return type("Record", (Record,), {**getters, "_fields": names, "_positions": positions})


def _restore(names: tuple[str, ...], values: tuple[Any, ...]) -> Record:
    return tuple.__new__(record_type(names), values)


def as_mapping(item: Any) -> Mapping[str, Any] | None:
    """A dict, a named tuple or a Spark row, by its names."""
    if isinstance(item, Mapping):
        return item
    as_dict = getattr(item, "_asdict", None) or getattr(item, "asDict", None)
    return as_dict() if as_dict else None
