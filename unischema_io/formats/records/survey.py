"""A schema for other tools' records, from the forms that their features were seen to take."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from unischema_io._native import RecordSurvey
from unischema_io.codecs import ListCodec, SparseCodec
from unischema_io.codecs.mxnet import DTYPES, MxnetArrayCodec
from unischema_io.fields import UnischemaField
from unischema_io.formats.records.slots import Place, Section, Type

_DTYPES = {
    Type.FLOAT32: np.float32,
    Type.FLOAT64: np.float64,
    Type.INT32: np.int32,
    Type.INT64: np.int64,
    Type.UINT64: np.uint64,
    Type.BYTES: np.bytes_,
    Type.TEXT: np.str_,
}
_MAJORITY = 2 / 3


class Form(NamedTuple):
    section: int
    key: str
    type: int
    is_sparse: bool
    flavour: int  # For an NDArray, its dtype's code plus one, if known. For binary data, 1 if it is an image.
    records: int
    least: list[int]  # The count of values, then the shape.
    most: list[int]


class Findings(NamedTuple):
    """What some records showed. It is JSON."""

    schema: str  # The one that the first record carries, if it does.
    records: int
    forms: list[Any]

    @classmethod
    def of(cls, survey: RecordSurvey) -> "Findings":
        forms = [Form(section, text_of(key), *rest) for section, key, *rest in survey.forms()]
        return cls(text_of(survey.schema), survey.records, forms)

    @classmethod
    def joined(cls, parts: Sequence["Findings"]) -> "Findings":
        counts: Counter[Form] = Counter()
        for form in (Form(*form) for part in parts for form in part.forms):
            sizes: Any = {"least": tuple(form.least), "most": tuple(form.most)}
            counts[form._replace(records=0, **sizes)] += form.records
        forms = [form._replace(records=records) for form, records in counts.items()]
        return cls(parts[0].schema if parts else "", sum(part.records for part in parts), forms)

    @property
    def fixes_the_size(self) -> bool:
        """Whether the schema of an exact survey leaves a record no room to grow, but in a label's varint."""
        return bool(self.forms) and all(
            form.records == self.records
            and not form.is_sparse
            and (form.type in (Type.FLOAT32, Type.FLOAT64) or (form.type, form.most[0]) == (Type.INT32, 1))
            for form in self.forms
        )


class Seen(NamedTuple):
    """One feature."""

    place: Place
    forms: list[Form]
    is_optional: bool

    @property
    def is_image(self) -> bool:
        """A broken file among the images does not change what they are."""
        images = sum(form.records for form in self.forms if form.type == Type.BYTES and form.flavour)
        return 2 * images > sum(form.records for form in self.forms)


def text_of(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def features_seen(findings: Findings, by_majority: bool) -> Iterator[Seen]:
    """`by_majority` leaves out the forms that few records have, so that those records are bad ones."""
    by_place = defaultdict(list)
    for form in findings.forms:
        by_place[Place(Section(form.section), form.key)].append(form)
    for place, forms in sorted(by_place.items()):
        share = _records(forms) / findings.records
        if not by_majority or place.section == Section.HEADER:
            yield Seen(place, _of_commonest_type(forms), share < 1 or by_majority)
        elif share > 1 - _MAJORITY + 1e-9:
            forms = _of_commonest_type(forms)
            usual = max(forms, key=lambda form: form.records)
            is_regular = usual.type != Type.BYTES and usual.records >= _MAJORITY * _records(forms)
            yield Seen(place, [usual] if is_regular else forms, share < _MAJORITY)


def field_for(name: str, seen: Seen, is_vector: bool = False) -> UnischemaField:
    """`is_vector` keeps a single value from becoming a scalar."""
    forms, usual = seen.forms, max(seen.forms, key=lambda form: form.records)
    if usual.type == Type.ARRAY:
        return _array_field(name, seen)
    dtype = _DTYPES[Type(max(form.type for form in forms))]
    if usual.is_sparse:
        size = min(prod(usual.most[1:]), 2**63 - 1)
        return UnischemaField(name, dtype, (size,), SparseCodec(), seen.is_optional)
    count, *shape = _sizes(forms)
    if usual.type >= Type.BYTES:
        if count == 1:
            return UnischemaField(name, dtype, (), None, seen.is_optional)
        return UnischemaField(name, dtype, (count or None,), ListCodec(), seen.is_optional)
    is_true = shape.count(None) == 1 or (None not in shape and prod(size or 0 for size in shape) == count)
    if not shape or 0 in shape or not is_true:
        shape = [] if count == 1 and not is_vector else [count or None]
    return UnischemaField(name, dtype, shape, None, seen.is_optional)


def _records(forms: Iterable[Form]) -> int:
    return sum(form.records for form in forms)


def _of_commonest_type(forms: list[Form]) -> list[Form]:
    by_type = defaultdict(list)
    for form in forms:
        by_type[Type.INT64 if form.type == Type.UINT64 else form.type, form.is_sparse].append(form)
    chosen = max(by_type.values(), key=lambda own: (not all(map(_is_empty, own)), _records(own)))
    if chosen[0].is_sparse:
        return chosen
    return chosen + [
        form._replace(type=chosen[0].type) for form in forms if _is_empty(form) and form not in chosen
    ]


def _is_empty(form: Form) -> bool:
    """Writers often guess the type of an empty list, so it says nothing."""
    return not form.most[0] and not form.is_sparse


def _sizes(forms: list[Form]) -> list[int | None]:
    """The count and, if all have one rank, the shape. What varies is None."""
    bounds = [sizes for form in forms for sizes in (form.least, form.most)]
    if len(set(map(len, bounds))) > 1:
        bounds = [sizes[:1] for sizes in bounds]
    return [axis[0] if len(set(axis)) == 1 and axis[0] >= 0 else None for axis in zip(*bounds, strict=True)]


def _array_field(name: str, seen: Seen) -> UnischemaField:
    kinds = {(form.flavour - 1, len(form.most)) for form in seen.forms}
    dtype = DTYPES.get(kinds.pop()[0]) if len(kinds) == 1 else None
    if dtype is None:
        return UnischemaField(name, object, (), MxnetArrayCodec(), seen.is_optional)
    return UnischemaField(name, dtype, _sizes(seen.forms)[1:], MxnetArrayCodec(), seen.is_optional)
