"""Damage to any file of a dataset that we wrote, or of its cache, gives the right rows or an error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import fsspec.implementations.dirfs
import numpy as np
from format_samples import png

from fuzz.targets.base import fresh_folder, plain, read, target
from unischema_io import (
    CompressedImageCodec,
    ListCodec,
    SingleFieldIndexer,
    SingleIndexSelector,
    Unischema,
    UnischemaField,
    build_rowgroup_index,
    col,
    open_dataset,
    write_dataset,
)
from unischema_io.formats.opening import open_catalog

ROWS = 24
WRITES = [
    {},
    {"compression": "zstd"},
    {"compression": "auto"},
    {"format": "recordio-protobuf"},
    {"format": "recordio-protobuf", "compression": "gzip"},
    {"format": "tfrecord"},
    {"format": "tfrecord", "compression": "zlib"},
    {"format": "mxnet-pb"},
    {"format": "mxnet-recordio"},
]
PHOTOS = 2  # Of `WRITES`. Its photos and lists are large enough to be read without pyarrow.


def streamed(url: Any, **where: Any) -> list:
    """As a large piece is read, and only its start, so that no count of rows at its end can tell."""
    catalog = open_catalog(url, **where)
    columns = catalog.schema.as_arrow_schema()
    return [next(catalog.read(piece, columns, 5)).to_pylist() for piece in range(len(catalog.rows))]


def remote(url: Path) -> dict[str, Any]:
    return {"filesystem": fsspec.implementations.dirfs.DirFileSystem(url.parent, fsspec.filesystem("file"))}


READS: dict[str, Callable[[Path], Any]] = {
    "whole": read,
    "one field": lambda url: read(url, schema_fields=["id"], shuffle=True),
    "streamed": streamed,
    "remote": lambda url: read(url.name, **remote(url)),
    "remote streamed": lambda url: streamed(url.name, **remote(url)),
    "predicate": lambda url: read(url, predicate=col("id") >= 13),
    "index": lambda url: read(url, rowgroup_selector=SingleIndexSelector("ids", [1, 22])),
    "new cache": lambda url: [read(url, cache_location=own) for own in [fresh_folder()] * 2],
    "lazy": lambda url: list(open_dataset(url, reader_pool_type="dummy")[[22, 3, 14]]),
}
CACHED = [{}, {"shuffle": "global"}, {"cache_decoded": True}]


@cache
def written(number: int) -> Path:
    options, ids = WRITES[number], np.arange(ROWS)
    fields = [UnischemaField("id", np.int64), UnischemaField("label", np.float32)]
    data: dict[str, Any] = {"id": ids, "label": (ids % 3).astype(np.float32)}
    if "mxnet" in options.get("format", "") or number == PHOTOS:
        fields.append(UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("png")))
        data["image"] = [png(n) + bytes(2**13 * (number == PHOTOS)) for n in ids]
    else:
        fields += [UnischemaField("name", str), UnischemaField("flag", bool, nullable=True)]
        fields += [UnischemaField("tokens", np.int16, (None,))]
        data |= {"name": [f"n{n % 5}" for n in ids], "flag": [[True, False, None][n % 3] for n in ids]}
        data["tokens"] = [np.arange(n % 3, dtype=np.int16) for n in ids]
    if number == PHOTOS:
        fields.append(UnischemaField("items", np.int64, (None,), ListCodec()))
        data["items"] = [np.arange(8 + n % 2) + n for n in ids]
    url, schema = fresh_folder() / "data", Unischema("rows", fields)
    for half in (slice(ROWS // 2), slice(ROWS // 2, None)):
        part = {name: values[half] for name, values in data.items()}
        write_dataset(part, url, schema, mode="append", progress=False, **options)
    build_rowgroup_index(url, [SingleFieldIndexer("ids", "id")])
    return url


def files_of(folder: Path) -> list[Path]:
    """In an order that their random names have little say in."""
    found = [path for path in folder.rglob("*") if path.is_file() and path.parent.name != "jobs"]
    return sorted(found, key=lambda path: (path.parent, path.suffix, path.stat().st_size))


@contextmanager
def damaged(path: Path, place: int, mask: int) -> Iterator[None]:
    """Flip the bits of `mask` in one byte. With no bits, cut the file there."""
    content = path.read_bytes()
    place %= len(content)
    rest = bytes([content[place] ^ mask]) + content[place + 1 :] if mask else b""
    path.write_bytes(content[:place] + rest)
    try:
        yield
    finally:
        path.write_bytes(content)


@cache
def expected(number: int, way: str) -> Any:
    return plain(READS[way](written(number)))


def damage_in(files: list[Path], content: bytes) -> Any:
    file, high, low, mask = content[:4].ljust(4, b"\0")
    return damaged(files[file % len(files)], high << 8 | low, mask)


@target(lambda: [(choice, bytes([choice, 0, 40, 1])) for choice in range(len(WRITES) * len(READS))])
def dataset_damage(choice: int, content: bytes) -> None:
    number, way = choice % len(WRITES), list(READS)[choice // len(WRITES) % len(READS)]
    right = expected(number, way)
    with damage_in(files_of(written(number)), content):
        assert plain(READS[way](written(number))) == right


@cache
def filled_cache(number: int) -> tuple[Path, Any]:
    folder = fresh_folder()
    return folder, plain(read(written(len(WRITES) - 1), cache_location=folder, **CACHED[number]))


@target(lambda: [(choice, bytes([file, 0, 9, 4])) for choice in range(len(CACHED)) for file in range(3)])
def cache_damage(choice: int, content: bytes) -> None:
    """It may cost speed, but is no error."""
    (folder, right), options = filled_cache(choice % len(CACHED)), CACHED[choice % len(CACHED)]
    with damage_in(files_of(folder), content):
        try:
            assert plain(read(written(len(WRITES) - 1), cache_location=folder, **options)) == right
        except Exception as error:
            raise AssertionError("A damaged cache has spoilt a read.") from error
