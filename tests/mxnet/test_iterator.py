"""`make_mx_iter`: the DataIter protocol, the kinds of field, and training."""

import json
import subprocess
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
import scipy.sparse

from unischema_io import (
    SparseCodec,
    TransformSpec,
    Unischema,
    UnischemaField,
    make_batch_reader,
    make_reader,
    to_dlpack,
    write_dataset,
)
from unischema_io.errors import DatasetError, SchemaError
from unischema_io.readers.mxnet import make_mx_iter

COUNT = 103
IDS = np.arange(COUNT)
X = np.random.default_rng(0).normal(size=(COUNT, 4))
BAG = scipy.sparse.random(COUNT, 200, 0.1, "csr", np.float32, random_state=0)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    fields = [
        UnischemaField("id", np.int64),
        UnischemaField("x", np.float64, (4,)),
        UnischemaField("bag", np.float32, (200,), SparseCodec()),
        UnischemaField("tokens", np.int16, (None,)),
        UnischemaField("big", np.uint32),
        UnischemaField("odd", np.bool_),
        UnischemaField("text", np.str_),
    ]
    columns = [
        IDS,
        X,
        BAG,
        [np.arange(1 + i % 17) for i in IDS],
        IDS + 2**31 + 1,
        IDS % 2 == 1,
        list(map(str, IDS)),
    ]
    folder = tmp_path_factory.mktemp("mx") / "data"
    data = {field.name: column for field, column in zip(fields, columns, strict=True)}
    write_dataset(data, folder, Unischema("s", fields), progress=False)
    return folder


def ids_of(batches):
    return [int(i) for batch in batches for i in batch.label[0].asnumpy()[: len(batch.index) - batch.pad]]


def epoch(url, number, **options):
    with make_reader(url, schema_fields=["id"], **options) as reader:
        reader.set_epoch(number)
        return [row.id for row in reader]


def test_the_protocol(url):
    with make_mx_iter(make_batch_reader(url, batch_size=10), data="x", label="id") as batches:
        assert isinstance(batches, mx.io.DataIter)
        assert (batches.batch_size, len(batches)) == (10, 11)
        assert batches.provide_data == [("data", (10, 4))]
        assert batches.provide_label == [("softmax_label", (10,))]
        pads = []
        while batches.iter_next():
            np.testing.assert_array_equal(batches.getdata()[0].asnumpy(), X[batches.getindex()].astype("f4"))
            np.testing.assert_array_equal(batches.getlabel()[0].asnumpy(), batches.getindex())
            pads.append(batches.getpad())
        assert pads == [0] * 10 + [7]
        with pytest.raises(StopIteration):
            batches.next()
        batches.reset()
        assert ids_of([batches.next()]) == epoch(url, 1)[:10]
        assert ids_of(batches) == epoch(url, 1)
        assert ids_of([next(iter(batches)), next(batches)]) == epoch(url, 2)[:20]
        assert ids_of(batches) == epoch(url, 3)


@pytest.mark.parametrize("last_batch", ["keep", "pad"])
@pytest.mark.parametrize(("ranks", "size"), [(2, 17), (3, 5), (5, 4), (7, 200)])
def test_ranks_have_every_row_once_in_equal_steps(url, ranks, size, last_batch):
    readers = [make_reader(url, cur_shard=r, shard_count=ranks, last_batch=last_batch) for r in range(ranks)]
    passes = [list(make_mx_iter(reader, "x", "id", batch_size=size)) for reader in readers]
    assert len(set(map(len, passes))) == 1
    assert {batch.data[0].shape for batches in passes for batch in batches} == {(size, 4)}
    assert sorted(i for batches in passes for i in ids_of(batches)) == list(IDS)


def test_resume(url):
    first, second = (make_mx_iter(make_reader(url), "x", "id", batch_size=size) for size in (10, 7))
    seen = ids_of([first.next() for _ in range(4)])
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    second.reset()
    assert sorted(seen + ids_of(second)) == list(IDS)


