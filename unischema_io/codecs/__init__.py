"""Codecs turn columns of values into stored columns, and back."""

import numpy as np

from unischema_io.codecs.arrow import ArrowCodec
from unischema_io.codecs.base import Codec
from unischema_io.codecs.custom import DataframeColumnCodec
from unischema_io.codecs.image import CompressedImageCodec
from unischema_io.codecs.lists import ListCodec
from unischema_io.codecs.mxnet import MxnetArrayCodec
from unischema_io.codecs.npy import CompressedNdarrayCodec, NdarrayCodec
from unischema_io.codecs.scalar import ScalarCodec
from unischema_io.codecs.sparse import SparseCodec
from unischema_io.codecs.tensor import TensorCodec
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField

__all__ = [
    "ArrowCodec",
    "Codec",
    "CompressedImageCodec",
    "CompressedNdarrayCodec",
    "DataframeColumnCodec",
    "ListCodec",
    "MxnetArrayCodec",
    "NdarrayCodec",
    "ScalarCodec",
    "SparseCodec",
    "TensorCodec",
    "codec_for",
]

_SCALAR, _TENSOR, _LIST = ScalarCodec(), TensorCodec(), ListCodec()


def codec_for(field: UnischemaField) -> Codec:
    """The field's codec, or the default for its dtype and shape."""
    if field.codec is not None:
        return field.codec
    if field.numpy_dtype is np.object_:
        raise SchemaError(
            f"Field {field.name!r} holds objects, so it needs a codec: "
            "ArrowCodec(an Arrow type), or a DataframeColumnCodec of your own"
        )
    if not field.shape:
        return _SCALAR
    return _LIST if field.dtype.kind == "O" else _TENSOR
