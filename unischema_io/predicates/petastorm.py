"""Petastorm's predicates, with its arguments and its two-valued logic, in which a null is just None."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import md5
from itertools import accumulate
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.codecs.types import is_text
from unischema_io.errors import SchemaError
from unischema_io.predicates.base import Predicate, PredicateBase, coerce
from unischema_io.predicates.comparisons import Membership
from unischema_io.predicates.decoded import DecodedTest
from unischema_io.predicates.expressions import listed, two_valued
from unischema_io.predicates.items import SharesItem, item_type_of
from unischema_io.predicates.literals import TEXT, exact
from unischema_io.predicates.nodes import IsTrue, Junction, Node, Not
from unischema_io.predicates.operands import Operand
from unischema_io.predicates.scales import Scale, scale_of
from unischema_io.schema import Unischema

BUCKETS = 2**63 - 1


class _OnOneField(PredicateBase):
    _field: str

    def get_fields(self) -> set[str]:
        return {self._field}


class in_set(_OnOneField):
    """Keep a row if the field's value equals one of `inclusion_values`, as Python compares them."""

    def __init__(self, inclusion_values: Iterable[Any], predicate_field: str) -> None:
        self._values, self._field = set(inclusion_values), predicate_field

    def do_include(self, values: Mapping[str, Any]) -> bool:
        return values[self._field] in self._values

    def _compile(self, schema: Unischema) -> Node:
        operand = Operand(schema, self._field)
        if operand.scale is None:
            return super()._compile(schema)
        values = _values_of_kind(self._values, operand.scale, operand, operand.type)
        return two_valued(operand, Membership(operand, values), on_null=None in self._values)


class in_intersection(_OnOneField):
    """Keep a row if its array has an item among `inclusion_values`. A null has no items."""

    def __init__(self, inclusion_values: Iterable[Any], _predicate_field: str) -> None:
        self._values, self._field = set(inclusion_values), _predicate_field

    def do_include(self, values: Mapping[str, Any]) -> bool:
        return self._shares_item(values[self._field])

    def _compile(self, schema: Unischema) -> Node:
        operand = Operand(schema, self._field)
        if operand.scale is not None:
            raise SchemaError(
                f"in_intersection needs arrays, but {self._field!r} holds single values. Use in_set."
            )
        item_type = item_type_of(operand)
        if item_type is not None and (scale := scale_of(item_type)):
            return SharesItem(operand, scale, _values_of_kind(self._values, scale, operand, item_type))
        return DecodedTest([operand], self._judge, ("intersection", self._values), user_code=False)

    def _judge(self, cells: list[Any]) -> np.ndarray:
        return np.array([self._shares_item(cell) for cell in cells], bool)

    def _shares_item(self, cell: Any) -> bool:
        if cell is None:
            return False
        items = cell.compressed() if isinstance(cell, np.ma.MaskedArray) else np.ravel(cell)
        if items.dtype.kind in "mM":  # Equal times in different units need not hash alike.
            return not set(map(exact, self._values)).isdisjoint(map(exact, items[~np.isnat(items)]))
        return not self._values.isdisjoint(items.tolist())


class in_lambda(PredicateBase):
    """Keep a row if `predicate_func(*values)` is true. `state_arg`, unless None, is passed last."""

    def __init__(
        self, predicate_fields: Sequence[str], predicate_func: Callable[..., Any], state_arg: Any = None
    ) -> None:
        if not isinstance(predicate_fields, list | tuple):
            raise ValueError(f"predicate_fields must be a list of names, not {predicate_fields!r:.80}.")
        self._fields, self._function = list(predicate_fields), predicate_func
        self._state = () if state_arg is None else (state_arg,)

    def get_fields(self) -> set[str]:
        return set(self._fields)

    def do_include(self, values: Mapping[str, Any]) -> Any:
        return self._function(*[values[name] for name in self._fields], *self._state)


