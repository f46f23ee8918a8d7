import functools
import traceback

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from strategies import assert_same_cell, random_dataset

from unischema_io import (
    SchemaError,
    TransformError,
    TransformSpec,
    Unischema,
    UnischemaField,
    edit_field,
    make_batch_reader,
    make_reader,
    transform_schema,
    write_dataset,
)
from unischema_io.readers.blocks import Form, as_batches, cells
from unischema_io.readers.transforms.style import wants_frame

DOUBLE = [edit_field("double", np.int64, ())]


def batches(source, *spec, size=16, **options):
    options = {"shuffle": False, "transform_spec": TransformSpec(*spec), **options}
    with make_batch_reader(source, size, **options) as reader:
        return list(reader)


def test_the_schema_follows_petastorm():
    schema = Unischema("s", [UnischemaField(name, np.int32) for name in "abc"])
    spec = TransformSpec(None, [("a", np.float32, (2,), True), edit_field("d", object, ())], ["b"])
    assert list(transform_schema(schema, spec).fields) == ["c", "a", "d"]
    assert transform_schema(schema, spec).a == UnischemaField("a", np.float32, (2,), None, True)
    assert list(transform_schema(schema, TransformSpec(selected_fields=["c", "a"])).fields) == ["c", "a"]
    with pytest.raises(ValueError, match="not both"):
        TransformSpec(removed_fields=["a"], selected_fields=["b"])
    with pytest.raises(SchemaError, match="selected_fields names 'z'"):
        transform_schema(schema, TransformSpec(selected_fields=["z"]))


@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
def test_selected_fields_need_no_function(numbers, make):
    with make(numbers, transform_spec=TransformSpec(selected_fields=["name", "id"])) as reader:
        assert next(reader)._fields == tuple(reader.schema.fields) == ("name", "id")


def test_a_row_function_gets_rows_also_when_they_are_batched(numbers):
    def double(row):
        assert type(row) is dict and np.ndim(row["id"]) == 0
        return {**row, "double": int(row["id"]) * 2}

    with make_reader(numbers, transform_spec=TransformSpec(double, DOUBLE), shuffle=False) as reader:
        row, batch = next(reader), reader.take(Form(as_batches, True, 8))
    assert (row.double, type(row.double), row.maybe) == (0, np.int64, None)
    assert batch.double.tolist() == list(range(2, 18, 2))
    assert batch.maybe.dtype == np.int64 and batch.maybe.mask.nonzero()[0].tolist() == [6]


def with_helper(df):
    df["double"] = np.asarray(df["id"]) * 2
    return df.iloc[:]


def annotated(data: pd.DataFrame):
    return with_helper(data)


@pytest.mark.parametrize(
    "func",
    [
        lambda batch: {**batch, "double": batch["id"] * 2},
        lambda batch: dict(batch, double=[2 * i for i in batch["id"].tolist()]),
        lambda batch: pa.table({**batch, "double": batch["id"] * 2}),
        lambda batch: batch.assign(double=batch.id * 2),
        lambda batch: {**batch, "double": batch["id"].map(lambda i: i * 2)},
        with_helper,
        annotated,
    ],
)
def test_every_style_of_batch_function_gives_the_same(numbers, func):
    found = batches(numbers, func, DOUBLE)
    assert np.concatenate([b.double for b in found]).tolist() == list(range(0, 200, 2))
    assert found[0].maybe.tolist()[:3] == [None, 2**60 + 1, 2**60 + 2]
    assert (found[0].x.dtype, found[0].name[3], found[0].tokens[3].tolist()) == (np.float32, "n3", [0, 1, 2])
    assert all(b.id.flags.writeable for b in found)


def test_the_style_is_read_from_the_function():
    class Mapper:
        def __call__(self, x):
            return x.dropna()

    frames = [
        lambda x: x[x["a"] > 0],
        lambda x: x[["a", "b"]],
        lambda x: {"n": np.ones(len(x))},
        lambda x: {"a": x["a"].values},
        Mapper(),
        functools.partial(lambda n, x: x.head(n), 3),
    ]
    dicts = [
        dict,
        lambda x: x,
        lambda x: {k: v[x["a"] > 0] for k, v in x.items()},
        lambda x: {"a": x["a"][x["a"] > 0].astype(int), "n": len(x["a"])},
        lambda x: {"a": x["a"].filled(0), "b": x["b"].toarray()},
        lambda x: pd.DataFrame(x).dropna(),
    ]
    assert list(map(wants_frame, frames)) == [True] * len(frames)
    assert list(map(wants_frame, dicts)) == [False] * len(dicts)


