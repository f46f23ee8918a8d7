"""Arrays as NumPy's own files, one per cell, as Petastorm stores them."""

import io
import zipfile
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import limits
from unischema_io.arrays import allocate
from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.columns import binary_column, binary_parts, bytes_column, objects, offsets_of
from unischema_io.codecs.exact import exactly
from unischema_io.codecs.faults import each_cell, renumbered, show
from unischema_io.codecs.nesting import as_array, flatten, wrong_shape
from unischema_io.codecs.types import is_bytes, spark_type_of
from unischema_io.cores import parsing_python
from unischema_io.errors import CellError
from unischema_io.fields import UnischemaField, shape_fits

_TEXT = {np.str_: str, np.bytes_: bytes}


class NdarrayCodec(CheckedCodec):
    """Stores each array of numbers, times or strings as a `.npy` file. Nothing is ever pickled."""

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        if field.dtype.kind == "O" and field.numpy_dtype not in _TEXT:
            raise self.misfit(field, "numbers, times and strings. ListCodec stores decimals")
        return pa.binary()

    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        if isinstance(values, pa.Array) and is_bytes(values.type):  # Stored cells, as Spark reads them.
            self.decode_present(field, values)
            return values.cast(pa.binary())
        return self._pack(*_write_files(field, values))

    def decode_present(self, field: UnischemaField, column: pa.Array) -> np.ndarray:
        data, offsets = binary_parts(self._unpack(column))
        if None not in field.shape and (batch := _read_alike(field, data, offsets)) is not None:
            return batch
        cells = each_cell(lambda span: _read(field, data[span[0] : span[1]]), pairwise(offsets.tolist()))
        if None in field.shape:
            return objects(cells, len(cells))
        return np.array(cells, field.dtype).reshape(len(cells), *field.shape)

    def spark_dtype(self) -> Any:
        """The column's Spark type."""
        return spark_type_of(pa.binary())

    def _pack(self, data: np.ndarray, offsets: np.ndarray) -> pa.Array:
        return binary_column(data, offsets)

    def _unpack(self, column: pa.Array) -> pa.Array:
        return column