def test_a_failure_is_not_the_end_of_the_epoch(url):
    failures = [OSError("once")]

    def flaky(batch):
        if 50 in batch["id"] and failures:
            raise failures.pop()
        return {name: column[batch["id"] >= 25] for name, column in batch.items()}

    spec = TransformSpec(flaky, batch_format="numpy")
    reader = make_batch_reader(url, 10, schema_fields=["id", "x"], transform_spec=spec, shuffle=False)
    batches = make_mx_iter(reader, "x", "id")
    seen = []
    with pytest.raises(DatasetError, match="once"):
        while True:
            seen.append(batches.next())
    seen += iter(batches.next, None)
    assert ids_of(seen) == list(range(25, COUNT))
    assert [batch.pad for batch in seen[:4]] == [10, 10, 5, 0]


def test_inputs_by_name_and_their_dtypes(url):
    inputs = {"table": ["id", "odd"], "big": "big", "odd": "odd"}
    batches = make_mx_iter(make_batch_reader(url, 8), inputs, ["x"], dtype={"big": None, "odd": None})
    described = [(each.name, each.shape, each.dtype) for each in batches.provide_data + batches.provide_label]
    assert described == [
        ("table", (8, 2), np.float32),
        ("big", (8,), np.int64),
        ("odd", (8,), np.bool_),
        ("x", (8, 4), np.float32),
    ]
    for batch in batches:
        table, big, odd = (array.asnumpy() for array in batch.data)
        np.testing.assert_array_equal(table, np.column_stack([batch.index, batch.index % 2]))
        np.testing.assert_array_equal(big, batch.index + 2**31 + 1)
        np.testing.assert_array_equal(odd, batch.index % 2 == 1)


def test_what_an_ndarray_cannot_hold_is_refused(url):
    for name, message in [
        ("text", "real numbers"),
        ("tokens", "pad="),
        ("nothing", "the fields that are read"),
    ]:
        with pytest.raises(SchemaError, match=message):
            make_mx_iter(make_batch_reader(url, 8), name)
    for dtype in ("float32", "int32"):
        with pytest.raises(
            DatasetError, match=f"'big' has the value 2147483649, which would change as {dtype}"
        ):
            make_mx_iter(make_batch_reader(url, 8, shuffle=False), "big", dtype=dtype).next()


def test_padded_sequences_describe_each_batch(url):
    reader = make_batch_reader(url, 4, pad={"tokens": -1}, shuffle=False)
    batches = make_mx_iter(reader, {"data": "tokens", "length": "tokens_length"}, "id")
    assert (batches.default_bucket_key, batches.provide_data[0].shape) == (4, (4, 4))
    for batch in batches:
        longest = batch.data[1].max().asscalar()
        assert batch.data[0].shape == batch.provide_data[0].shape == (4, longest) == (4, batch.bucket_key)
    assert batch.index[0] == 100


def test_batches_that_are_kept_or_changed_leave_the_others_alone(url):
    batches = make_mx_iter(make_batch_reader(url, 10, cache_type="memory", shuffle=False), "x", dtype=None)
    for _ in range(2):
        for batch in list(batches):
            np.testing.assert_array_equal(batch.data[0].asnumpy(), X[batch.index])
            batch.data[0][:] = 0


def test_mxnet_s_threads_may_free_batches_while_workers_make_more(url):
    total = mx.nd.zeros(1, dtype="float64")
    with make_mx_iter(
        make_batch_reader(url, 2, schema_fields=["id"], num_epochs=40), "id", dtype="f8"
    ) as batches:
        for batch in batches:
            total += batch.data[0][: 2 - batch.pad].sum()
    assert total.asscalar() == 40 * IDS.sum()


def test_this_numpy_s_unsafe_capsules_are_refused():
    with pytest.raises(RuntimeError, match="make_mx_iter"):
        to_dlpack({"id": IDS})


