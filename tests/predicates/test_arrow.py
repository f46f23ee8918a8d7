"""pyarrow's expressions and filters, against pyarrow itself."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from unischema_io.codecs import ArrowCodec
from unischema_io.errors import SchemaError
from unischema_io.predicates import as_predicate, col

n, f, s, day, moment = map(pc.field, ["n", "f", "a b", "day", "moment"])
DAYS = [dt.date(2020, 1, number) for number in range(1, 6)]


@pytest.fixture
def data(sample):
    return sample(
        row=(np.int64, range(5)),
        n=(np.int32, [1, 2, None, 4, 2]),
        f=(np.float32, [0.1, np.nan, -0.0, None, 7]),
        day=("M8[D]", DAYS),
        moment=("M8[us]", np.array(DAYS, "M8[us]")),
        point=(
            object,
            [{"x": 1}, {"x": 2}, None, {"x": None}, {"x": 3}],
            ArrowCodec(pa.struct({"x": "int8"})),
        ),
        **{"a b": (np.str_, ["a", 'x") or (', None, "B", "a"])},
    )


def in_memory(data, expression):
    return pa.table(data.batch).filter(expression)["row"].to_pylist()


@pytest.mark.parametrize(
    ("expression", "fields"),
    [
        (n != 2, {"n"}),
        (n < 2.5, {"n"}),
        (f == 0.1, {"f"}),
        (f > 0.1, {"f"}),
        (f < 5, {"f"}),
        (f.isin([0.0, float("nan")]), {"f"}),
        (f.is_null(nan_is_null=True), {"f"}),
        (n.isin([1, 2]) | s.is_null(), {"n", "a b"}),
        (n.isin([1, None]), {"n"}),
        (s.isin(["a", "B"]) & n.is_valid(), {"n", "a b"}),
        (s == 'x") or (', {"a b"}),
        ((day > DAYS[1]) & (moment < dt.datetime(2020, 1, 5)), {"day", "moment"}),
        ((n * 2 > f) & (pc.utf8_lower(s) < "c"), {"n", "f", "a b"}),
        (pc.field("point", "x") > 1, {"point"}),
        (pc.scalar(True), {"row"}),
    ],
)
def test_expressions_give_pyarrows_rows(data, expression, fields):
    assert set(as_predicate(expression).bind(data.schema).fields) == fields
    for theirs, ours in ((expression, expression), (~expression, ~as_predicate(expression))):
        expected = in_memory(data, theirs)
        assert data.kept(ours) == data.kept(theirs) == expected
        for constant in ((), ("n",), ("a b",), ("f",), ("n", "f", "a b")):
            for row, verdict in enumerate(data.prune(ours, constant)):
                assert verdict in ("sa" if row in expected else "sn")


def test_expressions_prune(data):
    assert data.prune((n > 1) & s.isin(["a", "B"]) & (day > DAYS[0])) == "nnnaa"
    assert data.prune((moment > dt.datetime(2020, 1, 2)) & (f > 0.5)) == "nnnns"
    assert data.prune(pc.utf8_lower(s) == "b", constant=["a b"]) == "nnnan"
    assert data.prune((pc.utf8_lower(s) == "a") & (n * 2 > 2), constant=["a b"]) == "snnns"


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (pc.field("dya") > 1, "Did you mean 'day'"),
        (s > 1, "does not fit"),
        (n + 1, "must give bool"),
        (pc.field(1) > 1, "by position"),
    ],
    ids=str,
)
def test_bad_expressions_are_refused_at_bind(data, expression, message):
    with pytest.raises(SchemaError, match=message):
        as_predicate(expression).bind(data.schema)


@pytest.mark.parametrize(
    "filters",
    [
        [("n", "=", 2), ("a b", "!=", "a")],
        [[("n", ">=", 4)], [("day", "<", DAYS[1]), ("f", "<=", 1)]],
        [("n", "not in", {1, 4})],
        [("n", "in", [1, None])],
        [("f", "in", [float("nan"), 7.0])],
    ],
    ids=str,
)
def test_filters_give_pyarrows_rows(data, filters):
    assert data.kept(filters=filters) == in_memory(data, pq.filters_to_expression(filters))


def test_predicate_and_filters_must_both_hold(data):
    assert data.kept(col("row") > 1, [("n", "==", 2)]) == data.kept(col("row") > 1, n == 2) == [4]
    assert as_predicate(None, []) is None


@pytest.mark.parametrize("filters", [("n", "=", 1), [("n", "=")], [[]], [("n", "~", 1)]], ids=str)
def test_malformed_filters(filters):
    with pytest.raises(ValueError, match="operator"):
        as_predicate(None, filters)
