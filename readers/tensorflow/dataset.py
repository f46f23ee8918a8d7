"""The dataset: a graph around one Python call for each chunk of batches or rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from unischema_io.readers.closing import Closing
from unischema_io.readers.readable import Readable
from unischema_io.readers.reader import Reader
from unischema_io.readers.recipe import Recipe
from unischema_io.readers.tensorflow.passes import Passes

_as_written = tf.autograph.experimental.do_not_convert


def make_tf_dataset(
    reader: Readable, batch_size: int | None = None, input_context: tf.distribute.InputContext | None = None
) -> "ReaderDataset":
    """A reader's rows or batches as a dataset of named tuples. Each pass over it is a new epoch.

    Args:
        batch_size: Replaces the reader's own, and makes a row reader give batches.
        input_context: What `distribute_datasets_from_function` passes. Each input pipeline then reads its
            own share, and the batch size is that of all replicas together.
    """
    if input_context is None:
        return ReaderDataset(Passes(reader, batch_size))
    pipelines = input_context.num_input_pipelines
    reader = _shard(reader, input_context.input_pipeline_id, pipelines)
    total = batch_size or reader.form.batch_size
    batch_size = total and input_context.get_per_replica_batch_size(total)
    return ReaderDataset(Passes(reader, batch_size, -(-input_context.num_replicas_in_sync // pipelines)))


def tf_tensors(reader: Readable, shuffling_queue_capacity: int = 0, min_after_dequeue: int = 0) -> Any:
    """For `tf.compat.v1` graphs: tensors that hold the next row or batch in each run of a session.

    The run after the last raises `OutOfRangeError`. The reader shuffles by itself. A capacity adds a buffer
    of that many rows, which is always kept full and so honours any `min_after_dequeue`.
    """
    if tf.executing_eagerly():
        raise RuntimeError("tf_tensors is for tf.compat.v1 graphs. In eager code, use make_tf_dataset.")
    dataset: tf.data.Dataset = make_tf_dataset(reader)
    if shuffling_queue_capacity:
        if reader.batched_output:
            raise ValueError("A shuffling queue takes rows. Drop it: the batch reader shuffles them itself.")
        dataset = dataset.shuffle(max(shuffling_queue_capacity, min_after_dequeue), seed=reader.options.seed)
    return tf.compat.v1.data.make_one_shot_iterator(dataset).get_next()


class ReaderDataset(Closing, tf.data.Dataset):
    """What `make_tf_dataset` gives. Keep it for its state, since `map` and the like give plain datasets."""

    def __init__(self, passes: Passes) -> None:
        self._passes, self.reader = passes, passes.reader
        self._dataset = _with_length(_dataset_of(passes), passes).with_options(_options())
        super().__init__(tf.data.experimental.to_variant(self._dataset))

    @property
    def element_spec(self) -> Any:
        """The types and static shapes of an element."""
        return self._dataset.element_spec

    def __iter__(self) -> Any:
        self._passes.is_direct = True
        return super().__iter__()

    def close(self) -> None:
        """Close the reader."""
        self._passes.close()

    def set_epoch(self, epoch: int) -> None:
        """Begin the next pass with this epoch. A state that was just loaded in it keeps its place."""
        self._passes.set_epoch(epoch)

    def state_dict(self, steps_consumed: int) -> dict[str, Any]:
        """The position as JSON. TensorFlow reads ahead, so say how many elements of this pass were used."""
        return self._passes.state_dict(steps_consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass continue from a saved position."""
        self._passes.load_state_dict(state)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]


def _dataset_of(passes: Passes) -> tf.data.Dataset:
    elements, size = passes.elements, _static_size(passes)
    begin, pull = passes.begin, passes.pull

    @_as_written
    def fetch(number: tf.Tensor) -> Any:
        return tuple(tf.nest.flatten(tf.numpy_function(pull, [number], elements.types, name="read")))

    @_as_written
    def one_pass(_: tf.Tensor) -> tf.data.Dataset:
        number = tf.ensure_shape(tf.numpy_function(begin, [], tf.int64, name="begin_pass"), ())
        # Only the older kind of map ends at a StopIteration. from_generator checks each array in Python.
        return tf.compat.v1.data.Dataset.from_tensors(number).repeat().map(fetch)

    chunks = tf.data.Dataset.from_tensors(0).flat_map(one_pass)
    return chunks.flat_map(_as_written(lambda *chunk: elements.unpack(chunk, size)))


def _with_length(dataset: tf.data.Dataset, passes: Passes) -> tf.data.Dataset:
    """States the cardinality of a whole pass. `assert_cardinality` would refuse a resumed, shorter one."""
    length = passes.length()
    if length is None and passes.reader.options.num_epochs is not None:
        return dataset
    # Repeating what is of unknown length counts as endless, although this ends at once.
    nothing = dataset.take(0).filter(_as_written(lambda *_: False)).repeat()
    endless = dataset.concatenate(nothing)
    return endless if length is None else endless.take(length)


def _options() -> tf.data.Options:
    options = tf.data.Options()
    # The reader's workers run ahead already. These would hide from it how much its consumer has taken.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return options


def _static_size(passes: Passes) -> int | None:
    """The batch size, if every batch has it."""
    every = [each.options for each in getattr(passes.reader, "readers", [passes.reader])]
    varies = any(o.last_batch == "keep" or o.on_bad_rows == "skip" or o.transform_spec for o in every)
    return None if varies else passes.form.batch_size


def _shard(reader: Readable, rank: int, count: int) -> Readable:
    """The reader if it reads this share already, else a twin that does."""
    if (reader.cur_shard, reader.shard_count) == (rank, count):
        return reader
    if reader.options.shard_count or reader.options.cur_shard is not None or not isinstance(reader, Reader):
        raise ValueError(
            f"This is input pipeline {rank} of {count}, but the reader has shard {reader.cur_shard} of "
            f"{reader.shard_count}. Pass cur_shard={rank} and shard_count={count}."
        )
    twin = replace(Recipe.of(reader), shard=(rank, count)).open(cur_shard=rank, shard_count=count)
    if reader.options.seed is not None:  # Otherwise each pipeline has drawn its own, and they would disagree.
        twin.load_state_dict(reader.state_dict())
    return twin
