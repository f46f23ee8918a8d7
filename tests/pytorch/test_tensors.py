from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import torch

from unischema_io import (
    DatasetError,
    SparseCodec,
    Unischema,
    UnischemaField,
    make_batch_reader,
    write_dataset,
)
from unischema_io.readers.pytorch import DataLoader

NUMBERS = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
)


def only_batch(url, device, **options):
    [batch] = DataLoader(make_batch_reader(url, 100, shuffle=False, **options), device=device)
    return batch


def test_numbers_keep_their_dtype_and_value(written, where):
    columns = {}
    for name in NUMBERS.split():
        kind = np.dtype(name).kind
        last = np.iinfo(name).max if kind in "iu" else 1.5 - 2j if kind == "c" else 1.5
        columns[name] = np.array([0, 1, last], name)
        columns[f"{name} grid"] = np.tile(columns[name], (3, 2, 1))
    batch = only_batch(written(columns), where)
    assert list(batch) == list(columns)
    for name, column in columns.items():
        assert batch[name].dtype == getattr(torch, name.split()[0])
        assert batch[name].device.type == (where or "cpu")
        np.testing.assert_array_equal(batch[name].cpu().numpy(), column, strict=True)


def test_times_are_counts_of_their_unit(written, where):
    units = {"day": "M8[D]", "instant": "M8[ns]", "span": "m8[us]"}
    batch = only_batch(
        written({name: np.array([-3, 19000]).astype(unit) for name, unit in units.items()}), where
    )
    assert {name: tensor.tolist() for name, tensor in batch.items()} == {name: [-3, 19000] for name in units}


def test_what_no_tensor_holds_comes_as_lists(written, where):
    columns = {
        "text": ["é", None],
        "bytes": [b"\0a\0", b""],
        "price": [Decimal("1.10"), Decimal("-2.25")],
        "point": [{"x": 1, "name": "a"}, {"x": 2, "name": "b"}],
        "words": [["a", "b"], []],
    }
    assert only_batch(written(pa.table(columns)), where) == columns


def test_ragged_cells_are_lists_of_tensors_or_padded(written, where):
    url = written(pa.table({"tokens": pa.array([[1, 2, 3], [], None, [4]], pa.list_(pa.int32()))}))
    cells = only_batch(url, where)["tokens"]
    assert [None if cell is None else cell.tolist() for cell in cells] == [[1, 2, 3], [], None, [4]]
    assert (cells[0].dtype, cells[0].device.type) == (torch.int32, where or "cpu")
    padded = only_batch(url, where, pad={"tokens": -1}, fill_nulls={"tokens": 0})
    assert padded["tokens"].tolist() == [[1, 2, 3], [-1, -1, -1], [-1, -1, -1], [4, -1, -1]]
    assert padded["tokens_length"].tolist() == [3, 0, 0, 1]


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
def test_sparse_fields_are_csr(written, where):
    matrix = scipy.sparse.random(50, 30, 0.1, "csr", np.float32, random_state=0)
    schema = Unischema("sparse", [UnischemaField("x", np.float32, (30,), SparseCodec())])
    reader = make_batch_reader(written({"x": matrix}, schema), 8, shuffle=False)
    parts = [batch["x"] for batch in DataLoader(reader, device=where)]
    assert {(part.layout, part.device.type) for part in parts} == {(torch.sparse_csr, where or "cpu")}
    np.testing.assert_array_equal(torch.cat([part.to_dense() for part in parts]).cpu(), matrix.toarray())


def test_a_null_float_is_nan(written, where):
    batch = only_batch(written(pa.table({"x": [1.0, None], "list": [[None, 2.0], []]})), where)
    np.testing.assert_array_equal(batch["x"].cpu(), [1, np.nan])
    np.testing.assert_array_equal(batch["list"][0].cpu(), [np.nan, 2])


@pytest.mark.parametrize(
    "column", [[1, None], [True, None], pa.array([1, None], pa.timestamp("us")), [[1], [2, None]]]
)
def test_other_nulls_need_fill_nulls(written, column):
    url = written(pa.table({"count": column}))
    with pytest.raises(DatasetError, match=r"'count' has nulls.*fill_nulls"):
        only_batch(url, None)
    assert only_batch(url, None, fill_nulls={"count": 0})["count"][1].ravel()[-1] == 0


@pytest.mark.parametrize(
    "options", [{}, {"cache_type": "memory"}, {"shuffle": False, "cache_type": "memory"}]
)
def test_a_batch_may_be_changed_in_place(numbers, where, options):
    weight, total = torch.ones((), device=where, requires_grad=True), 0
    with DataLoader(make_batch_reader(numbers, 4, **options), device=where) as loader:
        for batch in [*loader, *loader]:
            total = total + (weight * batch["half"].mul_(2)).sum()
            batch["id"].zero_()
        total.backward()
        assert weight.grad == 2 * sum(range(250)) == 2 * sum(batch["id"].sum() for batch in loader)


def test_lists_that_differ_in_length_are_tensors_too(written, where):
    jagged, regular = only_batch(written(pa.table({"x": [[[1], [2, 3]], [[4], [5]]]})), where)["x"]
    assert all(map(torch.is_tensor, jagged))
    assert [each.tolist() for each in jagged] == [[1], [2, 3]] and regular.tolist() == [[4], [5]]


def test_a_look_in_inference_mode_leaves_later_batches_trainable(tmp_path):
    write_dataset({"x": np.arange(4000, dtype=np.float32)}, tmp_path)
    batches = iter(DataLoader(make_batch_reader(tmp_path, 4)))
    with torch.inference_mode():
        for _ in range(30):
            next(batches)
    assert not any(batch["x"].is_inference() for batch in batches)
