import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from unischema_io.codecs import ListCodec, NdarrayCodec, ScalarCodec
from unischema_io.errors import CellError, SchemaError
from unischema_io.predicates import (
    PredicateBase,
    col,
    in_intersection,
    in_lambda,
    in_negate,
    in_pseudorandom_split,
    in_reduce,
    in_set,
)
from unischema_io.predicates.petastorm import _text


@pytest.fixture
def data(sample):
    return sample(n=(np.int16, [1, 2, None, 4]), s=(np.str_, ["a", "b", "a", None]))


def test_a_null_is_just_none(data):
    assert data.kept(in_negate(in_set([1], "n"))) == data.kept(~in_set([1], "n")) == [1, 2, 3]
    assert data.kept(in_set([None, 4.0], "n")) == [2, 3]


def test_in_set_does_not_coerce(data, sample):
    assert data.kept(in_set(["1"], "n") | in_set([b"a"], "s")) == []
    assert sample(x=(np.float32, [0.1, 0.5])).kept(in_set([0.1, 0.5], "x")) == [1]


def test_in_reduce(data):
    parts = [in_set([1, 2], "n"), in_set(["a"], "s")]
    assert data.kept(in_reduce(parts, all)) == [0]
    assert data.kept(in_reduce(parts, any)) == [0, 1, 2]
    assert data.kept(in_reduce(parts, lambda answers: sum(answers) == 1)) == [1, 2]
    assert data.prune(in_negate(in_reduce(parts, any))) == "nnna"


def test_functions_get_a_rows_values(sample):
    seen = []
    data = sample(
        n=(np.int16, [1, None]),
        fixed=(np.float32, [None, [1, 2]], None, (2,)),
        holes=(np.int8, [[None, None], None], ListCodec(), (2,)),
    )
    assert data.kept(in_lambda(["n", "fixed", "holes"], lambda *values: seen.append(values), "state")) == []
    (n, null, holes, state), (null_too, fixed, null_list, _) = seen
    assert (type(n), n, state) == (np.int16, 1, "state")
    assert null is null_too is null_list is None
    assert (type(fixed), fixed.dtype, fixed.tolist()) == (np.ndarray, np.float32, [1, 2])
    assert holes.tolist() == [None, None]


def test_a_function_cannot_change_stored_cells(sample):
    data = sample(v=(np.int8, [[1, 2]], None, (2,)))
    data.kept(in_lambda(["v"], lambda v: v.fill(0)))
    assert data.batch["v"].to_pylist() == [b"\1\2"]


def test_users_classes(data):
    class Duck:
        def get_fields(self):
            return ["s"]

        def do_include(self, values):
            return values == {"s": "a"}

    class Derived(Duck, PredicateBase):
        pass

    class Inverse(in_set):
        def do_include(self, values):
            return not super().do_include(values)

    assert data.kept(Duck()) == data.kept(Derived()) == [0, 2]
    assert data.kept(Duck() & (col("n") > 0)) == [0]
    assert data.kept(Inverse(["a"], "s")) == [1, 3]
    with pytest.raises(SchemaError, match="no field"):
        data.kept(in_lambda([], bool))


def test_a_function_sees_only_rows_that_are_still_open(data):
    assert data.kept(in_lambda(["n"], lambda n: n > 1) & ~col("n").is_null()) == [1, 3]
    assert data.kept(col("n").is_null() | in_lambda(["n"], lambda n: n > 2)) == [2, 3]


