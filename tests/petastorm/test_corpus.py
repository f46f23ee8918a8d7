"""Datasets from seven releases of Petastorm, against what Petastorm read from them."""

import hashlib
import json
import shutil
from decimal import Decimal

import numpy as np
import pytest

import unischema_io as uio
from unischema_io import petastorm
from unischema_io.petastorm.ngram import NGram

LEGACY = [f"legacy_{release}" for release in ("0.4.0", "0.4.3", "0.5.1", "0.6.0", "0.7.0", "0.7.6")]
NAMES = [
    *("scalars", "ndarrays", "images", "nullable", "partitioned", "partitioned_two_levels", "indexed"),
    *("timeseries", "summary_metadata", "spark4", *LEGACY),
]


def load(corpus, name):
    folder = corpus / "petastorm" / name
    arrays = np.load(folder / "expected.npz") if (folder / "expected.npz").exists() else {}
    return folder / "dataset", json.loads((folder / "expected.json").read_text()), arrays


def scalar(cell):
    if "hex" in cell:
        return bytes.fromhex(cell["hex"])
    make = {"str": str, "Decimal": Decimal, "date": lambda text: np.datetime64(text).item()}.get(cell["type"])
    return make(cell["value"]) if make else np.array(cell["value"]).astype(cell["type"])[()]


def check(value, cell, arrays, is_mirror):
    if cell is None:
        assert value is None
    elif cell["type"] == "object_array":
        assert value.dtype == object and value.tolist() == list(map(scalar, cell["items"]))
    elif cell["type"] != "ndarray":
        expected = scalar(cell)
        assert isinstance(value, type(expected)) and getattr(expected, "dtype", 0) in (
            0,
            getattr(value, "dtype", 0),
        )
        assert value == expected or (value != value and expected != expected)
        assert not isinstance(expected, Decimal) or str(value) == cell["value"]
    else:
        dtype = np.dtype(cell["dtype"])
        assert list(value.shape) == cell["shape"]
        if dtype.kind in "SU":
            assert value.dtype.kind in (dtype.kind if is_mirror else dtype.kind + "O")
        elif dtype.kind != "M":
            assert value.dtype == dtype.newbyteorder("=")
        if "npz" in cell:
            np.testing.assert_array_equal(value, arrays[cell["npz"]])
        else:
            assert hashlib.sha256(value.astype(dtype).tobytes()).hexdigest() == cell["sha256"]


@pytest.mark.parametrize("way", ["own reader", "mirror", "adopted"])
@pytest.mark.parametrize("name", NAMES)
def test_rows_are_what_was_stored(corpus, tmp_path, name, way):
    url, expected, arrays = load(corpus, name)
    if way == "adopted":
        url = shutil.copytree(url, tmp_path / "copy", copy_function=shutil.copyfile)
        url.chmod(0o755)
        assert uio.index_dataset(url).num_rows == len(expected["rows"])
    is_mirror = way == "mirror"
    reader = (
        petastorm.make_reader(url, shuffle_row_groups=False)
        if is_mirror
        else uio.make_reader(url, shuffle=False)
    )
    with reader:
        rows = list(reader)
    assert reader.schema.name == expected["schema"]["name"]
    assert reader.engine.catalog.rows.tolist() == list(map(len, expected["row_groups"]))
    for row, cells in zip(rows, expected["rows"], strict=True):
        assert list(row._fields) == [field["name"] for field in expected["schema"]["fields"]]
        wrong = {
            w["field"]: w["stored"]
            for w in expected.get("known_wrong", ())
            if row[expected["key"]] in w["keys"]
        }
        for field, cell in cells.items():
            if field in wrong:
                assert row[field] == wrong[field]
            else:
                check(row[field], cell, arrays, is_mirror)


def test_batches_of_plain_parquet_have_petastorms_types(corpus):
    url, expected, arrays = load(corpus, "plain_parquet")
    with petastorm.make_batch_reader(url, shuffle_row_groups=False) as reader:
        for batch, cells in zip(reader, expected["batches"], strict=True):
            for field, cell in cells.items():
                assert batch[field].dtype == np.dtype(cell.get("dtype", object))
                check(batch[field], cell, arrays, True)


@pytest.mark.parametrize("name", ["indexed", *LEGACY])
def test_stored_indexes(corpus, name):
    url, expected, _ = load(corpus, name)
    indexes = uio.get_row_group_indexes(url)
    assert indexes.keys() == expected["indexes"].keys()
    for key, stored in expected["indexes"].items():
        index = indexes[key]
        assert (type(index).__name__, index.column_names) == (stored["class"], [stored["column"]])
        assert len(index.indexed_values) == len(stored["entries"])
        for entry in stored["entries"]:
            assert index.get_row_group_indexes(entry["value"] and scalar(entry["value"])) == set(
                entry["row_groups"]
            )


def test_selectors(corpus):
    url, expected, _ = load(corpus, "indexed")
    made = []
    for case in expected["selectors"]:
        if case["kind"] == "single":
            made.append(uio.SingleIndexSelector(case["index"], case["values"]))
        else:
            kind = uio.UnionIndexSelector if case["kind"] == "union" else uio.IntersectIndexSelector
            made.append(kind([made[n] for n in case["of"]]))
        assert [row.id for row in uio.make_reader(url, rowgroup_selector=made[-1], shuffle=False)] == case[
            "keys"
        ]


@pytest.mark.parametrize("name", ["scalars", "nullable", "partitioned", "indexed"])
def test_splits_keep_their_rows(corpus, name):
    url, expected, _ = load(corpus, name)
    key, split = expected["key"], expected["pseudorandom_split"]
    for field, subsets in split["by_field"].items():
        for number, keys in enumerate(subsets):
            predicate = uio.in_pseudorandom_split(split["fractions"], number, field)
            assert sorted(
                row[key] for row in petastorm.make_reader(url, [key], predicate=predicate)
            ) == sorted(keys)


def test_ngrams(corpus):
    url, expected, _ = load(corpus, "timeseries")
    for case in expected["ngrams"]:
        fields = {int(offset): names for offset, names in case["fields"].items()}
        ngram = NGram(fields, case["delta_threshold"], case["timestamp_field"], case["timestamp_overlap"])
        windows = petastorm.make_reader(url, ngram, shuffle_row_groups=False)
        found = [{str(offset): row.id for offset, row in window.items() if row} for window in windows]
        assert found == [{at: key for at, key in each.items() if key is not None} for each in case["windows"]]
