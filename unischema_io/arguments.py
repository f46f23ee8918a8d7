"""Checks of what callers pass, so that every refusal is worded alike."""

import difflib
from collections.abc import Collection, Hashable, Iterable
from numbers import Integral
from typing import Any, TypeVar

Key = TypeVar("Key", bound=Hashable)


def whole_number(name: str, value: Any, least: int | None) -> int:
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())  # As 1e9 is.
    if isinstance(value, bool) or not is_whole:
        raise TypeError(f"{name} must be a whole number, but is {value!r}.")
    if least is not None and int(value) < least:
        raise ValueError(f"{name} must be {least} or more, but is {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}.")


def one_by_one(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The `*arguments` of a function that also takes them as one list."""
    is_list = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
    return tuple(arguments[0]) if is_list else arguments


def did_you_mean(name: object, known: Collection[str]) -> str:
    """Advice on a name that is not known: the nearest one, else all of them."""
    nearest = difflib.get_close_matches(str(name), known, n=1)
    nearest = nearest or difflib.get_close_matches(str(name).lower(), known, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from {list(known)!r:.600}." if known else "There is none to choose from."


def first_repeat(keys: Iterable[Key]) -> Key | None:
    """The first key that has come before, if any has."""
    seen: set[Key] = set()
    for key in keys:
        if key in seen:
            return key
        seen.add(key)
    return None


def unique_keys(pairs: list[tuple[Key, Any]]) -> dict[Key, Any]:
    """As `dict`, for parsers of documents. A repeated key is refused, since a value would be lost."""
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"it has the key {first_repeat(key for key, _ in pairs)!r} twice")
    return found
