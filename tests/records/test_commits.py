"""Record files, and the indexes beside them, under the commit protocol and from every engine."""

import dask.bag
import numpy as np
import pytest
from format_samples import RECORD_FORMATS
from records.oracles import data_files, read_rows

from unischema_io import CompressedImageCodec, Unischema, UnischemaField, col, verify_dataset, write_dataset
from unischema_io.writing.job import WriteJob
from unischema_io.writing.partition import write_partition

SCHEMA = Unischema(
    "photos",
    [
        UnischemaField("id", np.int64),
        UnischemaField("label", np.int32),
        UnischemaField("image", np.uint8, (2, 2, 3), CompressedImageCodec("png")),
    ],
)
ROWS = [{"id": n, "label": n % 3, "image": np.full((2, 2, 3), n, np.uint8)} for n in range(12)]


def assert_whole(url, count=12, **options):
    assert sorted((row.id, row.label, row.image.max()) for row in read_rows(url, **options)) == [
        (n, n % 3, n) for n in range(count)
    ]
    assert verify_dataset(url, **options).ok


def assert_indexed(folder):
    assert sorted(folder.rglob("*.idx")) == [
        path.with_suffix(".idx") for path in sorted(folder.rglob("*.rec"))
    ]


@pytest.mark.parametrize("format", RECORD_FORMATS)
@pytest.mark.parametrize("engine", ["spark", "dask"])
def test_from_a_cluster(tmp_path, request, format, engine):
    if engine == "spark":
        data = request.getfixturevalue("spark").sparkContext.parallelize(ROWS, 2)
    else:
        data = dask.bag.from_sequence(ROWS, npartitions=2)
    with dask.config.set(scheduler="threads"):
        write_dataset(data, tmp_path, SCHEMA, format=format)
    assert len(data_files(tmp_path)) == 2
    assert_whole(tmp_path)
    assert_indexed(tmp_path)


@pytest.mark.parametrize("format", RECORD_FORMATS)
def test_append_overwrite_and_partitions(tmp_path, format):
    for rows, mode in [(ROWS, "error"), (ROWS[:5], "overwrite"), (ROWS[5:9], "append")]:
        write_dataset(rows, tmp_path, SCHEMA, format=format, mode=mode, partition_by="label")
    assert_whole(tmp_path, 9)
    assert_indexed(tmp_path)
    assert sorted(row.id for row in read_rows(tmp_path, predicate=(col("label") == 1) & (col("id") > 1))) == [
        4,
        7,
    ]


@pytest.mark.parametrize("format", RECORD_FORMATS)
def test_no_rows(tmp_path, format):
    write_dataset([], tmp_path, SCHEMA, format=format)
    assert_whole(tmp_path, 0)


def test_an_append_may_add_a_field(tmp_path):
    write_dataset([{"n": 1}], tmp_path, format="recordio-protobuf")
    wider = Unischema(
        "wider", [UnischemaField("n", np.int64), UnischemaField("note", np.str_, nullable=True)]
    )
    write_dataset([{"n": 2, "note": "new"}], tmp_path, wider, format="recordio-protobuf", mode="append")
    assert list(map(tuple, read_rows(tmp_path))) == [(1, None), (2, "new")]


def test_on_an_object_store_the_indexes_of_lost_attempts_go_too(s3):
    where = {"storage_options": s3.options}

    def begin():
        return WriteJob.begin(s3.url, SCHEMA, format="mxnet-recordio", mode="append", **where)

    job = begin()
    job.commit([[write_partition(job.task, ROWS, 0) for _ in range(2)][1]])
    write_partition(begin().task, ROWS, 0)
    assert len(verify_dataset(s3.url, repair=True, **where).removed) == 2
    assert_whole(s3.url, **where)
    index, records = (path for path in sorted(s3.fs.find(s3.url)) if "/part-" in path)
    assert index == records.replace(".rec", ".idx")
    assert len(read_rows(s3.fs.cat(records), format="mxnet-recordio")) == 12
