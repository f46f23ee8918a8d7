import numpy as np
import pandas as pd
import pytest
from cluster.support import SCHEMA, point
from strategies import assert_same_cell, random_dataset

from unischema_io import (
    CompressedImageCodec,
    SchemaError,
    Unischema,
    UnischemaField,
    col,
    in_lambda,
    write_dataset,
)
from unischema_io.spark_jobs import dataset_as_bag, dataset_as_dask_dataframe, scans


@pytest.fixture(autouse=True)
def on_threads():
    import dask

    with dask.config.set(scheduler="threads"):
        yield


@pytest.fixture
def url(tmp_path):
    write_dataset(map(point, range(1000)), tmp_path, SCHEMA, row_group_size_mb=0.25)
    return tmp_path


@pytest.mark.parametrize("partitions", [1, 2, 3, 7, 40])
@pytest.mark.parametrize(
    ("predicate", "ids"),
    [
        (None, range(1000)),
        (col("id").between(300, 310), range(300, 311)),
        (in_lambda(["id"], lambda number: number % 97 == 0), range(0, 1000, 97)),
        (col("id") < 0, []),
    ],
)
def test_partitions_hold_each_selected_row_once_and_in_order(url, partitions, predicate, ids):
    bag = dataset_as_bag(url, predicate=predicate, partitions=partitions)
    assert [row.id for row in bag.compute()] == list(ids)
    assert bag.npartitions == (partitions if ids else 1)


def test_collections_stay_with_their_version(url):
    bag, frame = dataset_as_bag(url), dataset_as_dask_dataframe(url)
    write_dataset([point(1000)], url, SCHEMA, mode="append")
    assert bag.count().compute() == len(frame) == len(dataset_as_dask_dataframe(url, version=1)) == 1000
    assert len(dataset_as_dask_dataframe(url)) == 1001
    write_dataset([point(0)], url, SCHEMA, mode="overwrite")
    with pytest.raises(FileNotFoundError):
        bag.compute()


@pytest.mark.parametrize("seed", range(25))
def test_frame_has_the_values_and_the_dtypes_it_announces(seed, tmp_path):
    schema, rows = random_dataset(seed, count=12)
    write_dataset(rows, tmp_path, schema)
    lazy = dataset_as_dask_dataframe(tmp_path, partitions=3)
    frame = lazy.compute()
    assert frame.dtypes.to_dict() == lazy.dtypes.to_dict()
    for name, field in schema.fields.items():
        if 0 in field.shape:  # A batch's mask cannot mark a cell without items.
            continue
        for actual, row in zip(frame[name], rows, strict=True):
            if field.shape or frame[name].dtype == object:
                assert_same_cell(actual, row[name])
            else:
                assert pd.isna(actual) if pd.isna(row[name]) else actual == row[name]


def test_only_the_columns_in_use_are_decoded(tmp_path, monkeypatch):
    image = UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("png"))
    rows = [{"id": number, "image": np.full((number + 1, 2, 3), number, np.uint8)} for number in range(6)]
    write_dataset(rows, tmp_path, Unischema("images", [SCHEMA.id, image]))
    frame = dataset_as_dask_dataframe(tmp_path, partitions=2)
    assert_same_cell(frame.image.compute().iloc[4], rows[4]["image"])
    assert dataset_as_dask_dataframe(tmp_path, decode=False).image.compute().iloc[0].startswith(b"\x89PNG")
    monkeypatch.delattr(CompressedImageCodec, "decode_column")
    monkeypatch.delattr(CompressedImageCodec, "decode_present")
    assert frame.id.sum().compute() == 15


def test_partitions_are_bounded_by_their_decoded_size(tmp_path, monkeypatch):
    image = UnischemaField("image", np.uint8, (100, 100), CompressedImageCodec("png"))
    write_dataset({"image": np.zeros((100, 100, 100), np.uint8)}, tmp_path, Unischema("blank", [image]))
    monkeypatch.setattr(scans, "_PARTITION_BYTES", 100_000)
    assert dataset_as_dask_dataframe(tmp_path).map_partitions(len).compute().tolist() == [10] * 10


def test_bad_options_fail_at_once(url):
    with pytest.raises(TypeError, match="max_rows does not apply"):
        dataset_as_bag(url, max_rows=3)
    with pytest.raises(TypeError, match="Did you mean 'predicate'"):
        dataset_as_bag(url, predicat=None)
    with pytest.raises(SchemaError, match="idd"):
        dataset_as_bag(url, ["idd"])
    with pytest.raises(ValueError, match="partitions"):
        dataset_as_bag(url, partitions=0)
