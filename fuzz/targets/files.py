"""Data files without a manifest: records, text, Parquet and CarbonData."""

import gzip
import io
import json
import os
import struct
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from format_samples import carbon_file, number_page

from fuzz.targets.base import plain, read, stored, target
from unischema_io import _native, col
from unischema_io.formats.piped import piped_format
from unischema_io.formats.streams import ByteStream

RECORDS = {
    "recordio-protobuf": [
        "sagemaker/[bms]*.pbr",
        "sagemaker/*magic*.pbr",
        "sagemaker/*i32*.pbr",
        "*/*.pbr.gz",
    ],
    "mxnet-recordio": ["mxnet/raw_magic.rec", "format-1/mxnet-recordio/*.rec"],
    "mxnet-pb": ["mxnet/pb_mixed.rec", "format-1/mxnet-pb/*.rec"],
    "tfrecord": ["tfrecord/*.tfrecord*", "format-1/tfrecord/*.tfrecord"],
}
RECORDS["recordio-protobuf"].append("format-1/recordio-protobuf/*.pbr")
CSV = [
    b"id,x,y\n1,0.5,-3\n2,1e-3,18446744073709551615\n3,,12345678.87654321\n",
    b'\xef\xbb\xbfsep=;\r\nname;note;ok\r\n"a;b";"two\r\nlines, ""quoted""";true\r\n;NA;FALSE\r\n',
    b'a, b, c\n1, "x, y", 2020-01-02\n# note\n-7, \xc3\xa9, 2021-03-04\n',
    b"a\tb\n1.234,5\tnan\n+1\t-inf",
]
CSV_OPTIONS = [
    {},
    {"header_row_index": None, "default_data_type": "float32"},
    {"comment_char": "#", "column_types_by_index": {0: "int8"}},
    {"decimal_point": ",", "thousands_separator": "."},
    {"quote_char": None, "skip_blank_lines": False, "header_row_index": 1},
    {"allow_quoted_new_lines": False, "max_line_length": 40, "has_single_header": True},
    {"encoding": "utf-16", "default_data_type": "timestamp[ms]"},
    {"default_data_type": "uint16", "delimiter": ",", "use_columns_by_index": [1]},
]
JSON = [
    b'{"id": 1, "tags": ["a", null], "at": {"x": 0.5, "y": [[1], []]}}\n{"id": -2, "ok": true}\n',
    b'{"id": 18446744073709551615, "s": "\\ud83d\\ude00 \xc3\xa9"}\r\n\r\n {"id": 1e400, "s": {}}\n[1]',
]

PREDICATES = [None, None, col("id") > 1, col("name") == "a"]
PREDICATES += [~col(name).is_null() for name in ("small", "price", "time", "tags")]


def piped(format: str, options: dict, content: bytes) -> None:
    """As a pipe brings it, in small blocks."""
    blocks = (content[start : start + 61] for start in range(0, len(content), 61))
    reader = piped_format(format, options)
    if names := list(reader.open(ByteStream(blocks), "pipe").fields):
        for batch in reader.read(names, 256):
            batch.validate()


def with_checksums(content: bytes) -> bytes:
    """TFRecord frames with their checksums mended, so that damage gets past them."""

    def checksum(data: bytes) -> bytes:
        return struct.pack("<I", _native.masked_crc32c(np.frombuffer(data, np.uint8), False))

    frames, at = [], 0
    while at + 16 <= len(content):
        payload = content[at + 12 : -4][: int.from_bytes(content[at : at + 8], "little")]
        length = struct.pack("<Q", len(payload))
        frames.append(length + checksum(length) + payload + checksum(payload))
        at += len(frames[-1])
    return b"".join(frames)


def records(format: str, choice: int, content: bytes) -> None:
    if format == "tfrecord" and not choice & 1 and content[:1] not in b"\x1fx":
        content = with_checksums(content)
    options = {"full_scan": bool(choice & 2), "raw": choice & 28 == 28}
    if choice & 96 == 96:
        piped(format, options, content)
    else:
        read(content, format=format, format_options=options, on_bad_rows="raise" if choice & 128 else "skip")


def record_seeds(format: str) -> list[bytes]:
    return [content for pattern in RECORDS[format] for content in stored(pattern)]


for _format in RECORDS:
    target(partial(record_seeds, _format), _format)(partial(records, _format))


