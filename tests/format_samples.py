"""Small files of every format, whose rows are numbered."""

import gzip
import io
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from unischema_io import CompressedImageCodec, Unischema, UnischemaField, write_dataset

RECORD_FORMATS = ["recordio-protobuf", "tfrecord", "mxnet-recordio", "mxnet-pb"]


def file_of(format, ids, folder):
    """The extension and the content of a file with these ids. `folder` is a free path to work in."""
    if format.endswith(".gz"):
        extension, content = file_of(format.removesuffix(".gz"), ids, folder)
        return f"{extension}.gz", gzip.compress(content)
    if format == "csv":
        return ".csv", ("id,note\n" + "".join(f'{n},"row\n{n}"\n' for n in ids)).encode()
    if format == "jsonl":
        return ".jsonl", "".join(json.dumps({"id": n, "tags": ["a"] * (n % 3)}) + "\n" for n in ids).encode()
    if format == "text":
        return ".txt", "".join(f"{n:04}\n" for n in ids).encode()
    if format == "parquet":
        return ".parquet", parquet_of(pa.table({"id": list(ids)}), row_group_size=16)
    if format == "carbondata":
        pages = [number_page(ids[first : first + 8], 2) for first in range(0, len(ids), 8)]
        return ".carbondata", carbon_file([pages[first : first + 2] for first in range(0, len(pages), 2)])
    write_records(format, ids, folder)
    (path,) = (each for each in folder.iterdir() if each.is_file() and each.suffix != ".idx")
    return path.suffix, path.read_bytes()


def parquet_of(table, **options):
    pq.write_table(table, sink := io.BytesIO(), **options)
    return sink.getvalue()


def write_records(format, ids, url, **options):
    data, schema = {"id": np.array(ids)}, None
    if format == "mxnet-recordio":
        image = UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("png"))
        schema = Unischema(
            "images", [UnischemaField("id", np.uint64), UnischemaField("label", np.float32), image]
        )
        data |= {"label": np.zeros(len(ids), np.float32), "image": [png(n) for n in ids]}
    write_dataset(data, url, schema, format=format, progress=False, **options)


def png(number):
    Image.new("RGB", (2, 2), (number % 256, number // 256, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def number_page(values, width):
    """The description and the bytes of a CarbonData page of longs."""
    present = [value for value in values if value is not None]
    stored = _snappy(b"".join((value or 0).to_bytes(width, "little", signed=True) for value in values))
    kind = {1: 14, 2: 4, 3: 16, 4: 5, 8: 7}[width]
    meta = struct.pack(">h2sbbiibibqqq", 2, b"id", 7, 4, -1, -1, kind, 0, 0, max(present), min(present), 0)
    nulls = np.packbits([value is None for value in values], bitorder="little").tobytes()
    return {
        1: {4: b"snappy"},
        3: len(stored),
        6: {2: _snappy(nulls)},
        8: [7],
        9: [meta],
        11: len(values),
    }, stored


def carbon_file(blocklets, kind=3):
    """A file of one column, from each blocklet's pages."""
    content, described = _thrift({1: 3, 2: [{1: kind, 2: b"id", 10: 0, 16: 0}]}), []
    for pages in blocklets:
        sizes = [len(stored) for _, stored in pages]
        starts = [sum(sizes[:number]) for number in range(len(pages))]
        described.append({1: sum(page[11] for page, _ in pages), 2: [len(content)]})
        content += _thrift({1: [page for page, _ in pages], 2: starts, 3: sizes})
        content += b"".join(stored for _, stored in pages)
    footer = _thrift({1: sum(blocklet[1] for blocklet in described), 4: described})
    return content + footer + struct.pack(">q", len(content))


_THRIFT_TYPES = {int: 6, bytes: 8, list: 9, dict: 12}


def _snappy(content):
    return pa.compress(content, "snappy", asbytes=True)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _thrift(value):
    if isinstance(value, int):
        return _varint(2 * value)
    if isinstance(value, bytes):
        return _varint(len(value)) + value
    if isinstance(value, list):
        return (
            bytes([240 + _THRIFT_TYPES[type(value[0])]]) + _varint(len(value)) + b"".join(map(_thrift, value))
        )
    fields = (
        bytes([_THRIFT_TYPES[type(each)]]) + _thrift(key) + _thrift(each) for key, each in value.items()
    )
    return b"".join(fields) + b"\0"
