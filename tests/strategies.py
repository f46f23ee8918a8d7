"""Seeded random schemas with rows that fit them, and a comparison of what was read with those rows.

schema, rows = random_dataset(seed, count=50)
assert_same_cell(read_value, rows[i][name])
assert_same_column(batch[name], [row[name] for row in rows])
"""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from unischema_io.codecs import ArrowCodec, CompressedNdarrayCodec, ListCodec, NdarrayCodec, ScalarCodec
from unischema_io.fields import UnischemaField
from unischema_io.schema import Unischema

NUMBERS = [
    np.dtype(code)
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
]
UNITS = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"]
TIMES = [np.dtype(f"{kind}8[{unit}]") for kind in "Mm" for unit in UNITS]
SHAPES = [
    (3,),
    (1,),
    (2, 3),
    (2, 1, 2),
    (0,),
    (2, 0),
    (None,),
    (None, 2),
    (2, None),
    (None, None),
    (None, None, 3),
]
NAMES = ["x", "a b", "_c0", "größe", "class", "a.b", "count", "f(x)"]
TEXTS = ["", "a", "nul\0", "\0", "größe", "日本語", "None", "x" * 70]
STRUCT = pa.struct(
    [("n", pa.int32()), ("tags", pa.list_(pa.string())), ("by", pa.map_(pa.string(), pa.float64()))]
)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_field(rng, name):
    dtype = pick(rng, pick(rng, [NUMBERS, NUMBERS, TIMES, [np.str_, np.bytes_, Decimal, object]]))
    nullable = rng.random() < 0.4
    if dtype is object:
        return UnischemaField(name, object, (), ArrowCodec(STRUCT), nullable)
    if rng.random() < 0.45:
        return UnischemaField(name, dtype, (), pick(rng, [None, ScalarCodec()]), nullable)
    codecs = [None, ListCodec()]
    if dtype is not Decimal:
        codecs += [None, NdarrayCodec(), CompressedNdarrayCodec()]
    return UnischemaField(name, dtype, pick(rng, SHAPES), pick(rng, codecs), nullable)


def random_schema(rng):
    count = rng.integers(1, 7)
    return Unischema(
        "random", [random_field(rng, f"{pick(rng, NAMES)}{index or ''}") for index in range(count)]
    )


def random_items(rng, field, count):
    """A vector of values of the field's type, with the edges of its range among them."""
    dtype = field.dtype
    if dtype.kind == "O":
        return np.fromiter((_random_object(rng, field) for _ in range(count)), object, count)
    if dtype.kind in "Mm":
        return rng.integers(-1000, 1000, count).astype(dtype)
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values, edges = rng.integers(low, high, count, dtype, endpoint=True), [low, high, 0]
    else:
        values = rng.normal(size=count) + (1j * rng.normal(size=count) if dtype.kind == "c" else 0)
        values, edges = values.astype(dtype), [np.nan, np.inf, -0.0, np.finfo(dtype).max]
    return np.where(rng.random(count) < 0.2, rng.choice(np.array(edges, dtype), count), values)


def _random_object(rng, field):
    if field.numpy_dtype is Decimal:
        return Decimal(int(rng.integers(-(10**12), 10**12))).scaleb(-int(rng.integers(10)))
    if field.numpy_dtype is np.object_:
        tags = [pick(rng, [*TEXTS, None]) for _ in range(rng.integers(3))]
        return {"n": pick(rng, [None, -1, 7]), "tags": tags, "by": pick(rng, [None, {}, {"k": 0.5}])}
    text = pick(rng, TEXTS)
    if isinstance(field.codec, NdarrayCodec):
        text = text.rstrip("\0")
    return text.encode() if field.numpy_dtype is np.bytes_ else text


def random_cell(rng, field):
    if field.nullable and rng.random() < 0.25:
        return None
    shape = [int(rng.integers(4)) if size is None else size for size in field.shape]
    if 0 in shape:  # Lists cannot tell a free size behind an empty dimension.
        shape[shape.index(0) :] = [size or 0 for size in field.shape[shape.index(0) :]]
    items = random_items(rng, field, int(np.prod(shape)))
    return items.reshape(shape) if shape else items[0]


def random_rows(rng, schema, count):
    return [{name: random_cell(rng, field) for name, field in schema.fields.items()} for _ in range(count)]


def random_dataset(seed, count=20):
    """A schema and `count` rows of it, as dicts."""
    rng = np.random.default_rng(seed)
    schema = random_schema(rng)
    return schema, random_rows(rng, schema, count)


def assert_same_cell(actual, expected):
    """A cell of a row or of a batch has the value, shape and dtype that was written."""
    if expected is None:
        assert actual is None or (np.ma.isMaskedArray(actual) and np.ma.getmaskarray(actual).all())
    elif isinstance(expected, np.ndarray | np.generic):
        assert not np.ma.is_masked(actual)
        assert actual.shape == expected.shape
        if expected.dtype == object:
            assert actual.tolist() == expected.tolist()
        else:
            assert actual.dtype == expected.dtype
            np.testing.assert_array_equal(np.asarray(actual), expected)
    else:
        assert actual == expected


def assert_same_column(column, cells):
    assert len(column) == len(cells)
    for actual, expected in zip(column, cells, strict=True):
        assert_same_cell(actual, expected)
