"""What describes data: manifests, piece tables, schemas, indexes, checkpoints, pickles, lists and configs.

Checksums are mended first, so that the parsers behind them are tried.
"""

import json
import shutil
import struct
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fuzz.sanitizers import ROOT
from fuzz.targets.base import DATA, fresh_folder, read, stored, target
from fuzz.targets.datasets import PHOTOS, written
from unischema_io import (
    SingleFieldIndexer,
    SingleIndexSelector,
    Unischema,
    build_rowgroup_index,
    col,
    get_row_group_indexes,
    make_batch_reader,
    verify_dataset,
    write_dataset,
)
from unischema_io.datasets.builds.config import load_config
from unischema_io.datasets.builds.features import features_of
from unischema_io.datasets.builds.slices import ranges_of
from unischema_io.formats.petastorm.metadata import INDEXES_KEY, SCHEMA_KEY
from unischema_io.formats.records.lists import read_image_list, read_index
from unischema_io.readers.planning.checkpoint import Checkpoint
from unischema_io.storage.commits import Commit, sealed
from unischema_io.storage.pieces import serialize_pieces

FORMATS = ("parquet", "recordio-protobuf", "large cells")
MANIFEST = "_unischema/0000000001.json"


@cache
def dataset(format: str, purpose: str) -> Path:
    """Each purpose has a copy of its own to spoil."""
    if format == "large cells":
        return shutil.copytree(written(PHOTOS), fresh_folder() / "data")
    data = {"id": np.arange(40), "part": np.arange(40) // 30, "name": [f"n{n % 3}" for n in range(40)]}
    url = fresh_folder() / "data"
    write_dataset(data, url, format=format, partition_by=["part"], row_group_size_mb=2**-12, progress=False)
    return url


@cache
def original(path: Path) -> bytes:
    return path.read_bytes()


def unsealed(content: bytes) -> bytes:
    return b"{" + content.partition(b",")[2]


@target(
    lambda: [(n, unsealed(original(dataset(f, "manifest") / MANIFEST))) for n, f in enumerate(FORMATS[:2])]
)
def manifest(choice: int, content: bytes) -> None:
    url = dataset(FORMATS[choice % 2], "manifest")
    original(url / MANIFEST)
    (url / MANIFEST).write_bytes(sealed(content))
    try:
        verify_dataset(url) if choice & 6 == 6 else read(url, predicate=col("id") > 3 if choice & 2 else None)
    except FileNotFoundError as error:  # A store's own error passes through.
        assert str(url) in str(error)


@cache
def piece_table(format: str) -> tuple[Path, Commit, pa.Table]:
    url = dataset(format, "pieces")
    for later in url.glob("_unischema/*2.json"):
        later.unlink()
    commit = Commit.from_bytes((url / MANIFEST).read_bytes(), 1, "")
    content = (url / "_unischema/pieces" / commit.piece_file.name).read_bytes()
    places = commit.piece_file.columns.items()
    return (
        url,
        commit,
        pa.table({n: pa.ipc.open_stream(content[at:]).read_all()[0] for n, (at, _, _) in places}),
    )


def piece_seeds() -> list[tuple[int, bytes]]:
    firsts = [piece_table(format)[2].to_pylist()[0] for format in FORMATS]
    return [
        (n, struct.pack("<2q", row["rows"], row["bytes"]) + row["locator"])
        for n, row in zip((0, 1, 8), firsts, strict=True)
    ]


@target(piece_seeds)
def pieces(choice: int, content: bytes) -> None:
    """The bytes are the first piece's rows, size and locator."""
    url, commit, table = piece_table("large cells" if choice & 8 else FORMATS[choice % 2])
    rows = table.to_pylist()
    rows[0]["rows"], rows[0]["bytes"] = struct.unpack("<2q", content[:16].ljust(16, b"\0"))
    rows[0]["locator"] = content[16:] or None
    file, packed = serialize_pieces(commit.piece_file.name, pa.Table.from_pylist(rows, table.schema))
    (url / "_unischema/pieces" / file.name).write_bytes(packed)
    (url / MANIFEST).write_bytes(replace(commit, piece_file=file).to_bytes())
    read(url, shuffle=bool(choice & 2), predicate=col("id") > 8 if choice & 4 else None)


@target(
    lambda: [json.dumps(json.loads(each)["dataset"]["schema"]).encode() for each in stored("*/*/_*/*1.json")]
)
def schema(choice: int, content: bytes) -> None:
    found = Unischema.from_json(content)
    assert Unischema.from_json(found.to_json()).as_arrow_schema() == found.as_arrow_schema()


@cache
def index_file() -> Path:
    url = dataset("parquet", "index")
    build_rowgroup_index(url, [SingleFieldIndexer("names", "name"), SingleFieldIndexer("parts", "part")])
    (path,) = url.glob("_unischema/indexes/*")
    original(path)
    return path


@target(lambda: [unsealed(original(index_file()))])
def index(choice: int, content: bytes) -> None:
    index_file().write_bytes(sealed(content))
    read(dataset("parquet", "index"), rowgroup_selector=SingleIndexSelector("names", ["n1"]))


def checkpoint_reader(choice: int) -> object:
    options = {"cur_shard": 1, "shard_count": 2 + choice % 2, "num_epochs": 2, "reader_pool_type": "dummy"}
    return make_batch_reader(dataset("parquet", "checkpoint"), 3, **options)


def checkpoint_seeds() -> list[bytes]:
    states = []
    for choice in range(2):
        with checkpoint_reader(choice) as reader:
            if states:
                reader.load_state_dict(states[0])
            next(reader)
            states.append(reader.state_dict())
    states.append(Checkpoint.from_dict(states[0]).with_gaps([(0, 1), (3, 5)]).to_dict())
    return [json.dumps({**state, "data": ""}).encode() for state in states]


@target(checkpoint_seeds)
def checkpoint(choice: int, content: bytes) -> None:
    try:
        state = json.loads(content)
    except (ValueError, RecursionError):
        return
    with checkpoint_reader(choice) as reader:
        if isinstance(state, dict) and state.get("data") == "":  # It differs with the names of the files.
            state["data"] = reader.state_dict()["data"]
        reader.load_state_dict(state)
        assert all(0 <= number < 40 for batch in islice(reader, 20) for number in batch.id)
        json.dumps(reader.state_dict())


@cache
def petastorm_copy() -> tuple[Path, pa.Schema]:
    url = shutil.copytree(DATA / "petastorm/shelves", fresh_folder() / "data")
    return url, pq.read_schema(url / "_common_metadata")


def pickle_seeds() -> list[tuple[int, bytes]]:
    found = [pq.read_metadata(path).metadata for path in sorted(DATA.glob("petastorm/*/_common_metadata"))]
    return [
        (n, each[key]) for each in found for n, key in enumerate([SCHEMA_KEY, INDEXES_KEY]) if key in each
    ]


@target(pickle_seeds)
def pickles(choice: int, content: bytes) -> None:
    url, columns = petastorm_copy()
    metadata = {**columns.metadata, [SCHEMA_KEY, INDEXES_KEY][choice % 2]: content}
    pq.write_metadata(columns.with_metadata(metadata), url / "_common_metadata")
    get_row_group_indexes(url) if choice % 2 else read(url, max_rows=2)


@target(lambda: [b"train[:90%]+test[-3:]", b"all+train[1shard]", b"train[10.5%:-1_0%] + test[:2shard]"])
def slices(choice: int, content: bytes) -> None:
    shards = {"train": [choice, 0, 7], "test": [2, 1], "none": []}
    for name, start, stop in ranges_of(content.decode(errors="replace"), shards):
        assert 0 <= start <= stop <= sum(shards[name])


@target(lambda: [*stored("mxnet/*.lst"), *((1, each) for each in stored("mxnet/*.idx"))])
def lists(choice: int, content: bytes) -> None:
    (read_index if choice % 2 else read_image_list)(content, "list")


def config_seeds() -> list[tuple[int, bytes]]:
    more = b"name: a\ndataset_urls: [x]\nfeatures:\n a: &f {type: image, shape: [2, 2, 3]}\n b: {<<: *f}\n"
    more += b" c: {type: audio, channels: 2}\n d: {dtype: float32, shape: [null], codec: ndarray}\n"
    found = [(ROOT / "conf/datasets" / name).read_bytes() for name in ("reviews.yaml", "questions.json")]
    return [*enumerate(found), (0, more)]


@target(config_seeds)
def config(choice: int, content: bytes) -> None:
    path = dataset("parquet", "config").with_suffix([".yaml", ".json"][choice % 2])
    path.write_bytes(content)
    features_of(load_config(path))
