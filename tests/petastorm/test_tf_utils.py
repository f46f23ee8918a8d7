"""The mirror's TensorFlow adapters."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from unischema_io.petastorm import make_batch_reader, make_reader
from unischema_io.petastorm.ngram import NGram
from unischema_io.petastorm.test_util.reader_mock import ReaderMock, schema_data_generator_example
from unischema_io.petastorm.tf_utils import make_petastorm_dataset, tf_tensors

FIELDS = ["id", "count", "price", "day", "image", "tags"]


def test_rows_have_petastorms_types_in_every_pass(shelves):
    with make_reader(shelves, FIELDS, shuffle_row_groups=False) as reader:
        dataset = make_petastorm_dataset(reader)
        rows = list(dataset.as_numpy_iterator())
        assert len(rows) == len(list(dataset)) == 40
    assert dataset.element_spec.image.shape == (4, 4) and dataset.element_spec.count.dtype == tf.int32
    assert [row.price for row in rows[::10]] == [b"0.5", b"0.75", b"0", b"0.25"]
    assert rows[20].day == datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc).timestamp() * 10**9


def test_a_batch_of_equal_lists_is_one_tensor(tmp_path):
    pq.write_table(pa.table({"even": [[1, 2], [3, 4]], "ragged": [[1], [2, 3, 4]]}), tmp_path / "a.parquet")
    [batch] = make_petastorm_dataset(make_batch_reader(tmp_path, ["even"]))
    assert batch.even.numpy().tolist() == [[1, 2], [3, 4]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="differ in length"):
        list(make_petastorm_dataset(make_batch_reader(tmp_path)))


def test_graph_tensors_of_windows(shelves):
    with tf.Graph().as_default(), make_reader(shelves, NGram({0: ["id"], 1: ["count"]}, 1, "id")) as reader:
        tensors = tf_tensors(reader, 10, 5)
        with tf.compat.v1.Session() as session:
            windows = [session.run(tensors) for _ in range(36)]
    assert {window[1].count - window[0].id for window in windows} == {60_001}
    assert len({window[0].id for window in windows}) == 36


def test_the_mock_reader(shelves):
    reader = ReaderMock(make_reader(shelves, ["id", "image"]).schema, schema_data_generator_example)
    assert [row.image.shape for row in make_petastorm_dataset(reader).take(3)] == [(4, 4)] * 3
