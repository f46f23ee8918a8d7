"""Runs in real Petastorm's environment: writes random datasets, runs the programs, and saves what it got.

The tests import it too, for `plain` and `run_program`.
"""

import datetime
import json
import re
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np

PROGRAMS = Path(__file__).with_name("petastorm") / "programs"
SEEDS = range(6)


def plain(value):
    """A value as JSON, with its type. Strings are compared as text, since a dtype's width is no value."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if not isinstance(value, np.ndarray | np.generic):
        return f"{type(value).__name__} {value}"
    array, kind = np.asarray(value), "array" if isinstance(value, np.ndarray) else "scalar"
    if array.dtype.kind in "OSU":
        return [kind, array.dtype.kind, list(array.shape), plain(array.ravel().tolist())]
    return [kind, array.dtype.name, list(array.shape), array.astype(array.dtype.name).tobytes().hex()]


def run_program(name, package, spark, folder):
    source = re.sub(r"^from petastorm\b", f"from {package}", (PROGRAMS / name).read_text(), flags=re.M)
    program = {"__name__": "__program__"}
    exec(compile(source, name, "exec"), program)
    return plain(program["main"](spark, (folder / Path(name).stem).as_uri()))


def random_fields(random):
    """Pairs of a field and a function that draws a value for it."""
    from petastorm import codecs
    from petastorm.unischema import UnischemaField
    from pyspark.sql import types

    def pick(choices):
        return choices[random.integers(len(choices))]

    def text():
        return "".join(random.choice(list("ab é漢%/"), random.integers(6)))

    def draw(dtype, shape):
        shape = [random.integers(1, 5) if size is None else size for size in shape]
        if dtype in (np.str_, np.bytes_):
            cells = [
                text() if dtype is np.str_ else text().encode() for _ in range(np.prod(shape, dtype=int))
            ]
            return np.array(cells, dtype).reshape(shape)
        if np.dtype(dtype).kind in "iu":
            return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        values = random.normal(0, 100, shape)
        return np.asarray(values > 0 if dtype is np.bool_ else values).astype(dtype)

    def number():
        columns = {
            np.bool_: "Boolean",
            np.int8: "Byte",
            np.uint8: "Short",
            np.int16: "Long",
            np.uint16: "Integer",
        }
        columns |= {np.int32: "Integer", np.int64: "Long", np.float32: "Float", np.float64: "Double"}
        dtype = pick(list(columns))
        codec = pick([None, codecs.ScalarCodec(getattr(types, f"{columns[dtype]}Type")())])
        return dtype, (), codec, lambda: draw(dtype, ()).item()

    def other_scalar():
        start = datetime.datetime(1990, 1, 1)
        dtype, column, value = pick(
            [
                (np.str_, types.StringType(), text),
                (Decimal, types.DecimalType(20, 3), lambda: Decimal(int(draw(np.int32, ()))) / 8),
                (
                    np.datetime64,
                    types.TimestampType(),
                    lambda: start + datetime.timedelta(random.uniform(0, 9e3)),
                ),
                (
                    np.datetime64,
                    types.DateType(),
                    lambda: start.date() + datetime.timedelta(random.uniform(0, 9e3)),
                ),
            ]
        )
        return dtype, (), codecs.ScalarCodec(column), value

    def array():
        dtype = pick(
            [
                np.bool_,
                np.int8,
                np.uint32,
                np.uint64,
                np.float16,
                np.float64,
                np.complex64,
                np.str_,
                np.bytes_,
            ]
        )
        shape = tuple(pick([None, 1, 2, 3]) for _ in range(random.integers(1, 4)))
        codec, order = pick([codecs.NdarrayCodec, codecs.CompressedNdarrayCodec])(), pick("CCF")
        return dtype, shape, codec, lambda: np.array(draw(dtype, shape), order=order)

    def image():
        dtype, shape = pick([np.uint8, np.uint16]), (pick([None, 5]), pick([None, 3]), *pick([(), (3,)]))
        return dtype, shape, codecs.CompressedImageCodec("png"), lambda: draw(dtype, shape)

    for index in range(16):
        dtype, shape, codec, value = pick([number, other_scalar, array, array, image])()
        # Petastorm reads a null float as NaN, and a nullable integer through a float.
        is_exact = shape or dtype not in (np.float32, np.float64, np.int64, np.datetime64)
        yield (
            UnischemaField(f"f{index}", dtype, shape, codec, bool(is_exact and random.random() < 0.3)),
            value,
        )


def write_and_read(spark, seed, folder):
    from petastorm import make_reader
    from petastorm.etl.dataset_metadata import materialize_dataset
    from petastorm.predicates import in_pseudorandom_split
    from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row

    random, url = np.random.default_rng(seed), (folder / f"random-{seed}").as_uri()
    fields = dict(random_fields(random))
    keys = [UnischemaField("id", np.int64, ()), UnischemaField("part", np.int16, ())]
    schema, rows = Unischema(f"Random{seed}", [*keys, *fields]), []
    for n in range(30):
        row = {
            f.name: None if f.nullable and random.random() < 0.3 else value() for f, value in fields.items()
        }
        rows.append(dict_to_spark_row(schema, {"id": n, "part": n % 3 * 7 - 2, **row}))
    with materialize_dataset(spark, url, schema, use_summary_metadata=seed == 2):
        writer = spark.createDataFrame(rows, schema.as_spark_schema()).write
        writer.parquet(
            url, partitionBy=["part"] * (seed % 2), compression=["none", "snappy", "zstd"][seed % 3]
        )
    return read_random(make_reader, in_pseudorandom_split, url)


def read_random(make_reader, in_pseudorandom_split, url):
    def rows(**options):
        with make_reader(url, reader_pool_type="dummy", shuffle_row_groups=False, **options) as reader:
            return list(reader), reader.schema

    found, schema = rows()
    splits = {
        name: [row.id for row in rows(predicate=in_pseudorandom_split([0.5, 0.5], 0, name))[0]]
        for name, field in schema.fields.items()
        if not field.shape and name != "part"
    }
    return plain({"rows": [row._asdict() for row in found], "splits": splits})


if __name__ == "__main__":
    from pyspark.sql import SparkSession

    folder, settings = Path(sys.argv[1]), json.loads(sys.argv[2])
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    results = {f"random-{seed}": write_and_read(spark, seed, folder) for seed in SEEDS}
    results |= {
        file.name: run_program(file.name, "petastorm", spark, folder) for file in PROGRAMS.glob("*.py")
    }
    (folder / "results.json").write_text(json.dumps(results))
