"""Random predicates over random columns and loosened statistics, against plain Python."""

import datetime as dt
import math
import operator
import random
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from unischema_io.codecs import ScalarCodec
from unischema_io.predicates import Statistics, as_predicate, col, in_lambda, in_negate, in_reduce, in_set

FLOATS = [-math.inf, -2.5, -0.0, 0.0, 0.1, 1, 2.5, 2048, math.inf, math.nan]
TEXTS = ["", "a", "a\0", "ab", "abc", "b", "z", "é", "éa", "\uffff", "😀"]
DECIMALS = [Decimal(text) for text in ["-999.99", "-2.50", "0.00", "0.10", "1.00", "2.50", "999.99"]]


def times(unit, *counts):
    return [np.datetime64(count, unit) for count in counts]


COLUMNS = {
    "flag": ("number", np.bool_, [False, True]),
    "i8": ("number", np.int8, [-128, -3, 0, 1, 2, 3, 127]),
    "u8": ("number", np.uint8, [0, 1, 2, 128, 255], ScalarCodec(pa.int16())),
    "i64": ("number", np.int64, [-(2**63), -1, 0, 1, 2**53, 2**53 + 1, 2**63 - 1]),
    "u64": ("number", np.uint64, [0, 1, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1]),
    "f16": ("number", np.float16, [float(np.float16(value)) for value in FLOATS]),
    "f32": ("number", np.float32, [float(np.float32(value)) for value in [*FLOATS, 2**63]]),
    "f64": ("number", np.float64, [*map(float, FLOATS), 2.0**53, 2.0**63, 2.0**64]),
    "price": ("number", Decimal, DECIMALS, ScalarCodec(precision=5, scale=2)),
    "wide": ("number", Decimal, [*DECIMALS, Decimal(2**53 + 1)], ScalarCodec(precision=50, scale=20)),
    "digits": ("number", np.int32, [-3, 1, 2, 10, 127], ScalarCodec(pa.string())),
    "text": ("text", np.str_, TEXTS),
    "blob": ("text", np.bytes_, [*(text.encode() for text in TEXTS), b"\xff"]),
    "day": ("time", "M8[D]", times("D", -700_000, -1, 0, 1, 2_000_000)),
    "ms": ("time", "M8[ms]", times("ms", -1, 0, 1, 86_400_000), ScalarCodec(timezone="Asia/Tokyo")),
    "ns": ("time", "M8[ns]", times("ns", -(2**63) + 1, -1, 0, 1, 10**6, 86_400 * 10**9, 2**63 - 1)),
}
LITERALS = {
    "number": [
        *FLOATS,
        *DECIMALS,
        *[True, -129, -3, 2, 3, 127, 128, 255, 256, 2**53, 2**53 + 1, 2.0**53, 2**63, 2.0**63, 2**64 - 1],
        *[2**64, 10**400, -(10**400), 1e300, 1e-300, Fraction(1, 3), Decimal("NaN"), Decimal("0.105")],
        *[np.float32(0.1), np.float64(0.1), np.uint64(2**64 - 1), np.int8(-128), np.bool_(True)],
    ],
    "text": [*TEXTS, *(text.encode() for text in TEXTS), b"\xff", b"\xc3", np.str_("ab"), "aa"],
    "time": [
        *times("ns", -1, 0, 1, 10**6, 2**63 - 1),
        *times("D", -700_000, 0, 1),
        *[dt.date(1970, 1, 2), dt.date.max, dt.datetime.min, dt.datetime(1970, 1, 1, 0, 0, 0, 1000)],
        dt.datetime(1970, 1, 2, 9, tzinfo=dt.timezone(dt.timedelta(hours=9))),
    ],
}
OPERATORS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def exact(value):
    """A value of the model: bytes, or a number that Python compares exactly."""
    if isinstance(value, dt.datetime) and value.tzinfo:
        value = value.astimezone(dt.timezone.utc).replace(tzinfo=None)
    if isinstance(value, dt.date | np.datetime64):
        value = np.datetime64(value)
        unit = np.datetime_data(value.dtype)[0]
        return int(value.astype(np.int64)) * {"D": 86_400 * 10**9, "ms": 10**6, "us": 1000, "ns": 1}[unit]
    if isinstance(value, Decimal):
        return math.nan if value.is_nan() else Fraction(value)
    if isinstance(value, str):
        return value.encode()
    return value.item() if isinstance(value, np.generic) else value


def meant(name, literal):
    dtype = COLUMNS[name][1]
    if dtype in (np.float16, np.float32) and type(literal) is float:
        with np.errstate(all="ignore"):
            rounded = float(dtype(literal))
        return rounded if 0 < abs(rounded) < math.inf else literal
    if dtype is Decimal and isinstance(literal, float | np.floating) and literal % 1 > 0:
        return Fraction(str(literal))
    return exact(literal)


def sql_or(outcomes):
    outcomes = list(outcomes)
    return True if True in outcomes else None if None in outcomes else False


def sql_not(outcome):
    return None if outcome is None else not outcome


def sql_compare(compare, left, right):
    return None if left is None or right is None else compare(left, right)