def test_batch_format_settles_it_and_the_function_runs_once_for_each_batch(numbers):
    seen = []

    def note(batch):
        seen.append((type(batch), len(batch["id"])))
        return with_helper(batch)

    with pytest.raises(TransformError, match='batch_format="pandas"'):
        batches(numbers, note, DOUBLE)
    seen.clear()
    batches(numbers, note, DOUBLE, None, None, "pandas", reader_pool_type="dummy")
    assert seen == [(pd.DataFrame, 16)] * 6 + [(pd.DataFrame, 4)]


@pytest.mark.parametrize("func", [lambda df: df[df.id >= 40], lambda b: pa.table(b).filter(b["id"] >= 40)])
def test_the_row_count_may_change_but_no_step_goes(numbers, func):
    found = batches(numbers, func)
    assert [len(b.id) for b in found] == [0, 0, 8, 16, 16, 16, 4]
    assert found[0].x.dtype == np.float32


def test_it_runs_before_filling_and_padding(numbers):
    def lengthen(batch):
        assert batch["maybe"].mask.any()
        return {**batch, "tokens": [np.append(cell, 9) for cell in batch["tokens"]]}

    last = batches(numbers, lengthen, fill_nulls={"maybe": -1}, pad={"tokens": 0}, last_batch="pad")[-1]
    assert (last._padding, last.maybe[2], last.tokens_length[:4].tolist()) == (12, -1, [1, 2, 3, 4])
    assert last.tokens[1].tolist() == [0, 9, 0, 0]


@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda d: {"id": d["id"] / 1},
            r"'id': expected int64, got .*float64.*\('id', np.float64, \(\), False\)",
        ),
        (lambda d: {"x": d["name"]}, r"'x': expected float32.*\('x', np.str_, \(\), False\)"),
        (lambda d: {"name": d["id"]}, r"'name': expected str.*\('name', np.int64, \(\), False\)"),
        (lambda d: {"id": d["maybe"]}, r"'id': a null.*, True\) in edit_fields"),
        (
            lambda d: {"id": np.stack([d["id"]] * 2, -1)},
            r"'id': expected .*\('id', np.int64, \(2,\), False\)",
        ),
        (lambda d: {"new": d["x"]}, r"Add \('new', np.float32, \(\), False\) to edit_fields"),
    ],
)
def test_a_result_that_does_not_fit_says_what_to_declare(numbers, make, change, message):
    spec = TransformSpec(lambda data: {**data, **change(data)})
    with (
        make(numbers, transform_spec=spec, shuffle=False) as reader,
        pytest.raises(TransformError, match=rf"numbers.parquet, row group 0, row 0: .*{message}"),
    ):
        next(reader)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ((lambda b: None,), "returned NoneType"),
        ((lambda b: {"id": b["id"]},), "lacks the field 'x'"),
        ((lambda b: {**b, "x": b["x"][1:]},), "same length"),
        (
            (lambda b: {**b, "id": b["id"] * 4}, [("id", np.int8, ())]),
            "group 3, row 2: field 'id': 128 would",
        ),
    ],
)
def test_other_wrong_results(numbers, spec, message):
    with pytest.raises(TransformError, match=message):
        batches(numbers, *spec)


@pytest.mark.parametrize("pool", ["thread", "process"])
def test_an_exception_keeps_its_type_message_and_traceback(numbers, pool):
    class OddError(StopIteration):
        def __init__(self, row, why):
            super().__init__(f"{why} {row}")

    def fussy(row):
        if row["id"] == 42:
            raise OddError(42, "not")
        return row

    options = {"transform_spec": TransformSpec(fussy), "reader_pool_type": pool, "workers_count": 1}
    with (
        make_reader(numbers, **options) as reader,
        pytest.raises(TransformError, match="row group 4, row 2: OddError: not 42") as caught,
    ):
        list(reader)
    assert type(caught.value.__cause__) is OddError and str(caught.value.__cause__) == "not 42"
    assert "in fussy" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_changes_in_place_spoil_no_cache_and_no_other_batch(numbers, tmp_path, shuffle):
    def spoil(batch):
        batch["id"] += 1000
        for cell in batch["tokens"]:
            cell += 1
        return batch

    options = {"cache_location": tmp_path, "shuffle": shuffle, "num_epochs": 3}
    found = batches(numbers, spoil, size=10, **options)
    assert sorted(i for b in found for i in b.id) == sorted([*range(1000, 1100)] * 3)
    assert {tuple(cell) for b in found for cell in b.tokens} == {(), (1,), (1, 2), (1, 2, 3)}
    with make_reader(numbers, **options) as plain:
        assert {row.id for row in plain} == set(range(100))


