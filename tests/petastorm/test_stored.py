"""Petastorm's datasets, opened with our own readers."""

import pickle
import pickletools
import shutil
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unischema_io as uio
from unischema_io.formats.petastorm.metadata import INDEXES_KEY, SCHEMA_KEY
from unischema_io.formats.petastorm.schemas import load_schema


def stored(folder, key):
    return pq.read_metadata(folder / "_common_metadata").metadata[key]


def store(folder, key, content):
    schema = pq.read_schema(folder / "_common_metadata")
    pq.write_metadata(schema.with_metadata(schema.metadata | {key: content}), folder / "_common_metadata")


def ids(source, **options):
    return [row.id for row in uio.make_reader(source, shuffle=False, **options)]


def test_neither_petastorm_nor_pyspark_is_imported(shelves):
    program = f"""
import sys
sys.modules["petastorm"] = sys.modules["pyspark"] = None
import unischema_io.pycarbon, unischema_io.petastorm.spark, unischema_io.petastorm.unischema
from unischema_io.petastorm import make_reader, selectors
chosen = selectors.SingleIndexSelector("by_id", [3])
assert [row.image[0, 0] for row in make_reader({str(shelves)!r}, rowgroup_selector=chosen)] == list(range(10))
assert not {{"pandas", "torch", "tensorflow"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_folders_have_the_type_of_their_field(shelves):
    assert ids(shelves) == [*range(20, 40), *range(20)]
    assert {row.shelf for row in uio.make_reader(shelves)} == {"8", "9", "10", "11"}
    next(shelves.glob("shelf=11/*")).write_bytes(b"never opened")
    assert ids(shelves, predicate=uio.col("shelf") == "9") == list(range(10, 20))


@pytest.mark.parametrize("pattern", ["shelf=9", "shelf=9/*.parquet", "*=9/*"])
def test_a_part_of_the_dataset_keeps_its_schema(shelves, pattern):
    for source in (f"{shelves}/{pattern}", list(shelves.glob(pattern))):
        batch = next(uio.make_batch_reader(source, shuffle=False))
        assert batch.image.shape == (10, 4, 4) and set(batch.shelf) == {"9"}


def test_on_an_object_store(shelves, s3):
    s3.fs.put(str(shelves), s3.url.removeprefix("s3://"), recursive=True)
    where = {"storage_options": s3.options}
    assert ids(s3.url, rowgroup_selector=uio.SingleIndexSelector("by_id", [35]), **where) == list(
        range(30, 40)
    )
    uio.build_rowgroup_index(s3.url, [uio.SingleFieldIndexer("by_shelf", "shelf")], **where)
    assert ids(s3.url, rowgroup_selector=uio.SingleIndexSelector("by_shelf", ["8"]), **where) == list(
        range(10)
    )


def test_adopting_keeps_the_files_and_allows_an_append(shelves):
    before = {file: file.read_bytes() for file in shelves.rglob("*") if file.is_file()}
    row = next(uio.make_reader(shelves, shuffle=False))._asdict()
    uio.index_dataset(shelves)
    uio.write_dataset([row | {"id": 99}], shelves, mode="append", partition_by=["shelf"])
    assert ids(shelves) == [*range(20, 40), *range(20), 99]
    assert all(file.read_bytes() == content for file, content in before.items())


@pytest.mark.parametrize("key", [SCHEMA_KEY, INDEXES_KEY])
@pytest.mark.parametrize(
    "name", ["builtins.open", "io.FileIO", "numpy.save", "collections.Counter", "this.s"]
)
def test_other_names_are_refused_and_nothing_runs(shelves, tmp_path, key, name):
    module, function = name.split(".")
    store(shelves, key, f"c{module}\n{function}\n(V{tmp_path}/made\nVw\ntR.".encode())
    with pytest.raises(uio.SchemaError, match=f"_common_metadata names '{name}'"):
        uio.make_reader(shelves, rowgroup_selector=uio.SingleIndexSelector("by_id", [1]))
    assert not list(tmp_path.glob("made*")) and "this" not in sys.modules


def test_a_name_beside_a_sound_schema_is_refused(shelves):
    store(shelves, SCHEMA_KEY, b"cbuiltins\nprint\n)R0" + stored(shelves, SCHEMA_KEY))
    with pytest.raises(uio.SchemaError, match=r"builtins\.print"):
        uio.make_reader(shelves)


def test_a_damaged_pickle_is_a_schema_error(shelves):
    sound, random = stored(shelves, SCHEMA_KEY), np.random.default_rng(0)
    columns, refused = pq.read_schema(shelves / "_common_metadata"), 0
    for _ in range(300):
        damaged = bytearray(sound)
        damaged[random.integers(len(sound))] = random.integers(256)
        try:
            load_schema(bytes(damaged), columns, "here")
        except uio.SchemaError as error:
            refused += "here" in str(error)
    assert refused > 200
    with pytest.raises(uio.SchemaError, match="LONG_BINPUT"):
        load_schema(pickle.NONE + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f.", columns, "here")


@pytest.mark.parametrize("package", ["dataset_toolkit", "av.ml.dataset_toolkit"])
def test_older_package_names(shelves, package):
    content, parts = stored(shelves, SCHEMA_KEY), []
    steps = list(pickletools.genops(content))
    for (opcode, argument, start), stop in zip(steps, [*(step[2] for step in steps[1:]), None], strict=True):
        if str(argument).startswith("petastorm."):
            parts.append(f"V{argument.replace('petastorm', package)}\n".encode())
        elif opcode.name != "FRAME":
            parts.append(content[start:stop])
    before = uio.make_reader(shelves).schema
    store(shelves, SCHEMA_KEY, b"".join(parts))
    assert uio.make_reader(shelves).schema == before


def test_cut_off_metadata_can_be_repaired(shelves):
    schema, file = uio.make_reader(shelves).schema, shelves / "_common_metadata"
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(uio.DecodeError, match=r"_common_metadata is damaged.*index_dataset"):
        uio.make_reader(shelves)
    uio.index_dataset(shelves, schema)
    assert len(ids(shelves)) == 40


class Reversed(uio.DataframeColumnCodec):
    def encode(self, unischema_field, value):
        return value[::-1]

    decode = encode

    def spark_dtype(self):
        return pa.string()


def test_a_users_codec_is_named_and_can_be_passed_in(own_codec, tmp_path):
    with pytest.raises(uio.SchemaError, match=r"__main__\.ReversedCodec.*schema_fields"):
        uio.make_reader(own_codec)
    word = uio.UnischemaField("word", np.str_, (), Reversed())
    assert [row.word for row in uio.make_reader(own_codec, schema_fields=[".*", word], shuffle=False)] == [
        "stressed",
        "drawer",
    ]
    assert ids(own_codec, schema_fields=["id"]) == [0, 1]
    assert next(uio.make_reader(own_codec, decode=False, shuffle=False)).word == "desserts"
    copy = shutil.copytree(own_codec, tmp_path / "copy")
    uio.index_dataset(copy, uio.Unischema("Words", [uio.UnischemaField("id", np.int64), word]))
    assert {row.word for row in uio.make_reader(copy)} == {"stressed", "drawer"}


def test_fields_whose_column_petastorm_leaves_to_spark(tmp_path):
    def field(name, dtype, shape):
        return f"V{name}\ncpetastorm.unischema\nUnischemaField\n(V{name}\nc{dtype}\n({shape}tNI00\ntRs"

    fields = [
        ("word", "numpy\nstring_", ""),
        ("price", "decimal\nDecimal", ""),
        ("pair", "__builtin__\nfloat", "I2\n"),
    ]
    state = "V_name\nVBare\nsV_fields\nccollections\nOrderedDict\n)R" + "".join(
        field(*each) for each in fields
    )
    table = pa.table({"word": ["é"], "price": [Decimal("1.50")], "pair": [[0.5, 2.0]]})
    pq.write_table(table, tmp_path / "a.parquet")
    pickled = f"cpetastorm.unischema\nUnischema\n)R}}{state}sb."
    pq.write_metadata(table.schema.with_metadata({SCHEMA_KEY: pickled}), tmp_path / "_common_metadata")
    for _ in ("as it is", "adopted"):
        [batch] = uio.make_batch_reader(tmp_path)
        assert (batch.word[0], str(batch.price[0]), batch.pair.tolist()) == (
            "é".encode(),
            "1.50",
            [[0.5, 2.0]],
        )
        uio.index_dataset(tmp_path)


@pytest.mark.parametrize("nesting", [pickle.TUPLE1 * 300_000, (pickle.DUP + pickle.TUPLE2) * 80], ids=len)
def test_a_deeply_nested_key_is_refused_before_it_is_hashed(nesting):
    content = pickle.EMPTY_DICT + pickle.NONE + nesting + pickle.NONE + pickle.SETITEM + pickle.STOP
    with pytest.raises(uio.SchemaError, match="more than 1000 values"):
        load_schema(content, pa.schema([]), "here")