@target(
    lambda: [*CSV, (2, CSV[2]), (3, CSV[3]), (6, "t\n2020-01-02".encode("utf-16")), gzip.compress(CSV[0])]
)
def csv(choice: int, content: bytes) -> None:
    """A limit on fields turns the quick parsers off, and must change nothing."""
    options = CSV_OPTIONS[choice % len(CSV_OPTIONS)]
    if choice & 96 == 96:
        return piped("csv", options, content)
    quick, careful = (
        read(content, format="csv", format_options=options | more, on_bad_rows="skip")
        for more in ({}, {"max_field_length": 2**30})
    )
    assert plain(quick) == plain(careful)
    return None


@target(lambda: JSON)
def jsonl(choice: int, content: bytes) -> None:
    options = [{}, {}, {"column_types": {"id": "int8"}}, {"column_types": {"id": "date32"}}][choice % 4]
    if choice & 96 == 96:
        return piped("jsonl", options, content)
    batches = read(
        content, format="jsonl", format_options=options, on_bad_rows="skip" if choice & 4 else "raise"
    )
    with suppress(ValueError, KeyError, IndexError, TypeError):  # Where `json` reads it, the ids must agree.
        expected = [json.loads(line)["id"] for line in content.splitlines() if line.strip()]
        if batches[0]["id"].dtype.kind in "iu" and not choice & 4:
            assert batches[0]["id"].tolist() == expected[:16]
    return None


@target(lambda: [b"one\r\n\xc3\xa9\n\nlast", gzip.compress(b"a\nb\n") * 2, (1, "a\nb".encode("utf-16"))])
def text(choice: int, content: bytes) -> None:
    options = {"encoding": ["utf-8", "utf-16", "cp1252", "shift_jis"][choice % 4]}
    read(content, format="text", format_options=options, on_bad_rows="skip" if choice & 4 else "raise")


def parquet_seeds() -> list[bytes]:
    columns = {
        "id": [1, 2, None],
        "name": ["a", "a", "b"],
        "tags": [[0.5], [], None],
        "at": [{"x": True}] * 3,
    }
    columns |= {"small": pa.array([1, 60, 3], pa.int8()), "price": [Decimal("1.5")] * 3}
    columns["time"] = pa.array([1, 2, 3], pa.timestamp("us"))
    sinks = [io.BytesIO(), io.BytesIO()]
    pq.write_table(
        pa.table(columns),
        sinks[0],
        2,
        compression="none",
        store_schema=False,
        use_deprecated_int96_timestamps=True,
    )
    pq.write_table(pa.table(columns), sinks[1], data_page_version="2.0", compression="zstd")
    return [sink.getvalue() for sink in sinks] + stored("format-1/parquet/*/*.parquet")[:1]


@target(parquet_seeds)
def parquet(choice: int, content: bytes) -> None:
    if choice & 96 == 96:
        piped("parquet", {}, content)
    else:
        read(content, predicate=PREDICATES[choice % 8], shuffle=bool(choice & 8))


@cache
def pages_and_footers() -> list[tuple[bytes, bytes]]:
    starts = [-8 - int.from_bytes(each[-8:-4], "little") for each in parquet_seeds()]
    return [(each[:start], each[start:-8]) for each, start in zip(parquet_seeds(), starts, strict=True)]


@target(lambda: [(n, footer) for n, (_, footer) in enumerate(pages_and_footers())])
def parquet_footer(choice: int, content: bytes) -> None:
    """Its length is mended, so that its numbers can grow."""
    pages = pages_and_footers()[choice % 4 % 3][0]
    parquet(choice >> 2, pages + content + struct.pack("<I", len(content)) + b"PAR1")


def carbon_seeds() -> list[bytes]:
    def page(content: bytes, encodings: list[int], runs: list[int]) -> tuple[dict, bytes]:
        packed, counts = pa.compress(content, "snappy", asbytes=True), np.array(runs, ">i4").tobytes()
        return {
            1: {4: b"snappy"},
            3: len(packed),
            5: len(counts),
            8: encodings,
            11: sum(runs),
        }, packed + counts

    numbers = [[number_page([-9, None, 300], 3), number_page([1], 1)], [number_page([2**40], 8)]]
    strings = page(b"\0\2ab\0\x08@NU#LL$!\0\0", [6, 2], [2, 1, 1])
    dates = page(np.array([1, 2**30], ">i4").tobytes(), [0, 5, 2], [1, 2])
    corpus = os.environ.get("UNISCHEMA_IO_CORPUS")
    real = sorted(Path(corpus).glob("carbondata/*/*.carbondata")) if corpus else []
    made = [carbon_file(numbers), carbon_file([[strings]], 0), carbon_file([[dates]], 7)]
    return made + [path.read_bytes() for path in real]


@target(carbon_seeds)
def carbondata(choice: int, content: bytes) -> None:
    read(content, format="carbondata", shuffle=bool(choice & 1))
