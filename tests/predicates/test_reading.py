"""Predicates through the readers, on real files."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from unischema_io.errors import DatasetError
from unischema_io.predicates import col, in_lambda, in_pseudorandom_split, in_set
from unischema_io.read import make_batch_reader, make_reader
from unischema_io.write import write_dataset

TABLE = pa.table(
    {
        "id": range(6),
        "f": [1, np.nan, 1, 9, None, 9],
        "u": pa.array([1, 2, 3, 4, 2**63, 2**64 - 1], pa.uint64()),
        "part": list("aaabbb"),
    }
)


@pytest.fixture(scope="module", params=["ours", "pyarrow's"])
def url(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("predicates") / "data"
    if request.param == "ours":
        write_dataset(TABLE, path, partition_by=["part"])
    else:
        pq.write_to_dataset(TABLE, path, partition_cols=["part"])
    return path


@pytest.mark.parametrize(
    ("predicate", "ids"),
    [
        (col("f") != 1, [1, 3, 5]),
        (col("f") < 5, [0, 2]),
        (~(pc.field("f") < 5), [1, 3, 5]),
        (col("u") >= 2**63, [4, 5]),
        (in_set([None], "f"), [4]),
        (in_lambda(["part"], lambda part: part == "b") & (col("id") != 4), [3, 5]),
        (in_pseudorandom_split([0.5, 0.5], 0, "id"), [0, 1, 3, 5]),
    ],
)
def test_both_readers_keep_the_same_rows(url, predicate, ids):
    options = {"predicate": predicate, "schema_fields": ["id"], "shuffle": False}
    with make_reader(url, **options) as rows, make_batch_reader(url, batch_size=4, **options) as batches:
        assert len(rows) == len(ids)
        assert [row.id for row in rows] == [id for batch in batches for id in batch.id] == ids


def test_a_failing_function_names_the_file(url):
    with pytest.raises(DatasetError, match=r"part=b.*TypeError"):
        list(make_reader(url, predicate=in_lambda(["f"], lambda f: f > 0)))