def test_a_function_may_reuse_its_own_array(numbers):
    buffer = np.zeros(10, np.int64)

    def fill(data):
        buffer[:] = data["id"]
        return {"out": buffer}

    found = batches(numbers, fill, [("out", np.int64, ())], None, ["out"], size=10, reader_pool_type="dummy")
    assert np.concatenate([b.out for b in found]).tolist() == list(range(100))
    spec = TransformSpec(fill, [("out", np.int64, (10,))], selected_fields=["out"])
    with make_reader(numbers, transform_spec=spec, reader_pool_type="dummy", shuffle=False) as reader:
        assert [row.out[0] for row in list(reader)] == list(range(100))


@pytest.mark.parametrize("seed", range(20))
def test_the_identity_changes_no_value_of_any_schema(tmp_path, seed):
    schema, rows = random_dataset(seed, 20)
    write_dataset(rows, tmp_path / "data", schema)
    copy = TransformSpec(lambda d: {name: v.copy() if hasattr(v, "shape") else v for name, v in d.items()})
    readers = [make_reader, functools.partial(make_batch_reader, batch_size=7)]
    for make, spec in [(readers[0], copy), (readers[1], copy), (readers[1], TransformSpec(lambda df: df))]:
        with make(tmp_path / "data") as plain, make(tmp_path / "data", transform_spec=spec) as changed:
            for before, after in zip(plain, changed, strict=True):
                for old, new, field in zip(before, after, schema.fields.values(), strict=True):
                    if plain.batched_output:
                        assert (old.dtype, old.shape) == (new.dtype, new.shape), field
                    pairs = zip(cells(old), cells(new), strict=True) if plain.batched_output else [(old, new)]
                    for expected, found in pairs:
                        is_nan = isinstance(expected, np.inexact) and np.isnan(expected)
                        if not (is_nan and found is None and spec is not copy):  # pandas has one for both.
                            assert_same_cell(found, expected)


@pytest.mark.parametrize("seed", range(12))
def test_a_batch_is_its_result_whatever_was_returned_for_its_neighbours(tmp_path, seed):
    ids, reused, calls = np.arange(800), np.empty((4, 2), np.int32), []
    pairs = np.column_stack([ids, -ids]).astype(np.int32)
    write_dataset({"id": ids, "a": pairs, "b": pairs + 1}, tmp_path / "data")
    changes = [
        lambda batch: batch,
        lambda batch: batch | {"a": batch["b"], "b": batch["a"]},
        lambda batch: batch | {"a": np.add(batch["a"], 1, out=batch["a"])},
        lambda batch: batch | {"b": np.multiply(batch["a"], 3, out=reused)},
        lambda batch: batch | {"b": batch["b"].astype(np.int64)},
        lambda batch: {name: values[1:] for name, values in batch.items()},
    ]
    chosen = np.random.default_rng(seed).choice(6, 200, p=[0.7, 0.09, 0.09, 0.09, 0.015, 0.015])

    def change(batch):
        calls.append(batch["id"][0])
        return changes[chosen[batch["id"][0] // 4]](batch)

    found = batches(tmp_path / "data", change, size=4, reader_pool_type="dummy")
    assert calls == list(range(0, 800, 4))
    for batch, plain in zip(found, batches(tmp_path / "data", size=4), strict=True):
        for name, values in change({name: np.array(plain[name]) for name in plain._fields}).items():
            assert batch[name].dtype == plain[name].dtype and np.array_equal(batch[name], values)


def test_a_view_that_was_reshaped_in_place_and_a_nat_count_as_in_any_result(tmp_path):
    write_dataset({"x": np.ones((64, 4), np.int32), "t": np.arange(64).astype("M8[ms]")}, tmp_path / "data")

    def change(batch):
        batch["x"].resize((16, 2, 2), refcheck=False)
        return batch

    def forget(batch):
        return batch | {"t": np.where(np.arange(16) == 3, np.datetime64("NaT", "ms"), batch["t"])}

    found = batches(tmp_path / "data", change, [("x", np.int32, (2, 2), False)])
    assert [batch.x.shape for batch in found] == [(16, 2, 2)] * 4
    found = batches(tmp_path / "data", forget, [("t", "M8[ms]", (), True)])
    assert [np.flatnonzero(batch.t.mask).tolist() for batch in found] == [[3]] * 4
    with pytest.raises(TransformError, match="not nullable"):
        batches(tmp_path / "data", forget, [("t", "M8[ms]", (), False)])
