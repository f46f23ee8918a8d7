"""Epochs, looks at one batch, state, errors and tf.distribute."""

import gc
import json
import sys
import weakref

import numpy as np
import pytest
import tensorflow as tf

from unischema_io import TransformSpec, WeightedSamplingReader, make_batch_reader, make_reader, write_dataset
from unischema_io.readers.tensorflow import make_tf_dataset, tf_tensors

COUNT = 600


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers") / "data"
    ids = np.arange(COUNT)
    write_dataset({"id": ids, "x": ids[:, None] * np.ones(3, np.float32)}, folder, progress=False)
    return folder


def ids_of(items):
    return [number for item in items for number in np.ravel(item.id).tolist()]


def epoch(url, number, **options):
    with make_batch_reader(url, batch_size=10, **options) as reader:
        reader.set_epoch(number)
        return ids_of(reader)


@pytest.mark.parametrize("batch_size", [None, 10])
def test_each_pass_is_an_epoch_and_a_look_is_none(url, batch_size):
    with make_tf_dataset(make_reader(url), batch_size) as dataset:
        next(iter(dataset))
        list(dataset.map(lambda item: item.x * 2).take(1))
        assert ids_of(dataset) == epoch(url, 0)
        assert ids_of(dataset.take(2)) == epoch(url, 1)[: 2 * (batch_size or 1)]
        assert ids_of(dataset.prefetch(4).repeat(2)) == epoch(url, 2) + epoch(url, 3)
        dataset.set_epoch(2)
        assert ids_of(dataset) == epoch(url, 2)


def test_batches_that_are_kept_are_never_overwritten(url):
    with make_tf_dataset(make_batch_reader(url, batch_size=16, num_epochs=3)) as dataset:
        batches = list(dataset)
    for batch in batches:
        np.testing.assert_array_equal(tf.reduce_sum(batch.x, 1), 3 * batch.id.numpy())


def test_a_look_through_a_prefetch_keeps_a_rank_in_step(url):
    shard = {"cur_shard": 1, "shard_count": 2}
    with make_tf_dataset(make_batch_reader(url, batch_size=10, **shard)) as dataset:
        older = iter(dataset.prefetch(3))
        next(older)
        assert ids_of(dataset) == epoch(url, 0, **shard)
        with pytest.raises(tf.errors.OpError, match="A newer loop"):
            list(older)
        assert len(list(zip(range(2), dataset, strict=False))) == 2
        assert ids_of(dataset) == epoch(url, 2, **shard)


@pytest.mark.parametrize(("batch_size", "steps"), [(None, 150), (10, 7), (10, 58), (10, 60)])
def test_resume_behind_a_prefetch(url, batch_size, steps):
    with make_tf_dataset(make_reader(url), batch_size) as dataset:
        items = iter(dataset.prefetch(8))
        seen = ids_of(next(items) for _ in range(steps))
        state = json.loads(json.dumps(dataset.state_dict(steps)))
    with make_tf_dataset(make_reader(url), batch_size) as dataset:
        dataset.load_state_dict(state)
        if steps < 50:
            next(iter(dataset.prefetch(2)))
        assert seen + ids_of(dataset) == epoch(url, 0)
        assert ids_of(dataset) == epoch(url, 1)


def test_the_state_between_passes_and_beyond_one(url):
    with make_tf_dataset(make_batch_reader(url, batch_size=10)) as dataset:
        list(dataset)
        with pytest.raises(ValueError, match="has given 60 elements"):
            dataset.state_dict(61)
        state = dataset.state_dict(0)
        dataset.load_state_dict(state)
        assert ids_of(dataset) == epoch(url, 1)


@pytest.mark.parametrize("mixed", [False, True])
def test_a_reader_that_was_read_ahead_refuses_to_guess_its_state(url, mixed):
    def opened():
        readers = [make_batch_reader(url, 10, seed=seed) for seed in range(2)]
        return WeightedSamplingReader(readers, [1, 1]) if mixed else readers[0]

    with make_tf_dataset(opened()) as dataset, make_tf_dataset(opened()) as resumed:
        assert dataset.reader.state_dict() == resumed.reader.state_dict()
        seen = ids_of(dataset.take(3))
        with pytest.raises(ValueError, match="steps_consumed=n"):
            dataset.reader.state_dict()
        resumed.load_state_dict(dataset.state_dict(3))
        assert seen + ids_of(resumed) == ids_of(opened())


def test_rows_that_may_be_skipped_cannot_be_counted(url):
    with make_tf_dataset(make_reader(url, on_bad_rows="skip")) as dataset:
        list(dataset.take(5))
        with pytest.raises(ValueError, match="count batches"):
            dataset.state_dict(5)


