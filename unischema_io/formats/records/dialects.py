"""Where the fields of a schema lie in a record: what all dialects share, SageMaker's and TensorFlow's."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from unischema_io.codecs import SparseCodec, TensorCodec, codec_for
from unischema_io.codecs.tensor import has_header
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.formats.records.carriers import Carrier, Single, SparseTensor, Tensor, stored_type
from unischema_io.formats.records.nested import Nested
from unischema_io.formats.records.slots import Place, Section, Type, is_item
from unischema_io.formats.records.survey import Findings, features_seen, field_for


class Dialect(ABC):
    name: ClassVar[str]
    number: ClassVar[int]  # As the native code knows it.
    compressions: ClassVar[Mapping[str, str]] = {}  # That can be written, with their extensions.
    is_regular: ClassVar[bool] = False  # Whether a file's first records tell the schema of the rest.
    has_checksums: ClassVar[bool] = False

    @abstractmethod
    def carriers(self, fields: Sequence[UnischemaField]) -> list[Carrier]:
        """For the fields of a file, in order. Raises `SchemaError` for one that records cannot hold."""

    @abstractmethod
    def infer(self, findings: Findings, is_sample: bool) -> list[UnischemaField]:
        """The fields of files that carry no schema."""

    def name_of(self, place: Place) -> str:
        return place.key

    def carries_schema(self, fields: Iterable[UnischemaField]) -> bool:
        """Whether a file of these fields, copied out of its dataset, needs the schema in its first record."""
        return True

    def check_writable(self, fields: Sequence[UnischemaField], table: pa.Table) -> None:  # noqa: B027
        """Raise `EncodeError` for values that records would change."""


def carrier_for(place: Place, field: UnischemaField) -> Carrier:
    is_tensor = type(codec_for(field)) is TensorCodec and field.dtype.kind in "biuf"
    if is_tensor and field.shape and 0 not in field.shape and not has_header(field):
        return Tensor(place, field)
    return Single(place, field) if is_item(stored_type(field)) else Nested(place, field)


class SageMaker(Dialect):
    name, number, is_regular = "recordio-protobuf", 0, True
    compressions: ClassVar = {"gzip": ".gz"}

    _TEXTS = ("uid", "metadata", "configuration")
    _LIKE_A_LABEL = re.compile("(feature_)*label_")

    def carriers(self, fields: Sequence[UnischemaField]) -> list[Carrier]:
        return _with_distinct_keys(fields, list(map(self._carrier, fields)))

    def infer(self, findings: Findings, is_sample: bool) -> list[UnischemaField]:
        fields: dict[str, UnischemaField] = {}
        for seen in features_seen(findings, by_majority=is_sample):
            name = self.name_of(seen.place)
            fields.setdefault(name, field_for(name, seen, is_vector=name == "values"))
        return list(fields.values())

    def name_of(self, place: Place) -> str:
        if place.section == Section.LABEL:
            return f"label_{place.key}"
        return f"feature_{place.key}" if self._LIKE_A_LABEL.match(place.key) else place.key

    def carries_schema(self, fields: Iterable[UnischemaField]) -> bool:
        return not all(
            field.dtype in (np.float32, np.float64, np.int32)
            and (isinstance(field.codec, SparseCodec) or _is_plain(field))
            and field.shape != (() if field.name == "values" else (1,))
            for field in fields
        )

    def _carrier(self, field: UnischemaField) -> Carrier:
        name = field.name
        if name in self._TEXTS and stored_type(field) in (pa.string(), pa.large_string()):
            return Single(Place(Section.HEADER, name), field, Type.TEXT)
        if name.startswith("label_"):
            place = Place(Section.LABEL, name.removeprefix("label_"))
        else:
            place = Place(
                Section.FEATURE, name.removeprefix("feature_") if self._LIKE_A_LABEL.match(name) else name
            )
        return (
            SparseTensor(place, field) if isinstance(field.codec, SparseCodec) else carrier_for(place, field)
        )


class Example(Dialect):
    name, number, has_checksums = "tfrecord", 3, True
    compressions: ClassVar = {"gzip": ".gz", "zlib": ".zlib"}

    def carriers(self, fields: Sequence[UnischemaField]) -> list[Carrier]:
        carriers = [carrier_for(Place(Section.FEATURE, field.name), field) for field in fields]
        return _with_distinct_keys(fields, carriers)

    def infer(self, findings: Findings, is_sample: bool) -> list[UnischemaField]:
        return [field_for(seen.place.key, seen) for seen in features_seen(findings, by_majority=False)]

    def carries_schema(self, fields: Iterable[UnischemaField]) -> bool:
        return not all(
            field.dtype in (np.float32, np.int64)
            and _is_plain(field)
            and len(field.shape) < 2
            and field.shape != (1,)
            for field in fields
        )


def _is_plain(field: UnischemaField) -> bool:
    return field.codec is None and not field.nullable and all(field.shape)


def _with_distinct_keys(fields: Sequence[UnischemaField], carriers: list[Carrier]) -> list[Carrier]:
    owners: dict[tuple[Section, bytes], str] = {}
    for field, carrier in zip(fields, carriers, strict=True):
        for slot in carrier.slots:
            if (slot.section, slot.key) in owners:
                raise SchemaError(
                    f"The fields {owners[slot.section, slot.key]!r} and {field.name!r} both need a feature "
                    f"named {slot.key.decode()!r}. Rename one of them"
                )
            owners[slot.section, slot.key] = field.name
    return carriers