class CompressedNdarrayCodec(NdarrayCodec):
    """Stores each array as a deflated `.npz` file."""

    def _pack(self, data: np.ndarray, offsets: np.ndarray) -> pa.Array:
        return bytes_column([_zip(data[a:b]) for a, b in pairwise(offsets.tolist())])

    def _unpack(self, column: pa.Array) -> pa.Array:
        data, offsets = _joined(each_cell(_unzip, column.to_pylist()))
        return pa.Array.from_buffers(
            pa.large_binary(), len(column), [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        )


def _zip(file: np.ndarray) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo("arr.npy"), file.data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _unzip(cell: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(cell)) as archive:
        member = archive.getinfo("arr.npy")
        if member.file_size > limits.DECOMPRESSED_BYTES:
            raise CellError(0, f"the .npz file unpacks to {member.file_size} bytes, above the limit of 2 GiB")
        # zipfile stops at the size that it is asked for, but only with these two methods.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CellError(0, "the .npz file is compressed in a way that NumPy does not write")
        with archive.open(member) as file:
            return file.read(member.file_size)


def _joined(cells: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    return np.frombuffer(bytearray().join(cells), np.uint8), offsets_of(list(map(len, cells)))


@lru_cache(maxsize=4096)
def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return header.getvalue()


def _write_files(field: UnischemaField, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """The cells' files end to end, and their offsets."""
    if field.numpy_dtype in _TEXT:
        cells = values.to_pylist() if isinstance(values, pa.Array) else values
        arrays = each_cell(lambda cell: _as_strings(field, cell), cells)
        return _joined([_header(array.dtype, array.shape) + array.tobytes() for array in arrays])
    shapes, items = flatten(field, values)
    data = items.view(np.uint8)
    if (shapes == shapes[0]).all():
        header = np.frombuffer(_header(items.dtype, tuple(shapes[0].tolist())), np.uint8)
        headers = np.broadcast_to(header, (len(shapes), len(header)))
        files = np.hstack([headers, data.reshape(len(shapes), len(data) // len(shapes))])
        return files.reshape(-1), np.arange(len(files) + 1) * files.shape[1]
    spans = pairwise(offsets_of(shapes.prod(axis=1) * items.itemsize).tolist())
    headed = zip(shapes.tolist(), spans, strict=True)
    return _joined([_header(items.dtype, tuple(shape)) + data[a:b].tobytes() for shape, (a, b) in headed])


def _as_strings(field: UnischemaField, cell: Any) -> np.ndarray:
    array, plain = as_array(cell, field.shape), _TEXT[field.numpy_dtype]
    if type(array) is np.ndarray and array.dtype.type is field.numpy_dtype:
        return array
    items = array.reshape(-1).tolist()
    for item in items:
        if not isinstance(item, plain):
            raise CellError(0, f"expected {plain.__name__}, got {show(item)}")
    strings = np.array(items, field.numpy_dtype)
    if strings.tolist() != items:
        raise CellError(0, "a .npy file drops the NULs at the end of a string. ListCodec keeps them")
    return strings.reshape(array.shape)


@lru_cache(maxsize=4096)
def _parse(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    stream = io.BytesIO(header)
    with parsing_python:
        if np.lib.format.read_magic(stream) == (1, 0):
            return np.lib.format.read_array_header_1_0(stream)
        return np.lib.format.read_array_header_2_0(stream)


def _layout(field: UnischemaField, file: np.ndarray) -> tuple[int, tuple[int, ...], bool, np.dtype]:
    """Where a file's items start, their shape, whether they are in Fortran order, and their dtype."""
    prefix = file[:12].tobytes()
    if not prefix.startswith(np.lib.format.MAGIC_PREFIX):
        raise CellError(0, "not a .npy file")
    end = 10 if prefix[6:7] == b"\x01" else 12
    start = end + int.from_bytes(prefix[8:end], "little")
    shape, fortran, dtype = _parse(file[:start].tobytes())
    if dtype.hasobject:
        raise CellError(0, "the .npy file holds pickled objects, which are never loaded")
    if not shape_fits(shape, field.shape) or min(shape, default=0) < 0:
        raise CellError(0, wrong_shape(field.shape, shape))
    if (size := prod(shape) * dtype.itemsize) != len(file) - start:
        raise CellError(0, f"the .npy file should hold {size} bytes of items, not {len(file) - start}")
    return start, shape, fortran, dtype


def _read(field: UnischemaField, file: np.ndarray) -> np.ndarray:
    start, shape, fortran, dtype = _layout(field, file)
    array = np.ndarray(shape, dtype, file, start, order="F" if fortran else "C")
    if field.numpy_dtype in _TEXT:
        if array.size and dtype.kind not in "US":
            raise CellError(0, f"expected strings, got {dtype.name}")
        return array.astype(field.numpy_dtype)
    if dtype == field.dtype and not fortran and array.flags.aligned:
        return array
    return exactly(array.flatten(), field.dtype).reshape(shape)


def _read_alike(field: UnischemaField, data: np.ndarray, offsets: np.ndarray) -> np.ndarray | None:
    """All cells in one copy, if they have one header."""
    count = len(offsets) - 1
    if not count or field.numpy_dtype in _TEXT or (np.diff(offsets) != offsets[1]).any():
        return None
    files = data.reshape(count, offsets[1])
    start, shape, fortran, dtype = each_cell(lambda file: _layout(field, file), files[:1])[0]
    if (files[:, :start] != files[0, :start]).any():
        return None
    cells = files[:, start:].view(dtype).reshape(count, *(shape[::-1] if fortran else shape))
    batch = allocate((count, *shape), dtype)
    batch[...] = cells.transpose(0, *range(len(shape), 0, -1)) if fortran else cells
    with renumbered(lambda item: item // prod(shape)):
        return exactly(batch.reshape(-1), field.dtype).reshape(batch.shape)