def random_leaf(rng, names):
    name = rng.choice(names)
    kind, _, pool = COLUMNS[name][:3]
    compare, literal = rng.choice(OPERATORS), rng.choice(LITERALS[kind] + pool)
    literals = rng.choices(LITERALS[kind] + pool + [None], k=rng.choice([0, 1, 3, 30]))
    members = [None if item is None else meant(name, item) for item in literals]
    other = rng.choice([other for other in names if COLUMNS[other][0] == kind])
    chosen = rng.choices([*pool, None], k=3)
    present = [exact(item) for item in chosen if item is not None]
    leaves = [
        (compare(col(name), literal), lambda row: sql_compare(compare, row[name], meant(name, literal))),
        (compare(literal, col(name)), lambda row: sql_compare(compare, meant(name, literal), row[name])),
        (compare(col(name), col(other)), lambda row: sql_compare(compare, row[name], row[other])),
        (
            col(name).isin(literals),
            lambda row: (
                None if row[name] is None else sql_or(sql_compare(operator.eq, row[name], m) for m in members)
            ),
        ),
        (col(name).is_null(), lambda row: row[name] is None),
        (
            in_set(chosen, name),
            lambda row: None in chosen if row[name] is None else any(row[name] == item for item in present),
        ),
        (
            in_lambda([name], lambda value: value is None or exact(value) == exact(pool[1])),
            lambda row: row[name] is None or row[name] == exact(pool[1]),
        ),
    ]
    if kind == "number":
        leaves.append((col(name).is_nan(), lambda row: sql_compare(operator.ne, row[name], row[name])))
    return rng.choices(leaves, [4, 2, 3, 3, 1, 1, 0.2, 1][: len(leaves)])[0]


def random_predicate(rng, names, depth):
    if not depth:
        return random_leaf(rng, names)
    (a, is_a), (b, is_b) = (random_predicate(rng, names, rng.randrange(depth)) for _ in range(2))
    return rng.choice(
        [
            (a | b, lambda row: sql_or([is_a(row), is_b(row)])),
            (a & b, lambda row: sql_not(sql_or([sql_not(is_a(row)), sql_not(is_b(row))]))),
            (~a, lambda row: sql_not(is_a(row))),
            (in_negate(a), lambda row: not is_a(row)),
            (in_reduce([a, b], all), lambda row: bool(is_a(row) and is_b(row))),
        ]
    )


def random_statistics(rng, name, stored, edges, constant):
    lows, highs, nulls, nans = [], [], [], []
    everything = stored.to_pylist()
    ordered = [value for value in everything if value is not None and value == value]
    for start, stop in pairwise(edges):
        cells = everything[start:stop]
        values = [value for value in cells if value is not None and value == value]
        nan_count = len(cells) - len(values) - cells.count(None)
        low, high = min(values, default=None), max(values, default=None)
        if values and rng.random() < 0.3:
            low, high = min(low, rng.choice(ordered)), max(high, rng.choice(ordered))
        if values and name == "text" and rng.random() < 0.3:
            low, high = low[:1], chr(ord(high[:1] or "a") + 1)
        if nan_count and rng.random() < 0.3:  # As from a writer whose comparisons NaN has confused.
            low, high = rng.sample([math.nan, rng.choice([*values, math.nan])], 2)
        elif rng.random() < 0.2:
            low, high = rng.choice([(None, high), (low, None), (None, None)])
        lows.append(cells[0] if constant else low)
        highs.append(None if constant else high)
        nulls.append(-1 if constant or rng.random() < 0.2 else cells.count(None))
        nans.append(-1 if constant or rng.random() < 0.3 else nan_count)
    bounds = (pa.array(values, stored.type) for values in (lows, highs))
    return Statistics(*bounds, np.array(nulls), np.array(nans), constant)


@pytest.mark.parametrize("seed", [*range(16), 109])
def test_masks_and_pruning_agree_with_the_model(sample, seed):
    rng = random.Random(seed)
    names = rng.sample(sorted(COLUMNS), 5)
    constant = {name: rng.random() < 0.25 for name in names}
    sizes = [rng.randint(1, 4) for _ in range(14)]
    edges = np.cumsum([0, *sizes]).tolist()
    values = {name: [] for name in names}
    for name, column in values.items():
        for size in sizes:
            choices = rng.choices([*COLUMNS[name][2], None], k=1 if constant[name] else rng.randint(1, 3))
            column += rng.choices(choices, k=size)
    data = sample(**{name: (COLUMNS[name][1], values[name], *COLUMNS[name][3:]) for name in names})
    rows = [{name: exact(values[name][index]) for name in names} for index in range(edges[-1])]
    statistics = {n: random_statistics(rng, n, data.batch.column(n), edges, constant[n]) for n in names}
    large = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
    batch = data.batch.cast(pa.schema([(f.name, large.get(f.type, f.type)) for f in data.batch.schema]))
    pruned = settled = 0
    for _ in range(60):
        predicate, model = random_predicate(rng, names, rng.randrange(4))
        bound = as_predicate(predicate).bind(data.schema)
        expected = [model(row) is True for row in rows]
        assert bound.mask(data.batch).tolist() == expected, predicate
        start = rng.randrange(len(rows) + 1)
        assert bound.mask(batch.slice(start, 3)).tolist() == expected[start : start + 3], predicate
        may_match, all_match = bound.prune(np.array(sizes), statistics.__getitem__)
        some, every = (join.reduceat(expected, edges[:-1]) for join in (np.logical_or, np.logical_and))
        assert not (some & ~may_match).any(), predicate
        assert not (all_match & ~every).any(), predicate
        if all(constant[name] for name in bound.fields):
            assert may_match.tolist() == all_match.tolist() == some.tolist(), predicate
        pruned, settled = pruned + (~may_match).sum(), settled + all_match.sum()
    assert pruned > 100
    assert settled > 50
