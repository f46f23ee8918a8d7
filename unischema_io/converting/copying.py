"""Copies any readable source into a dataset of any writable format."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.arguments import whole_number
from unischema_io.codecs import CompressedImageCodec
from unischema_io.converting.packing import pack_images
from unischema_io.converting.recoding import Recoding
from unischema_io.cores import map_ahead, usable_cores
from unischema_io.errors import CellError, SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.formats import format_of
from unischema_io.formats.catalog import Catalog
from unischema_io.formats.images import ImageGroup, class_names
from unischema_io.formats.opening import open_catalog
from unischema_io.formats.sweep import Swept, sweep
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.skipping import Skipper
from unischema_io.schema import Unischema
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.manifest import Manifest
from unischema_io.storage.paths import join
from unischema_io.storage.store import Location, open_store, scheme_of
from unischema_io.write import write_dataset
from unischema_io.writing.image_files import labels_after_append
from unischema_io.writing.local import LocalEngine
from unischema_io.writing.partition import write_encoded
from unischema_io.writing.progress import progress_bar
from unischema_io.writing.shuffle import shuffled
from unischema_io.writing.task import PartitionResult, WriteSummary, WriteTask

_AS_STORED = Recoding()
_MOST_THREADS = 32
_Change = Callable[[pa.Array], pa.Array]


def convert_dataset(
    source: Any,
    url: Location,
    *,
    columns: Sequence[str] = (),
    not_null: Sequence[str] = (),
    images: Recoding = _AS_STORED,
    image_root: Location | None = None,
    skip_bad_rows: bool = False,
    partition_count: int = 1,
    source_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> WriteSummary:
    """Copy a source into a dataset. Cells stay as they are stored, so no image is encoded again unasked.

    Args:
        source: what the readers take, or an MXNet `.lst` file.
        url: the new dataset's folder.
        columns: names or regular expressions of the fields to keep. By default all.
        not_null: a row with a null in one of these fields is left out.
        images: how to resize and encode the image fields.
        image_root: the folder that the paths of a `.lst` start from. By default its own.
        skip_bad_rows: whether to leave out, with a warning, a row or an image that cannot be read.
        partition_count: into how many runs of equally many rows to cut the source. Each gets its own files.
        source_options: the readers' `format`, `format_options`, `storage_options` and `version`.
        options: those of `write_dataset`. `format` defaults to the one that `url` has or its extension names.
            An appended folder of images gets the labels that the dataset has given to its classes.
    """
    format = options.pop("format", None) or _format_at(url, options)
    where = dict(source_options or {})
    is_list = isinstance(source, str | os.PathLike) and str(source).lower().endswith(".lst")
    if is_list and (columns or not_null):
        raise ValueError("A .lst gives id, label and image, which have no nulls and cannot be chosen from.")
    if image_root is not None and not is_list:
        raise ValueError("A root for the images goes with a .lst file, and the source is not one.")
    catalog = None if is_list else open_catalog(source, **where)
    is_folder = catalog is not None and catalog.format == "images"
    if catalog is None or (is_folder and format.startswith("mxnet") and not (columns or not_null)):
        if where.get("format_options"):
            raise ValueError("Packing a .lst, or a folder as MXNet records, takes no format options.")
        if partition_count != 1:
            raise ValueError("Packing a .lst, or a folder as MXNet records, takes no partition count.")
        options |= {**asdict(images), "source_storage_options": where.get("storage_options")}
        policy = "skip" if skip_bad_rows else "raise"
        return pack_images(source, url, root=image_root, on_bad_rows=policy, format=format, **options)
    _refuse_nesting(source, catalog, url, format)
    if is_folder and options.get("mode") == "append":
        classes = _classes_after_append(catalog, url, options)
        where["format_options"] = {"class_names": classes, **catalog.format_options}
        catalog = open_catalog(source, **where)
    required = list(catalog.schema.create_schema_view(not_null).fields)
    fields = dict((catalog.schema.create_schema_view(columns) if columns else catalog.schema).fields)
    changes = _image_changes(fields, images, is_folder)
    runs = whole_number("partition_count", partition_count, 1)
    copy = _Copy(catalog, list(fields), required, changes, Skipper(skip_bad_rows, Diagnostics()), runs)
    return write_dataset(copy, url, Unischema(catalog.schema.name, fields.values()), format=format, **options)


def _refuse_nesting(source: Any, catalog: Catalog, url: Location, format: str) -> None:
    """Without a manifest, every file below a folder counts as its data."""
    if not isinstance(source, str | os.PathLike) or catalog.format != format or catalog.listings[0].manifest:
        return
    store = catalog.store
    if scheme_of(str(source)) == scheme_of(str(url)):
        folder = store.resolve(str(source))
        if store.resolve(str(url)).startswith(join(folder, "")):
            raise ValueError(
                f"A copy inside {store.url(folder)} would make that folder hold each row twice. "
                "Choose a place outside it."
            )


def _classes_after_append(folder: Catalog, url: Location, options: Mapping[str, Any]) -> list[str]:
    """Each class at the place of its label. A label that no class has gets a name that no folder can."""
    found = class_names(
        [each for file in folder.files if isinstance(file, ImageGroup) for each in file.images]
    )
    labels = labels_after_append(found, url, options.get("storage_options"))
    names = {label: name for name, label in labels.items()}
    return [names.get(label, f"/{label}") for label in range(max(names, default=-1) + 1)]


def _format_at(url: Location, options: Mapping[str, Any]) -> str:
    folder = DatasetFolder(*open_store(url, options.get("storage_options")))
    manifest = Manifest.load(folder) if options.get("mode") == "append" else None
    return manifest.format if manifest else format_of(folder.root)


def _image_changes(
    fields: dict[str, UnischemaField], images: Recoding, is_folder: bool
) -> dict[str, _Change]:
    """What is done to the cells of each image field, whose entry in `fields` is brought up to date."""
    changes: dict[str, _Change] = {}
    for name, field in fields.items():
        if not isinstance(field.codec, CompressedImageCodec):
            continue
        if images:
            photos = is_folder and field.shape[-1] != 4  # A folder's codec says nothing of its files.
            usual = field._replace(codec=CompressedImageCodec("jpeg", 95)) if photos else field
            fields[name], changes[name] = images.for_field(usual)
        else:
            changes[name] = partial(field.codec.encode_column, field)  # Checks the files, and keeps them.
    if images and not changes:
        raise SchemaError(f"None of the fields {list(fields)} holds encoded images to resize or encode.")
    return changes


@dataclass(frozen=True)
class _Copy(LocalEngine):
    _catalog: Catalog
    _names: Sequence[str]
    _required: Sequence[str]
    _changes: Mapping[str, _Change]
    _skipper: Skipper
    _runs: int

    def run(
        self, task: WriteTask, *, shuffle: bool, seed: int | None, progress: bool | None
    ) -> list[PartitionResult]:
        with progress_bar(progress, int(self._catalog.rows.sum())) as advance:
            batches = self._batches(advance)
            mixed = shuffled(batches, np.random.default_rng(seed)) if shuffle else batches
            runs = groupby(self._in_runs(mixed), itemgetter(0))
            return [write_encoded(task, map(itemgetter(1), run), number) for number, run in runs]

    def _in_runs(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
        total, done = int(self._catalog.rows.sum()), 0
        for batch in batches:
            while len(batch):
                run = done * self._runs // total
                head = batch[: -(-(run + 1) * total // self._runs) - done]
                yield run, head
                batch, done = batch[len(head) :], done + len(head)

    def _batches(self, advance: Callable[[int], object]) -> Iterator[pa.RecordBatch]:
        parts = sweep(self._catalog, list(dict.fromkeys([*self._names, *self._required])))
        for count, batch in map_ahead(self._convert, parts, min(usable_cores(), _MOST_THREADS)):
            if len(batch):
                yield batch
            advance(count)

    def _convert(self, part: Swept) -> tuple[int, pa.RecordBatch]:
        count = len(part.ids) + len(part.bad_ids)
        for row_id in part.bad_ids.tolist():
            self._skipper.skip_or_raise(self._catalog.describe_row(~row_id))
        for name in self._required:
            part = part.only(arrays.is_true(part.batch[name].is_valid()))
        while True:
            columns = {name: part.batch[name] for name in self._names}
            try:
                for name, change in self._changes.items():
                    columns[name] = change(columns[name])
                return count, pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
            except CellError as error:
                where = self._catalog.describe_row(int(part.ids[error.index]))
                self._skipper.skip_or_raise(f"{where}, field {name!r}: {error.reason}")
                part = part.only(np.arange(len(part.ids)) != error.index)
