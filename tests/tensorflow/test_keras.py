"""Training with Keras, alone and on two replicas."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from unischema_io import make_batch_reader, to_dlpack, write_dataset
from unischema_io.readers.tensorflow import make_tf_dataset

COUNT, SIZE = 250, 8


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers") / "data"
    write_dataset({"id": np.arange(COUNT)}, folder, progress=False)
    return folder


def epoch(url, number):
    with make_batch_reader(url, SIZE) as reader:
        reader.set_epoch(number)
        return [batch.id.tolist() for batch in reader]


class Recorder(keras.Model):
    """Notes the ids of each training step, over all replicas."""

    def __init__(self, stop_after=None):
        super().__init__()
        self.ids, self.steps, self.stop_after = np.empty(1, object), np.empty(1, object), stop_after
        self.ids[0], self.steps[0] = [], []  # In arrays, which Keras does not track.
        self.compile(loss="mse", jit_compile=False)

    def call(self, ids):
        return ids

    def train_step(self, data):
        tf.numpy_function(lambda ids: self.ids[0].extend(ids.tolist()), [data[0]], [])
        return {"loss": tf.constant(0.0)}

    def steps_of_fit(self, dataset, **options):
        def after_step(step, logs):
            self.steps[0].append(sorted(self.ids[0]))
            self.ids[0].clear()
            self.stop_training = len(self.steps[0]) == self.stop_after

        self.steps[0].clear()
        callback = keras.callbacks.LambdaCallback(on_train_batch_end=after_step)
        self.fit(dataset, verbose=0, shuffle=False, callbacks=[callback], **options)
        return list(self.steps[0])


def pairs(dataset):
    return dataset.map(lambda batch: (batch.id, tf.cast(batch.id, tf.float32)))


def unordered(batches):
    return list(map(sorted, batches))


def test_each_of_keras_s_epochs_is_one_of_the_reader_s(url):
    with make_tf_dataset(make_batch_reader(url, SIZE)) as dataset:
        model, batches = Recorder(), pairs(dataset).prefetch(tf.data.AUTOTUNE)
        assert model.steps_of_fit(batches, epochs=2) == unordered(epoch(url, 0) + epoch(url, 1))
        model.stop_after = 3
        assert model.steps_of_fit(batches, epochs=2) == unordered(epoch(url, 2)[:3])
        model.stop_after = None
        assert model.steps_of_fit(batches, epochs=2, steps_per_epoch=5) == unordered(epoch(url, 3)[:10])


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_resumed_fit_finishes_its_epoch_and_goes_on_with_whole_ones(url, replicas):
    strategy = (
        tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]) if replicas > 1 else tf.distribute.get_strategy()
    )
    with make_tf_dataset(make_batch_reader(url, SIZE)) as dataset:
        Recorder(stop_after=5).steps_of_fit(pairs(dataset).prefetch(3))
        state = dataset.state_dict(5)
    with make_tf_dataset(make_batch_reader(url, SIZE)) as dataset, strategy.scope():
        dataset.load_state_dict(state)
        assert Recorder().steps_of_fit(pairs(dataset), epochs=2) == unordered(
            epoch(url, 0)[5:] + epoch(url, 1)
        )


def test_replicas_share_the_rows_of_an_input_context(url):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with make_batch_reader(url, 2 * SIZE) as reader:
        distributed = strategy.distribute_datasets_from_function(
            lambda context: make_tf_dataset(reader, input_context=context)
        )
        for number in range(2):
            parts = [part for step in distributed for part in strategy.experimental_local_results(step.id)]
            assert [part.numpy().tolist() for part in parts] == epoch(url, number)


def test_dlpack_can_be_computed_on_wherever_a_batch_lies(url):
    for batch in make_batch_reader(url, 3):
        assert tf.reduce_sum(tf.experimental.dlpack.from_dlpack(to_dlpack(batch)["id"])) == batch.id.sum()


def test_the_example_learns_the_digits(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "tensorflow_digits.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.93
