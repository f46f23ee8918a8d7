"""Petastorm's TensorFlow adapters."""

from decimal import Decimal
from typing import Any

import numpy as np

from unischema_io.extras import require
from unischema_io.fields import UnischemaField
from unischema_io.readers import tensorflow as adapter
from unischema_io.readers.readable import Readable

tf = require("tensorflow", "tensorflow")

RANDOM_SHUFFLING_QUEUE_SIZE = "random_shuffling_queue_size"

_CASTS = {np.uint16: tf.int32, np.uint32: tf.int64}


def make_petastorm_dataset(reader: Readable) -> Any:
    """A `tf.data.Dataset` of named tuples, or of dicts of them for an NGram. Each pass is a new epoch."""
    return with_petastorm_types(adapter.make_tf_dataset(reader))


def tf_tensors(reader: Readable, shuffling_queue_capacity: int = 0, min_after_dequeue: int = 0) -> Any:
    """For `tf.compat.v1` graphs: tensors that hold the next row or batch in each run of a session."""
    element = adapter.tf_tensors(reader, shuffling_queue_capacity, min_after_dequeue)
    if shuffling_queue_capacity:  # The buffer is kept full.
        tf.constant(shuffling_queue_capacity, name=RANDOM_SHUFFLING_QUEUE_SIZE)
    return _element(reader, element)


def with_petastorm_types(dataset: adapter.ReaderDataset) -> Any:
    """The dataset in Petastorm's types: no small unsigned integers, and times in nanoseconds."""
    reader = dataset.reader
    if not any(_differs(field, reader) for field in reader.schema.fields.values()):
        return dataset
    return dataset.map(tf.autograph.experimental.do_not_convert(lambda element: _element(reader, element)))


def _differs(field: UnischemaField, reader: Readable) -> bool:
    is_stacked = None in field.shape and not reader.options.decode
    return is_stacked or field.numpy_dtype in (*_CASTS, Decimal) or field.dtype.kind == "M"


def _element(reader: Readable, element: Any) -> Any:
    if isinstance(element, dict):
        return {offset: _element(reader, record) for offset, record in element.items()}
    fields = reader.schema.fields
    return element._make(_tensor(reader, fields[name], each) for name, each in element._asdict().items())


def _tensor(reader: Readable, field: UnischemaField, tensor: Any) -> Any:
    if isinstance(tensor, tf.RaggedTensor) and not reader.options.decode:
        tensor = _stacked(field, tensor)
    if field.numpy_dtype in _CASTS:
        return tf.cast(tensor, _CASTS[field.numpy_dtype])
    if field.numpy_dtype is Decimal:
        return tf.strings.regex_replace(tensor, r"(\.\d*[1-9])0*$|\.0*$", r"\1")
    if field.dtype.kind == "M":
        unit, count = np.datetime_data(field.dtype)
        nanoseconds = int(np.timedelta64(count, unit) // np.timedelta64(1, "ns"))  # type: ignore[call-overload]
        advice = f"Field {field.name!r} has a time that 64 bits of nanoseconds cannot hold."
        return _checked(tf.abs(tensor) <= (2**63 - 1) // nanoseconds, advice, tensor) * nanoseconds
    return tensor


def _stacked(field: UnischemaField, lists: Any) -> Any:
    """A graph must know its types, and programs expect a batch of equal lists to be a plain tensor."""
    shape = lists.bounding_shape()
    advice = (
        f"The lists of field {field.name!r} differ in length. "
        "unischema_io.readers.tensorflow.make_tf_dataset gives them as a RaggedTensor."
    )
    items = _checked(tf.reduce_prod(shape) == tf.size(lists.flat_values, tf.int64), advice, lists.flat_values)
    return tf.ensure_shape(tf.reshape(items, shape), (None, *field.shape))


def _checked(condition: Any, advice: str, tensor: Any) -> Any:
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(condition), [advice])]):
        return tf.identity(tensor)
