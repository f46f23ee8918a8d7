"""Reads folders of images, where each subfolder is a class."""

import hashlib
import io
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs import CompressedImageCodec
from unischema_io.codecs.columns import bytes_column, with_nulls
from unischema_io.errors import NoDataAvailableError, SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.formats.bad_rows import mark_bad_rows
from unischema_io.formats.base import SCHEMA_KEY, FileListing, FormatReader, Piece
from unischema_io.formats.options import FormatOptions
from unischema_io.schema import Unischema
from unischema_io.storage.files import DataFile
from unischema_io.storage.listing import Listing
from unischema_io.storage.paths import METADATA, is_hidden, join, name_of, relative
from unischema_io.storage.store import Store

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png"),
    *(".avif", ".bmp", ".gif", ".pgm", ".ppm", ".tif", ".tiff", ".webp"),
)

_SIGNATURES = b"\xff\xd8\xff", b"\x89PNG"
_PILLOW_FORMATS = ("JPEG", "PNG", "AVIF", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# A folder is sorted by class, so small groups mix best. Larger ones are planned faster.
_GROUP_FILES, _GROUP_BYTES = 32, 2**22

_log = logging.getLogger("unischema_io")


@dataclass(frozen=True)
class ImageOptions(FormatOptions):
    class_names: Sequence[str] | None = None
    channels: int = 3

    def __post_init__(self) -> None:
        names = self.class_names
        if names is not None and (isinstance(names, str) or len(set(names)) < len(names)):
            raise self.refusal("class_names", "a list of distinct names")
        if self.channels not in _MODES:
            raise self.refusal("channels", "1, 3 or 4")


class Image(NamedTuple):
    file: DataFile
    path: str  # Below the folder that was named.
    class_name: str | None


@dataclass(frozen=True, eq=False)
class ImageGroup(DataFile):
    """Neighbouring images, which the engine takes for one file of one piece."""

    images: Sequence[Image] = ()
    labels: Sequence[int] = ()  # -1 for an image without a class.
    has_classes: bool = False


def is_image(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS)


def is_hidden_among_images(name: str) -> bool:
    """Unlike in a dataset, a leading underscore hides nothing: cameras give such names."""
    return name in (METADATA, "__MACOSX") or is_hidden(name.lstrip("_"))


def find_images(store: Store, listings: Sequence[Listing], named: Collection[str] = ()) -> list[Image]:
    """The images of these listings, in order. A file in `named` is one whatever its extension."""
    images, others = [], []
    for listing in listings:
        for file in listing.files:
            if is_image(file.path) or file.path in named:
                path = relative(file.path, listing.root)
                images.append(Image(file, path, path.partition("/")[0] if "/" in path else None))
            else:
                others.append(file.path)
    if not images:
        raise NoDataAvailableError(f"There are no images in {store.url(listings[0].root)}")
    if others:
        message = "Leaving out %d files that are not named as images, such as %s"
        _log.warning(message, len(others), store.url(others[0]))
    are_mostly_classless = 2 * sum(not image.class_name for image in images) > len(images)
    if are_mostly_classless and len({listing.root for listing in listings}) > 1:
        # The class folders themselves were named, or files in them.
        folders = (name_of(image.file.path.removesuffix(f"/{image.path}")) for image in images)
        images = [
            Image(file, f"{own}/{path}", own) for (file, path, _), own in zip(images, folders, strict=True)
        ]
    return images


def class_names(images: Sequence[Image]) -> list[str]:
    """In the order of their labels."""
    return sorted({image.class_name for image in images if image.class_name})


def grouped(store: Store, images: Sequence[Image], root: str, options: Mapping[str, Any]) -> Listing:
    found, given = class_names(images), ImageOptions.checked(options).class_names
    labels: dict[str | None, int] = {name: n for n, name in enumerate(found if given is None else given)}
    if unknown := [name for name in found if name not in labels]:
        raise SchemaError(f"{store.url(root)} has the class {unknown[0]!r}, which class_names lacks.")
    groups: list[DataFile] = []
    first = size = 0
    for end, image in enumerate(images, 1):
        size += image.file.size
        if end - first == _GROUP_FILES or size >= _GROUP_BYTES or end == len(images):
            own = images[first:end]
            numbers = [labels.get(each.class_name, -1) for each in own]
            versions = [(each.file.path, each.file.size, each.file.version) for each in own]
            version = _digest([versions, numbers, bool(found)]) if image.file.version else ""
            path = join(root, f"<images {first} to {end - 1}>")
            groups.append(
                ImageGroup(path, size, version, images=own, labels=numbers, has_classes=bool(found))
            )
            first, size = end, 0
    return Listing(groups, None, root)


def image_field(channels: int = 3) -> UnischemaField:
    """PNG, so that a converted image loses nothing. A JPEG file stays what it is all the same."""
    return UnischemaField("image", np.uint8, (None, None, channels), CompressedImageCodec("png"))


def image_schema(has_classes: bool, has_nulls: bool, channels: int = 3) -> Unischema:
    classes = [
        UnischemaField("class_name", np.str_, nullable=has_nulls),
        UnischemaField("label", np.int64, nullable=has_nulls),
    ]
    return Unischema(
        "images", [UnischemaField("path", np.str_), *classes * has_classes, image_field(channels)]
    )


def as_jpeg_or_png(content: bytes, channels: int = 3) -> bytes:
    """An image file as the codec takes it. Raises ValueError, with what is wrong."""
    if content.startswith(_SIGNATURES) and channels != 1:
        return content
    from PIL import Image as Pillow

    try:
        Pillow.init()
        with Pillow.open(
            io.BytesIO(content), formats=[f for f in _PILLOW_FORMATS if f in Pillow.OPEN]
        ) as image:
            if image.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits a pixel")
            if content.startswith(_SIGNATURES) and image.mode == "L":
                return content
            image.convert(_MODES[channels]).save(converted := io.BytesIO(), "PNG", compress_level=1)
    except Pillow.UnidentifiedImageError:
        raise ValueError("it is not an image" if content else "it is empty") from None
    except (OSError, SyntaxError, Pillow.DecompressionBombError) as error:
        raise ValueError(f"it is damaged: {error}") from error
    return converted.getvalue()


class ImageReader(FormatReader):
    extensions, piece_name = EXTENSIONS, "group"

    def __init__(self, store: Store, options: Mapping[str, Any]) -> None:
        super().__init__(store, options)
        self.files_at_once = 1  # Listing opens no file.
        self._channels = ImageOptions.checked(options).channels
        self._schemas: dict[tuple[bool, bool], pa.Schema] = {}

    def list_pieces(self, file: DataFile) -> FileListing:
        if not isinstance(file, ImageGroup):
            raise SchemaError("Image files are read as they lie, and take no manifest.")
        form = file.has_classes, -1 in file.labels
        if form not in self._schemas:
            schema = image_schema(*form, self._channels)
            self._schemas[form] = schema.as_arrow_schema().with_metadata({SCHEMA_KEY: schema.to_json()})
        digest = int(_digest([[(each.path, each.file.size) for each in file.images], file.labels])[:8], 16)
        return FileListing(self._schemas[form], [len(file.images)], [file.size], [None], digest)

    def describe_row(self, piece: Piece, row: int) -> str:
        assert isinstance(piece.file, ImageGroup)
        return self.store.url(piece.file.images[row].file.path)

    def read(self, piece: Piece, columns: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        assert isinstance(piece.file, ImageGroup)
        images, labels = piece.file.images, np.array(piece.file.labels, np.int64)
        faults: dict[int, str] = {}

        def load(row: int) -> bytes:
            file = images[row].file
            try:
                return as_jpeg_or_png(self._content(file), self._channels)
            except ValueError as error:
                faults[row] = f"{self.describe_row(piece, row)}: {error}"
                return b""

        def of_classes(cells: pa.Array) -> pa.Array:
            return with_nulls(cells.filter(arrays.wrap(labels >= 0)), labels < 0) if -1 in labels else cells

        makers = {
            "path": lambda: _texts([each.path for each in images]),
            "class_name": lambda: of_classes(_texts([each.class_name or "" for each in images])),
            "label": lambda: of_classes(arrays.wrap(labels)),
            "image": lambda: bytes_column(self.store.map(load, range(len(images)))),
        }
        batch = pa.RecordBatch.from_arrays([makers[name]() for name in columns.names], columns.names)
        yield mark_bad_rows(batch, faults)

    def _content(self, file: DataFile) -> bytes:
        return bytes(self.store.read_ranges(file, [(0, file.size)])[0]) if file.size else b""


def _texts(texts: Sequence[str]) -> pa.Array:
    return bytes_column([text.encode(errors="backslashreplace") for text in texts]).cast(pa.large_string())


def _digest(described: object) -> str:
    return hashlib.sha256(ascii(described).encode()).hexdigest()[:32]