def test_a_state_may_be_loaded_into_the_reader_itself(url):
    with make_batch_reader(url, batch_size=10) as reader:
        dataset = make_tf_dataset(reader)
        list(dataset)
        reader.load_state_dict(reader.state_dict(steps_consumed=20))
        assert ids_of(dataset) == epoch(url, 0)[200:]


def test_cardinality(url):
    def of(**options):
        return int(make_tf_dataset(make_reader(url, **options)).cardinality())

    assert of(num_epochs=2) == 2 * COUNT
    assert of(num_epochs=None) == tf.data.INFINITE_CARDINALITY
    assert of(on_bad_rows="skip") == tf.data.UNKNOWN_CARDINALITY
    assert list(make_tf_dataset(make_reader(url, max_rows=0))) == []


def test_rows_cross_in_chunks(url):
    with make_tf_dataset(make_reader(url, num_epochs=10)) as dataset:
        reader, starts = dataset.reader, set()
        for _ in dataset.batch(50):
            starts.add(reader.steps_consumed)
    assert len(starts) < 10


@pytest.mark.parametrize("last_batch", ["keep", "pad"])
def test_stacks_of_batches_come_apart_as_the_reader_s_own(url, last_batch):
    def thinned(batch):
        return {name: column[batch["id"] % 100 > 17] for name, column in batch.items()}

    options = {"shuffle": False, "num_epochs": 2, "last_batch": last_batch}
    for spec in (None, TransformSpec(thinned, batch_format="numpy")):
        expected = list(make_batch_reader(url, 7, transform_spec=spec, **options))
        batches = make_tf_dataset(make_batch_reader(url, 7, transform_spec=spec, **options))
        for found, wanted in zip(batches.as_numpy_iterator(), expected, strict=True):
            np.testing.assert_array_equal(found.x, wanted.x, strict=True)
            assert found._padding == wanted._padding


def test_an_error_keeps_its_message(url):
    def fail(batch):
        raise KeyError("no such thing")

    reader = make_batch_reader(url, batch_size=10, transform_spec=TransformSpec(fail))
    with (
        make_tf_dataset(reader) as dataset,
        pytest.raises(tf.errors.OpError, match=r"parquet.*no such thing"),
    ):
        list(dataset.prefetch(2))


def test_a_dataset_that_is_dropped_frees_its_reader(url):
    reader = make_batch_reader(url, batch_size=10)
    items, alive = iter(make_tf_dataset(reader).map(lambda batch: batch.x)), weakref.ref(reader)
    del reader
    gc.collect()
    assert next(items).shape == (10, 3)
    del items
    gc.collect()
    assert alive() is None


def test_input_pipelines_divide_the_rows_and_the_batch(url):
    seen = []
    for pipeline in range(3):
        context = tf.distribute.InputContext(3, pipeline, num_replicas_in_sync=6)
        with make_tf_dataset(make_batch_reader(url, batch_size=48), input_context=context) as dataset:
            batches = list(dataset)
        assert [len(batch.id) for batch in batches] == [8] * 25
        seen += ids_of(batches)
    assert sorted(seen) == list(range(COUNT))
    with pytest.raises(ValueError, match="cur_shard=2 and shard_count=3"):
        make_tf_dataset(make_reader(url, cur_shard=0, shard_count=3), input_context=context)


def test_a_worker_of_a_cluster_must_choose_its_shard(url, monkeypatch):
    cluster = {"chief": ["localhost:1"], "worker": ["localhost:2", "localhost:3"], "ps": ["localhost:4"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 1}}))
    with pytest.raises(ValueError, match=r'one of 3 ranks.*"auto".*shard_count=1'):
        make_tf_dataset(make_reader(url))
    reader = make_tf_dataset(make_reader(url, cur_shard="auto")).reader
    assert (reader.cur_shard, reader.shard_count) == (2, 3)
    monkeypatch.delitem(sys.modules, "tensorflow")
    assert make_reader(url, cur_shard="auto").shard_count == 1


@pytest.mark.parametrize("capacity", [0, 50])
def test_tensors_in_a_v1_graph(url, capacity):
    with pytest.raises(RuntimeError, match="make_tf_dataset"):
        tf_tensors(make_reader(url))
    with tf.Graph().as_default(), make_reader(url, max_rows=80) as reader:
        row = tf_tensors(reader, capacity, 10)
        assert row.x.shape == (3,)
        gc.collect()
        with tf.compat.v1.Session() as session:
            rows = [session.run(row) for _ in range(80)]
            with pytest.raises(tf.errors.OutOfRangeError):
                session.run(row)
    assert sorted(ids_of(rows)) == list(range(80))
    assert (ids_of(rows) == epoch(url, 0, max_rows=80)) == (not capacity)