def test_a_module_fits_sparse_batches(tmp_path):
    bags = scipy.sparse.random(1500, 40, 0.25, "csr", np.float32, random_state=1)
    scores = bags @ np.random.default_rng(0).normal(size=40)
    fields = [UnischemaField("bag", np.float32, (40,), SparseCodec()), UnischemaField("y", np.bool_)]
    write_dataset({"bag": bags, "y": scores > 0}, tmp_path / "d", Unischema("s", fields), progress=False)
    batches = make_mx_iter(make_batch_reader(tmp_path / "d", 64), "bag", "y")
    for batch in batches:
        assert isinstance(batch.data[0], mx.nd.sparse.CSRNDArray)
        np.testing.assert_array_equal(batch.data[0].asnumpy(), bags[batch.index].toarray())
    weight = mx.sym.var("w_weight", shape=(40, 2))
    network = mx.sym.SoftmaxOutput(mx.sym.sparse.dot(mx.sym.var("data", stype="csr"), weight), name="softmax")
    module = mx.mod.Module(network)
    module.fit(batches, num_epoch=8, optimizer="adam", optimizer_params={"learning_rate": 0.1})
    predicted = module.predict(make_mx_iter(make_batch_reader(tmp_path / "d", 64, shuffle=False), "bag", "y"))
    assert np.mean(predicted.asnumpy().argmax(1) == (scores > 0)) > 0.95


def test_the_example_trains_a_module_and_a_gluon_network():
    example = Path(__file__).parents[2] / "examples" / "mxnet_digits.py"
    output = subprocess.run([sys.executable, example], check=True, stdout=subprocess.PIPE, text=True).stdout
    accuracies = [float(line.split()[-1]) for line in output.splitlines()]
    assert len(accuracies) == 2
    assert min(accuracies) > 0.92


def test_a_float_may_be_rounded_but_not_overflow(tmp_path):
    write_dataset({"fine": [0.1, np.inf], "huge": [np.inf, 1e300]}, tmp_path / "d", progress=False)
    [batch] = make_mx_iter(make_batch_reader(tmp_path / "d", 2, shuffle=False), "fine")
    assert batch.data[0].asnumpy().tolist() == [np.float32(0.1), np.inf]
    with pytest.raises(DatasetError, match=r"'huge' has the value 1e\+300"):
        list(make_mx_iter(make_batch_reader(tmp_path / "d", 2), "huge"))
    with pytest.raises(ValueError, match=r"inputs \['data'\], but it has \['huge'\]"):
        make_mx_iter(make_batch_reader(tmp_path / "d", 2), "huge", dtype={"huge": "float64"})


def test_inputs_of_one_field_share_no_memory(tmp_path):
    write_dataset({"x": np.ones((4, 3), np.float32)}, tmp_path / "d", progress=False)
    [batch] = make_mx_iter(make_batch_reader(tmp_path / "d", 4), data="x", label="x")
    batch.data[0][:] = 7
    mx.nd.waitall()
    assert (batch.data[0].asnumpy() == 7).all() and (batch.label[0].asnumpy() == 1).all()


@pytest.mark.parametrize("dtype", ["u1", "f2", "i4", "f8"])
@pytest.mark.parametrize(("rows", "width"), [(3, 5), (131, 1), (131, 3), (258, 4), (1001, 13)])
def test_stacked_fields_of_any_width_arrive_in_their_rows(tmp_path, dtype, rows, width):
    matrix = np.random.default_rng(0).integers(0, 200, (rows, width)).astype(dtype)
    columns = {f"c{number}": column.copy() for number, column in enumerate(matrix.T)}
    write_dataset(columns, tmp_path)
    size = min(rows, 43)
    with make_mx_iter(make_batch_reader(tmp_path, size), {"data": list(columns)}, dtype=dtype) as batches:
        kept = list(batches)
    for batch in kept[::2]:
        batch.data[0][:] = 0  # Its neighbours, which share its memory's owner, must not change.
    for number, batch in enumerate(kept):
        assert np.array_equal(batch.data[0].asnumpy(), matrix[batch.index] * (number % 2))
    with make_mx_iter(make_batch_reader(tmp_path, rows), {"data": list(columns)}, dtype=dtype) as batches:
        [batch] = batches
    assert np.array_equal(batch.data[0].asnumpy(), matrix[batch.index])
