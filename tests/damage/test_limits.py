"""Small files that claim or unpack to too much. One process reads them, with caps on memory and CPU time."""

import gzip
import io
import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from crafted_parquet import delta_file, dictionary_file, list_file
from format_samples import carbon_file, number_page, parquet_of, png

from unischema_io import (
    CompressedImageCodec,
    CompressedNdarrayCodec,
    SchemaError,
    Unischema,
    UnischemaField,
    limits,
    make_reader,
)
from unischema_io.codecs.mxnet import MxnetArrayCodec
from unischema_io.formats.base import SCHEMA_KEY
from unischema_io.formats.petastorm import metadata as petastorm

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap on memory")

PROGRAM = """
import gc, json, pathlib, resource, sys, time
from unittest import mock
import pyarrow.compute, pyarrow.csv, pyarrow.json, yaml
from unischema_io import DatasetError, build_dataset, limits, make_reader

def cap(kind, size):
    resource.setrlimit(kind, (size, resource.RLIM_INFINITY))

status = dict(line.split(":") for line in open("/proc/self/status"))
cap(resource.RLIMIT_DATA, int(status["VmData"].split()[0]) * 1024 + 2**30)
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.*")):
    gc.collect()  # The last error holds what was read before it.
    cap(resource.RLIMIT_CPU, int(time.process_time()) + 20)
    try:
        if path.suffix in (".yaml", ".json"):
            with mock.patch.object(limits, "DECOMPRESSED_BYTES", 2**26):  # 2 GiB take seconds to count.
                build_dataset(path)
        else:
            next(make_reader(path, reader_pool_type="dummy"))
        print(json.dumps([path.name, "no error"]), flush=True)
    except DatasetError as error:
        print(json.dumps([path.name, str(error)]), flush=True)
"""
PIXELS, DEEP = str(limits.IMAGE_PIXELS), "deeper than the limit of 100"
HIDDEN, VAST_ROWS = "far more than its footer shows", "rows that unpack to more than the limit"


