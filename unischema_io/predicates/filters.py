"""Joins a reader's `predicate` and `filters` options into one predicate."""

import operator
from collections.abc import Callable
from typing import Any

from unischema_io.predicates.base import Joined, Predicate, coerce
from unischema_io.predicates.expressions import Column, arrow_membership

OPERATORS: dict[str, Callable[[Column, Any], Predicate]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": arrow_membership,
    "not in": lambda column, values: ~arrow_membership(column, values),
}


def as_predicate(predicate: Any = None, filters: Any = None) -> Predicate | None:
    """The predicate that keeps the rows which pass both, or None if neither was given.

    `filters` is a list of `(name, operator, value)` that must all hold, a list of such lists of which one
    must hold, or anything that `predicate` may be.
    """
    if isinstance(filters, list | tuple):
        filters = _from_tuples(filters) if filters else None
    parts = [coerce(part) for part in (predicate, filters) if part is not None]
    return Joined(True, parts) if len(parts) == 2 else next(iter(parts), None)


def _from_tuples(filters: Any) -> Predicate:
    groups = [filters] if _is_term(filters[0]) else filters
    for group in groups:
        if not isinstance(group, list | tuple) or not group or not all(map(_is_term, group)):
            raise ValueError(
                "filters must be a list of (name, operator, value), or a list of such lists. "
                f"Got {filters!r:.200}."
            )
    return Joined(False, [Joined(True, [_term(*term) for term in group]) for group in groups])


def _is_term(term: Any) -> bool:
    return isinstance(term, list | tuple) and len(term) == 3 and isinstance(term[0], str)


def _term(name: str, symbol: str, value: Any) -> Predicate:
    if symbol not in OPERATORS:
        raise ValueError(f"The filter on {name!r} has the operator {symbol!r}. Use one of {list(OPERATORS)}.")
    return OPERATORS[symbol](Column(name), value)
