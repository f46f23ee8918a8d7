"""Cells that hold an array: `.npy`, `.npz`, MXNet's NDArray and our own tensors."""

import io
import struct
import warnings
from contextlib import suppress

import numpy as np
import pyarrow as pa

from fuzz.targets.base import target
from unischema_io import CompressedNdarrayCodec, NdarrayCodec, UnischemaField
from unischema_io.codecs import codec_for
from unischema_io.codecs.mxnet import MxnetArrayCodec, save_array

ARRAY = np.arange(6, dtype=np.float32).reshape(2, 3)
FORMS = [(np.float32, (2, 3)), (np.float32, (None, None)), (np.int64, (None, 3)), (np.str_, (None, 3))]


def decoded(field: UnischemaField, content: bytes) -> np.ndarray:
    return codec_for(field).decode_column(field, pa.array([content], pa.binary()))[0]


def saved(save: object, array: np.ndarray) -> bytes:
    save(file := io.BytesIO(), arr=array)
    return file.getvalue()


def numpy_seeds(save: object) -> list[tuple[int, bytes]]:
    arrays = [ARRAY, np.asfortranarray(ARRAY), ARRAY.astype(">i2"), ARRAY.astype("U3")]
    return [(choice, saved(save, array)) for choice, array in enumerate(arrays)]


@target(lambda: numpy_seeds(np.save))
def npy(choice: int, content: bytes) -> None:
    """What we read, NumPy reads alike."""
    field = UnischemaField("x", *FORMS[choice % len(FORMS)], NdarrayCodec())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy's, about odd headers.
        ours = decoded(field, content)
        with suppress(ValueError):
            np.testing.assert_array_equal(ours, np.load(io.BytesIO(content)).astype(ours.dtype))


@target(lambda: numpy_seeds(np.savez_compressed))
def npz(choice: int, content: bytes) -> None:
    decoded(UnischemaField("x", *FORMS[choice % len(FORMS)], CompressedNdarrayCodec()), content)


def ndarray_seeds() -> list[bytes]:
    def shape(*sizes: int) -> bytes:
        return struct.pack(f"<i{len(sizes)}q", len(sizes), *sizes)

    head, device, index = struct.pack("<I", 0xF993FAC9), struct.pack("<3i", 1, 0, 0), struct.pack("<i", 6)
    rows = head + b"\1\0\0\0" + shape(2, 3) + shape(4, 3) + device + index + shape(2)
    csr = head + b"\2\0\0\0" + shape(6) + shape(2, 3) + device + index + shape(3) + index + shape(6)
    return [
        save_array(ARRAY),
        struct.pack("<3I", 2, 2, 3) + device + ARRAY.tobytes(),
        rows + ARRAY.tobytes() + struct.pack("<2q", 1, 3),
        csr + ARRAY.tobytes() + struct.pack("<9q", 0, 3, 6, 0, 1, 2, 0, 1, 2),
    ]


@target(ndarray_seeds)
def ndarray(choice: int, content: bytes) -> None:
    decoded(UnischemaField("x", *[(object, ()), *FORMS[:3]][choice % 4], MxnetArrayCodec()), content)


@target(lambda: [ARRAY.tobytes(), (1, struct.pack("<2q", 2, 3) + ARRAY.tobytes())])
def tensor(choice: int, content: bytes) -> None:
    field = UnischemaField("x", *FORMS[choice % 3])
    assert content.endswith(decoded(field, content).tobytes())
