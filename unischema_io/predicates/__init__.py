"""Row selection: what users write, how it is evaluated on columns, and how it prunes by statistics."""

from unischema_io.predicates.base import BoundPredicate, Predicate, PredicateBase
from unischema_io.predicates.expressions import Column, col
from unischema_io.predicates.filters import as_predicate
from unischema_io.predicates.petastorm import (
    in_intersection,
    in_lambda,
    in_negate,
    in_pseudorandom_split,
    in_reduce,
    in_set,
)
from unischema_io.predicates.statistics import Statistics

__all__ = [
    "BoundPredicate",
    "Column",
    "Predicate",
    "PredicateBase",
    "Statistics",
    "as_predicate",
    "col",
    "in_intersection",
    "in_lambda",
    "in_negate",
    "in_pseudorandom_split",
    "in_reduce",
    "in_set",
]