def repeated(text, megabytes):
    return gzip.compress(text * (2**20 // len(text))) * megabytes


def cell(content, *field):
    schema = Unischema("cells", [UnischemaField("x", *field)])
    return parquet_of(pa.table({"x": [content]}, metadata={SCHEMA_KEY: schema.to_json()}))


def npz(claimed, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("arr.npy", bytes(2**20))
    content = file.getvalue().replace(struct.pack("<I", 2**20), struct.pack("<I", claimed))
    return cell(content, np.uint8, (None,), CompressedNdarrayCodec())


def huge_png():
    header = b"IHDR" + struct.pack(">2I", 14_000, 14_000) + png(0)[24:29]
    return png(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + png(0)[33:]


def huge_jpeg():
    content = b"\xff\xd8\xff\xc0\0\x08\x08\xff\xff\xff\xff\x03\xff\xda\0\x02\xff\xd9"
    return cell(content, np.uint8, (None, None, 3), CompressedImageCodec("jpeg"))


def huge_flac():
    soundfile.write(file := io.BytesIO(), np.zeros(8), 8000, format="FLAC")
    content = file.getvalue()
    return content[:22] + struct.pack(">I", 2**31) + content[26:]  # The count of samples.


def sparse_ndarray():
    content = struct.pack("<I2i2qi2q3i2iq", 0xF993FAC9, 1, 2, 0, 2**20, 2, 2**20, 2**20, 1, 0, 0, 6, 1, 0)
    return cell(content, object, (), MxnetArrayCodec())


def carbon_run(rows, text):
    packed = pa.compress(struct.pack(">H", len(text)) + text, "snappy", asbytes=True)
    page = {1: {4: b"snappy"}, 3: len(packed), 5: 4, 8: [6, 2], 11: rows}
    return carbon_file([[(page, packed + struct.pack(">i", rows))]], 0)


def carbon_page():
    page, _ = number_page([1], 1)
    return carbon_file([[(page | {3: 6}, b"\xff\xff\xff\xff\x0f\0")]])


def parquet_rows():
    content = parquet_of(pa.table({"x": np.zeros(77, np.int8)}))
    footer = content[-8 - int.from_bytes(content[-8:-4], "little") : -8]
    claimed = footer.replace(b"\x16\x9a\x01", b"\x16" + b"\x80" * 6 + b"\x01")
    return content[: -8 - len(footer)] + claimed + struct.pack("<I", len(claimed)) + b"PAR1"


def parquet_depth():
    kind = pa.int8()
    for _ in range(150):
        kind = pa.struct({"a": kind})
    return parquet_of(pa.table({"a": pa.nulls(1, kind)}), store_schema=False)


def aliases(form):
    levels = (f"k{n + 1}: &k{n + 1} {form % ', '.join([f'*k{n}'] * 9)}\n" for n in range(12))
    return ("k0: &k0 {a: 1}\n" + "".join(levels)).encode()


def petastorm_aliases():
    name = []
    for _ in range(60):
        name = [name, name]
    return pa.schema([("x", pa.int8())], {petastorm.SCHEMA_KEY: pickle.dumps(name)})


CASES = {
    "length.pbr": (lambda: struct.pack("<2I", 0xCED7230A, 2**29 - 1), "is cut off"),
    "zeros.pbr.gz": (lambda: repeated(b"\0", 4096), "magic word is missing"),
    "line.csv.gz": (lambda: repeated(b"a", 4096), f"longer than {limits.LINE_BYTES}"),
    "line.jsonl.gz": (lambda: repeated(b"[", 4096), f"longer than {limits.LINE_BYTES}"),
    "blank.csv.gz": (lambda: repeated(b" " * 63 + b"\n", 4096), "only comments and blank lines"),
    "columns.csv.gz": (lambda: repeated(b"a,", 8), f"limit of {limits.COLUMNS} columns"),
    "deep.jsonl": (lambda: b'{"a":' * 10**5 + b"1" + b"}" * 10**5, "nested too deeply"),
    "pixels.png": (huge_png, PIXELS),
    "pixels.parquet": (huge_jpeg, PIXELS),
    "npz.parquet": (lambda: npz(2**32 - 2), "above the limit of 2 GiB"),
    "npz-understated.parquet": (lambda: npz(9), "Bad CRC"),
    "npz-bzip2.parquet": (lambda: npz(9, zipfile.ZIP_BZIP2), "NumPy does not write"),
    "ndarray.parquet": (sparse_ndarray, "above the limit of 2 GiB"),
    "rows.parquet": (parquet_rows, f"limit is {limits.PIECE_ROWS} rows"),
    "deep.parquet": (parquet_depth, "too deeply nested"),
    "dictionary.parquet": (lambda: dictionary_file(bytes(2**20), 10**5, says={6: 20}), HIDDEN),
    "dictionaries.parquet": (lambda: dictionary_file(bytes(2**20), 50, says={6: 20}, groups=200), HIDDEN),
    "dictionary-list.parquet": (lambda: dictionary_file(bytes(2**20), 10**5, rows=1), HIDDEN),
    "prefixes.parquet": (lambda: delta_file(2 * 10**5), HIDDEN),
    "prefixes-list.parquet": (lambda: delta_file(2 * 10**5, as_list=True), HIDDEN),
    "run.parquet": (lambda: list_file(2**31 - 1), VAST_ROWS),
    "run-understated.parquet": (lambda: list_file(2**31 - 1, says={5: 1}), VAST_ROWS),
    "page.carbondata": (carbon_page, "claims to hold 4294967295"),
    "rows.carbondata": (lambda: carbon_run(2**31 - 1, b""), f"limit of {limits.CARBON_PAGE_ROWS}"),
    "runs.carbondata": (lambda: carbon_run(2**16, bytes(2**16 - 1)), "unpacks to more than the limit"),
    "deep.carbondata": (lambda: b"\0" + b"\x1c" * 10**5 + struct.pack(">q", 1), "is damaged"),
    "deep.json": (lambda: b"[" * 10**5, DEEP),
    "nested.json": (lambda: b"[" * 102 + b"]" * 102, DEEP),
    "deep.yaml": (lambda: b"- " * 10**5, DEEP),
    "circle.yaml": (lambda: b"a: &a [*a]", DEEP),
    "aliases.yaml": (lambda: aliases("[%s]"), "its aliases make more"),
    "merges.yaml": (lambda: aliases("{<<: [%s]}"), "its aliases make more"),
    "sound.yaml": (
        lambda: b"{name: b, dataset_urls: in/a.jsonl, features: {x: audio}, data_dir: out}",
        f"limit of {limits.AUDIO_SAMPLES}",
    ),
    "record.json": (
        lambda: b'{"name": "a", "dataset_urls": "in/a.gz", "dataset_format": "text", "data_dir": "out"}',
        "unpacks to more than the limit",
    ),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    (folder / "in").mkdir()
    (folder / "in/a.gz").write_bytes(repeated(b"\0", 4096))
    (folder / "in/a.flac").write_bytes(huge_flac())
    (folder / "in/a.jsonl").write_text('{"x": "a.flac"}')
    for name, (make, _) in CASES.items():
        (folder / name).write_bytes(make())
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}  # The others reserve a gigabyte.
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, folder], env=environment, capture_output=True, text=True
    )
    return dict(map(json.loads, done.stdout.splitlines())), done


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_within_the_caps(outcomes, name):
    messages, done = outcomes
    assert name in messages, (done.returncode, done.stderr)
    assert CASES[name][1] in messages[name]


def test_a_pickle_is_refused_before_its_aliases_are_spelt_out(tmp_path):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    pq.write_metadata(petastorm_aliases(), tmp_path / "_common_metadata")
    with pytest.raises(SchemaError, match="its aliases make more"):
        make_reader(tmp_path)


def test_keys_that_are_data_leave_an_object_as_text():
    lines = [json.dumps({"id": n, "counts": {f"word{n}": n}}) for n in range(3 * limits.OBJECT_KEYS)]
    rows = make_reader("\n".join(lines).encode(), format="jsonl", shuffle=False)
    assert [json.dumps({"id": int(row.id), "counts": json.loads(row.counts)}) for row in rows] == lines


@pytest.mark.parametrize(
    ("kind", "largest"), [("float32", "3.4028235e38"), (pa.list_(pa.float32()), "[1e38]")]
)
def test_a_json_number_does_not_become_infinity(kind, largest):
    lines = f'{{"x": {largest}}}\n{{"x": {largest.replace("38", "39")}}}'.encode()
    rows = make_reader(
        lines, format="jsonl", format_options={"column_types": {"x": kind}}, on_bad_rows="skip"
    )
    assert [np.isfinite(row.x).all() for row in rows] == [True]