class in_negate(PredicateBase):
    """Keep exactly the rows that `predicate` does not keep, also where a null is the reason."""

    def __init__(self, predicate: Any) -> None:
        self._predicate = _checked(predicate)

    def get_fields(self) -> set[str]:
        return set(self._predicate.get_fields())

    def do_include(self, values: Mapping[str, Any]) -> bool:
        return not self._predicate.do_include(values)

    def _compile(self, schema: Unischema) -> Node:
        return Not(IsTrue(coerce(self._predicate)._compile(schema)))


class in_reduce(PredicateBase):
    """Keep a row if `reduce_func`, such as `all` or `any`, is true of the list of the predicates' answers."""

    def __init__(self, predicate_list: Iterable[Any], reduce_func: Callable[[list[Any]], Any]) -> None:
        self._predicates, self._reduce = [_checked(predicate) for predicate in predicate_list], reduce_func

    def get_fields(self) -> set[str]:
        return {name for predicate in self._predicates for name in predicate.get_fields()}

    def do_include(self, values: Mapping[str, Any]) -> Any:
        return self._reduce([predicate.do_include(values) for predicate in self._predicates])

    def _compile(self, schema: Unischema) -> Node:
        if self._reduce in (all, np.all, any, np.any):
            parts = (coerce(predicate)._compile(schema) for predicate in self._predicates)
            return IsTrue(Junction(self._reduce in (all, np.all), parts))
        if not all(hasattr(predicate, "do_include") for predicate in self._predicates):
            raise TypeError("in_reduce takes col conditions only with all or any. Join them with &, | and ~.")
        return super()._compile(schema)


class in_pseudorandom_split(_OnOneField):
    """Keep one of several disjoint subsets, chosen by a hash of the field's value.

    The subsets have about the sizes in `fraction_list`, and hold the same rows as Petastorm's.
    """

    def __init__(self, fraction_list: Sequence[float], subset_index: int, predicate_field: str) -> None:
        if not 0 <= subset_index < len(fraction_list):
            raise ValueError(f"subset_index must be from 0 to {len(fraction_list) - 1}, not {subset_index}.")
        edges = [0, *accumulate(fraction_list)][subset_index : subset_index + 2]
        self._low, self._high = (ceil(edge * (BUCKETS - 1)) for edge in edges)
        self._field = predicate_field

    def do_include(self, values: Mapping[str, Any]) -> bool:
        return bool(self._judge([values[self._field]])[0])

    def _compile(self, schema: Unischema) -> Node:
        source = "split", self._low, self._high
        return DecodedTest([Operand(schema, self._field)], self._judge, source, user_code=False)

    def _judge(self, cells: list[Any]) -> np.ndarray:
        digests = (md5(_text(cell).encode(), usedforsecurity=False).digest() for cell in cells)
        return np.array([self._low <= int.from_bytes(d, "big") % BUCKETS < self._high for d in digests], bool)


def _values_of_kind(literals: set[Any], scale: Scale, operand: Operand, logical: pa.DataType) -> list[Any]:
    """The exact values of the literals that Python could find equal to a value of this field."""
    present = [literal for literal in listed(literals) if literal is not None]
    if scale.kind == TEXT:
        declared = operand.field.numpy_dtype
        holds_str = is_text(logical) if declared is np.object_ else declared is np.str_
        present = [literal for literal in present if isinstance(literal, str) == holds_str]
    return [value for kind, value in map(exact, present) if scale.takes(kind)]


def _checked(predicate: Any) -> Any:
    if isinstance(predicate, Predicate) or hasattr(predicate, "do_include"):
        return predicate
    try:
        return coerce(predicate)
    except TypeError as error:
        raise ValueError(str(error)) from None  # The type that Petastorm raises.


def _text(value: Any) -> str:
    """`str` of the value as a scalar of NumPy 1.26. Later versions print some floats differently."""
    if isinstance(value, str):
        return value.rstrip("\0")
    if isinstance(value, bytes):
        return repr(bytes(value).rstrip(b"\0"))
    if isinstance(value, np.floating):
        if value == 0 or 1e-4 <= abs(float(value)) < 1e16:
            return np.format_float_positional(value, trim="0")
        return np.format_float_scientific(value, trim="-")
    return str(value)
