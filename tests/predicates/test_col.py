import datetime as dt
import pickle
import subprocess
import sys
from decimal import Decimal
from functools import reduce
from operator import or_

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from unischema_io.codecs import ArrowCodec, DataframeColumnCodec, NdarrayCodec, ScalarCodec
from unischema_io.errors import SchemaError
from unischema_io.predicates import Statistics, col

x = col("x")


class Negated(DataframeColumnCodec):
    def spark_dtype(self):
        return pa.int64()

    def encode(self, field, value):
        return -int(value)

    def decode(self, field, value):
        return -value


@pytest.mark.parametrize(
    ("column", "predicate", "rows"),
    [
        ((np.float32, [1, np.nan, None]), x != 1, [1]),
        ((np.float32, [1, np.nan, None]), ~(x < 5), [1]),
        ((np.float32, [1, np.nan, None]), x.is_nan() | x.is_null(), [1, 2]),
        ((np.float32, [0.1, 0.2]), x == 0.1, [0]),
        ((np.float32, [0.1, 0.2]), x == np.float64(0.1), []),
        ((np.float16, [0.1, 0.2], ScalarCodec(pa.float16())), x <= 0.2, [0, 1]),
        ((np.int64, [2**53, 2**53 + 1]), x > 2.0**53, [1]),
        ((np.int8, [1, 2, 3]), x.between(1.5, 3), [1, 2]),
        ((np.int8, [1, 2, None]), ~x.isin([1]), [1]),
        ((np.int8, [1, 2, None]), ~x.isin([1, None]), []),
        ((np.int8, [1, 2]), x.isin(pa.array([2, 300])), [1]),
        ((np.int8, [-128, 0, 127]), x.isin(np.arange(-200, 200, 2)), [0, 1]),
        ((np.bool_, [True, False, None]), ~x, [1]),
        ((Decimal, [Decimal("19.99"), Decimal("20")]), x <= 19.99, [0]),
        ((Decimal, [Decimal("9.5"), Decimal("10")], ScalarCodec(pa.string())), x < 10, [0]),
        ((np.str_, ["7", "b"]), x.isin(map(str, range(100))), [0]),
        ((np.bytes_, [b"ab", b"cd"], ScalarCodec(pa.binary(2))), x > "ab", [1]),
        (("M8[ns]", np.array([0, 1, 2], "M8[ns]")), x >= pd.Timestamp(1, tz="Asia/Tokyo"), [1, 2]),
        (("M8[D]", [dt.date(2020, 1, 31), dt.date(2020, 2, 1)]), x < np.datetime64("2020-02"), [0]),
        (("m8[s]", np.array([1, 2], "m8[s]")), x > dt.timedelta(milliseconds=1500), [1]),
        ((object, [dt.time(8), dt.time(13)], ArrowCodec(pa.time64("us"))), x < dt.time(12), [0]),
        ((np.int32, [1, 5, None], Negated()), x > 2, [1]),
        ((np.int32, [np.array(1, np.int32), np.array(5, np.int32)], NdarrayCodec()), x > 2, [1]),
        ((np.uint8, [[1, 2], None], None, (2,)), x.is_null(), [1]),
    ],
    ids=lambda value: repr(value) if hasattr(value, "bind") else "",
)
def test_kept_rows(sample, column, predicate, rows):
    assert sample(x=column).kept(predicate) == rows


@pytest.mark.parametrize(
    ("write", "advice"),
    [
        (lambda: x > 1 and x < 3, r"\(a\) & \(b\)"),
        (lambda: not x.is_null(), r"~\(a\)"),
        (lambda: 1 < x < 3, "between"),
        (lambda: x in [1, 2], "isin"),
        (lambda: x > 1 & x < 3, "parentheses"),
        (lambda: x == None, "is_null"),  # noqa: E711
        (lambda: x != np.datetime64("NaT", "s"), "is_null"),
        (lambda: x.isin("abc"), "list"),
        (lambda: x & (lambda row: True), "in_lambda"),
    ],
)
def test_a_slip_says_what_to_write(write, advice):
    with pytest.raises(TypeError, match=advice):
        write()


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (col("lable") == 1, "Did you mean 'label'"),
        (col("label") == "1", "'label' holds int32.*Give a number"),
        (col("label").isin([1, "2"]), "Give a number"),
        (col("name") < 3, "Give a str"),
        (col("day") > "2020-01-01", "Give a date"),
        (col("name").is_nan(), "no NaN"),
        (col("name") == col("label"), "cannot be compared with 'label'"),
        (col("vector") == b"", "single values"),
        (col("label"), "no condition"),
    ],
    ids=repr,
)
def test_a_misfit_is_refused_at_bind(sample, predicate, message):
    data = sample(label=(np.int32, []), name=(np.str_, []), day=("M8[D]", []), vector=("u1", [], None, (2,)))
    with pytest.raises(SchemaError, match=message):
        predicate.bind(data.schema)


def test_statistics_settle_what_they_can(sample):
    data = sample(x=(np.uint64, [1, 2**63, None]), f=(np.float32, [1, 9, None]), s=(np.str_, ["a", "m", "z"]))
    assert data.prune(x > 5) == "nan"
    assert data.prune(x.is_null()) == "nna"
    assert data.prune(col("f") < 5) == "snn"  # An unknown number of NaN may hide beside the 1.
    assert data.prune(col("f") != 1) == "san"
    assert data.prune(col("s").isin(["b", "m", "n"])) == "nan"
    assert data.prune(x > col("f")) == "nsn"


def test_bounds_of_encoded_cells_are_not_trusted(sample):
    data = sample(x=(np.int32, [1, 5], Negated()))
    bounds = Statistics(pa.array([-5]), pa.array([-1]), np.array([0]), np.array([0]))
    may_match, all_match = (x > 2).bind(data.schema).prune(np.array([2]), lambda name: bounds)
    assert (may_match.tolist(), all_match.tolist()) == ([True], [False])


def test_a_long_chain_works_and_pickles(sample):
    predicate = ~reduce(or_, (x == value for value in range(0, 3000, 2)))
    assert sample(x=(np.int32, [4, 5])).kept(pickle.loads(pickle.dumps(predicate))) == [1]


def test_simple_predicates_do_not_import_pandas():
    script = """
import sys, numpy as np, pyarrow as pa
from unischema_io.arrays import wrap
from unischema_io.fields import UnischemaField
from unischema_io.predicates import Statistics, col
from unischema_io.schema import Unischema

schema = Unischema("s", [UnischemaField("x", np.int64), UnischemaField("s", np.str_)])
numbers = wrap(np.arange(3))

def run(predicate, name, column):
    bound = predicate.bind(schema)
    bound.prune(np.ones(3, int), lambda _: Statistics(column, column, np.zeros(3, int), np.zeros(3, int)))
    return bound.mask(pa.RecordBatch.from_arrays([column], [name])).tolist()

assert run((col("x") < 1.5) & col("x").isin([1, 2]), "x", numbers) == [False, True, False]
assert run((col("s") < "2") & col("s").isin(["1", "2"]), "s", numbers.cast("string")) == [False, True, False]
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
