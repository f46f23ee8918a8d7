"""MXNet's two dialects: image records, and the protobuf `RecordUnit` of its pb-format."""

from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
import pyarrow as pa

from unischema_io.codecs import CompressedImageCodec, codec_for
from unischema_io.codecs.faults import refuse, show
from unischema_io.codecs.mxnet import CODES, MxnetArrayCodec
from unischema_io.codecs.types import is_bytes, is_text
from unischema_io.errors import CellError, EncodeError, SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.formats.records.carriers import Carrier, Converted, Single, stored_type
from unischema_io.formats.records.dialects import Dialect, carrier_for
from unischema_io.formats.records.slots import Place, Section, Type
from unischema_io.formats.records.survey import Findings, Seen, features_seen, field_for

IMAGE = UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("jpeg", 95))

_HEADER = {"id": np.uint64, "reserve": np.uint64, "label": np.float32}


class MxnetUnit(Dialect):
    name, number = "mxnet-pb", 2

    def carriers(self, fields: Sequence[UnischemaField]) -> list[Carrier]:
        carriers, positions = [], map(str, count())
        for field in fields:
            if field.name in _HEADER:
                carriers.append(_header_carrier(field))
            elif field.name.startswith("extra_"):
                carriers.append(_item_carrier(Place(Section.EXTRA, field.name.removeprefix("extra_")), field))
            else:
                carriers.append(_item_carrier(Place(Section.DATA, next(positions)), field))
        return carriers

    def infer(self, findings: Findings, is_sample: bool) -> list[UnischemaField]:
        features = sorted(features_seen(findings, by_majority=False), key=_order)
        items = [seen for seen in features if seen.place.section == Section.DATA]
        image = items[0] if len(items) == 1 and self._is_image(items[0]) else None
        return [
            IMAGE._replace(nullable=seen.is_optional)
            if seen is image
            else field_for(self.name_of(seen.place), seen)
            for seen in features
        ]

    def name_of(self, place: Place) -> str:
        return {Section.DATA: "data_", Section.EXTRA: "extra_"}.get(place.section, "") + place.key

    def check_writable(self, fields: Sequence[UnischemaField], table: pa.Table) -> None:
        for field, column in zip(fields, table.columns, strict=True):
            if column.null_count and not field.name.startswith("extra_"):
                raise EncodeError(
                    f"Field {field.name!r} has a null, which {self.name} cannot hold there. Fill it"
                )
            if field.name == "label":
                try:
                    self._check_labels(codec_for(field).decode_column(field, column.combine_chunks()))
                except CellError as error:
                    raise EncodeError(
                        f"Cannot write the field 'label' as {self.name}: {error.reason}"
                    ) from None

    def _is_image(self, item: Seen) -> bool:
        return item.is_image

    def _check_labels(self, labels: np.ndarray) -> None:
        values = np.concatenate(list(labels)) if labels.dtype == object else labels.reshape(-1)
        with np.errstate(all="ignore"):
            changed = (values.astype(np.float32).astype(values.dtype) != values) & (values == values)
        refuse(
            changed,
            lambda index: f"{show(values[index])} would change as a float32, which MXNet's labels are",
        )


class MxnetImage(MxnetUnit):
    name, number = "mxnet-recordio", 1

    def carriers(self, fields: Sequence[UnischemaField]) -> list[Carrier]:
        carriers = super().carriers(fields)
        items = [slot[:3] for each in carriers for slot in each.slots if slot.section != Section.HEADER]
        if items != [(Section.DATA, b"0", Type.BYTES)] or any(field.name == "reserve" for field in fields):
            raise SchemaError(
                "An MXNet image record holds `id`, `label` and one field of encoded images, but the "
                f"fields are {[field.name for field in fields]}. Give the images a CompressedImageCodec, "
                'and write other fields with format="mxnet-pb"'
            )
        return carriers

    def infer(self, findings: Findings, is_sample: bool) -> list[UnischemaField]:
        return [field for field in super().infer(findings, is_sample) if field.name != "reserve"]

    def carries_schema(self, fields: Iterable[UnischemaField]) -> bool:
        return False  # It has no room for one.

    def _is_image(self, item: Seen) -> bool:
        return True

    def _check_labels(self, labels: np.ndarray) -> None:
        if not all(map(np.size, labels) if labels.dtype == object else labels.shape):
            raise CellError(0, "an image record cannot have an empty list of labels")
        super()._check_labels(labels)


def _order(seen: Seen) -> tuple[int, int, str]:
    section, key = seen.place
    return section, int(key) if section == Section.DATA else 0, key


def _header_carrier(field: UnischemaField) -> Carrier:
    is_label = field.name == "label"
    if field.dtype.kind not in ("biuf" if is_label else "iu") or len(field.shape) > is_label:
        holds = "a number or a vector of numbers" if is_label else "one integer"
        raise SchemaError(f"In an MXNet record {field.name!r} is {holds}, but it is {field!r}")
    place = Place(Section.HEADER, field.name)
    if is_label and field.dtype == np.float32 and field.codec is None and 0 not in field.shape:
        return carrier_for(place, field)
    shape = [size or None for size in field.shape]
    travels_as = UnischemaField(field.name, _HEADER[field.name], shape)
    return Converted(field, travels_as, carrier_for(place, travels_as))


def _item_carrier(place: Place, field: UnischemaField) -> Carrier:
    if isinstance(field.codec, MxnetArrayCodec):
        return Single(place, field, Type.ARRAY)
    is_image, stored = isinstance(field.codec, CompressedImageCodec), stored_type(field)
    if field.dtype in CODES and not is_image and not pa.types.is_struct(stored):
        travels_as = field._replace(codec=MxnetArrayCodec())
        return Converted(field, travels_as, Single(place, travels_as, Type.ARRAY))
    if is_text(stored) or is_bytes(stored):
        return Single(place, field, Type.TEXT if is_text(stored) else Type.BYTES)
    raise SchemaError(
        f"An MXNet record holds text, bytes, images and dense arrays of {', '.join(map(str, CODES))}, "
        f'but not {field!r}. Change its type, or write format="recordio-protobuf"'
    )