def test_a_failure_names_its_row(sample):
    data = sample(n=(np.int32, range(200)), v=(np.int32, np.arange(200)[:, None], None, (1,)))
    with pytest.raises(CellError, match="'v' raised ZeroDivisionError") as caught:
        data.kept((col("n") > 10) & in_lambda(["v"], lambda v: 1 / (int(v[0]) - 150)))
    assert caught.value.index == 150
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_constant_fields_are_asked_once_for_each_value(sample):
    seen = []
    data = sample(s=(np.str_, ["a", "b", "a", None, "b"]))
    assert data.prune(in_lambda(["s"], lambda s: seen.append(s) or s == "b"), constant=["s"]) == "nanna"
    assert seen == ["a", "b", None]
    assert data.prune(in_lambda(["s"], lambda s: s > "a"), constant=["s"]) == "nansa"


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ((np.uint8, [[1, 2], [3, 4], None, [4, 0]], None, (2,)), [4, 300, "1"]),
        ((np.int32, [[], [3, 4], None, [4]], None, (None,)), [4]),
        ((np.int32, [[[None], []], [[1], [3, 4]], None, [None, [4]]], ListCodec(), (None, None)), [0, 4]),
        ((np.str_, [["a"], ["b", "c"], None, ["c"]], None, (None,)), ["c", b"a"]),
        ((np.str_, [np.array(["a"]), np.array(["c"]), None, np.array(["c"])], NdarrayCodec(), (1,)), ["c"]),
        (("M8[s]", np.array([[0], [60], [1], [60]], "M8[s]"), None, (1,)), [np.datetime64(1, "m")]),
    ],
)
def test_in_intersection(sample, column, values):
    data = sample(x=column)
    assert data.kept(in_intersection(values, "x")) == [1, 3]
    assert data.kept(in_negate(in_intersection(values, "x"))) == [0, 2]
    data.batch = data.batch.slice(1)
    assert data.kept(in_intersection(values, "x")) == [0, 2]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.float32(1e7), "10000000.0"),
        (np.float32(1e-4), "1e-04"),
        (np.float32(1e16), "1e+16"),
        (np.float32(-0.0), "-0.0"),
        (np.float16(65504), "65500.0"),
        (np.float64("nan"), "nan"),
        (b"k\0", "b'k'"),
        ("k\0", "k"),
    ],
)
def test_the_split_hashes_the_text_of_numpy_1_26(value, text):
    assert _text(value) == text


def test_known_buckets(sample):
    data = sample(s=(np.str_, ["0", "train"]))  # At 0.0508 and 0.5766 of the range.
    subsets = [data.kept(in_pseudorandom_split([0.05, 0.001, 0.525, 0.001], i, "s")) for i in range(4)]
    assert subsets == [[], [0], [], [1]]


def test_repeated_keys_stay_together(sample):
    keys = [None, *map(str, range(9))]
    split = in_pseudorandom_split([0.5, 0.5], 0, "s")
    chosen = [key for key in keys if split.do_include({"s": key})]
    assert 0 < len(chosen) < len(keys)
    assert sample(s=(np.str_, keys * 20)).kept(split) == [r for r in range(200) if keys[r % 10] in chosen]


def column_of(cells):
    kind = next(cell["type"] for cell in cells if cell)
    values = [cell and (bytes.fromhex(cell["hex"]) if "hex" in cell else cell["value"]) for cell in cells]
    if kind == "Decimal":
        values = [value and Decimal(value) for value in values]
        digits = max(-value.as_tuple().exponent for value in values if value)
        return Decimal, values, ScalarCodec(pa.decimal128(38, digits))
    if kind in ("str", "bytes"):
        return kind, values
    return kind, [None if value is None else np.array(value, kind)[()] for value in values]


@pytest.mark.parametrize("name", ["scalars", "nullable", "indexed", "partitioned"])
def test_the_split_gives_petastorms_subsets(corpus, sample, name):
    expected = json.loads((corpus / "petastorm" / name / "expected.json").read_text())
    keys = [row[expected["key"]]["value"] for row in expected["rows"]]
    split = expected["pseudorandom_split"]
    for field, subsets in split["by_field"].items():
        data = sample(x=column_of([row[field] for row in expected["rows"]]))
        for index, subset in enumerate(subsets):
            rows = data.kept(in_pseudorandom_split(split["fractions"], index, "x"))
            assert [keys[row] for row in rows] == subset, field
