"""A reader as a `tf.data.Dataset` of named tuples."""

from unischema_io.extras import require

require("tensorflow", "tensorflow")

from unischema_io.readers.tensorflow.dataset import ReaderDataset, make_tf_dataset, tf_tensors  # noqa: E402

__all__ = ["ReaderDataset", "make_tf_dataset", "tf_tensors"]
