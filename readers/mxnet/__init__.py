"""A reader as an MXNet `DataIter`, and MXNet's image and record iterators on our engine."""

from unischema_io.extras import require

require("mxnet", "mxnet")

from unischema_io.readers.mxnet.images import ImageIter, ImageRecordIter  # noqa: E402
from unischema_io.readers.mxnet.iterator import ReaderIter, make_mx_iter  # noqa: E402
from unischema_io.readers.mxnet.records import RecordIter  # noqa: E402

__all__ = ["ImageIter", "ImageRecordIter", "ReaderIter", "RecordIter", "make_mx_iter"]
