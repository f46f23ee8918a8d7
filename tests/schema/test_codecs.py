"""The .npy, sparse and user-written codecs."""

import io
import json
import subprocess
import sys
import zlib

import cloudpickle
import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from unischema_io.codecs import (
    CompressedNdarrayCodec,
    DataframeColumnCodec,
    NdarrayCodec,
    SparseCodec,
    TensorCodec,
    codec_for,
)
from unischema_io.errors import CellError, SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.schema import Unischema
from unischema_io.writing.evolution import merge_schemas

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def decode(field, cells):
    return codec_for(field).decode_column(field, pa.array(cells, pa.large_binary()))


@pytest.mark.parametrize("shape", [(2, 3), (None, 3)])
def test_npy_files_of_any_layout_are_read(shape):
    field = UnischemaField("x", np.float32, shape, NdarrayCodec())
    files = [
        npy(cell) for cell in (MATRIX, np.asfortranarray(MATRIX), MATRIX.astype(">f4"), MATRIX.astype("i2"))
    ]
    for cells in (files, *([file, file] for file in files)):
        for cell in decode(field, cells):
            assert cell.dtype == np.float32
            np.testing.assert_array_equal(cell, MATRIX)


def test_numpy_reads_our_cells():
    field = UnischemaField("x", np.float32, (2, 3))
    assert NdarrayCodec().encode(field, MATRIX) == npy(MATRIX)
    packed = CompressedNdarrayCodec().encode(field, MATRIX)
    np.testing.assert_array_equal(np.load(io.BytesIO(packed))["arr"], MATRIX)
    np.testing.assert_array_equal(CompressedNdarrayCodec().decode(field, bytearray(packed)), MATRIX)


@pytest.mark.parametrize("shape", [(2, 3), (None, None)])
@pytest.mark.parametrize("codec", [TensorCodec(), NdarrayCodec(), CompressedNdarrayCodec()], ids=repr)
def test_a_damaged_cell_is_named(codec, shape):
    field = UnischemaField("x", np.float32, shape, codec)
    good = codec.encode(field, MATRIX)
    for bad in (b"", good[:-1], good[:9], b"x" * 200, npy(np.zeros(6)), npy(np.full((2, 3), None))):
        with pytest.raises(CellError) as caught:
            decode(field, [good, None, bad])
        assert caught.value.index == 2


def test_pickled_cells_are_never_loaded():
    with pytest.raises(CellError, match="pickled"):
        decode(UnischemaField("x", str, (1,), NdarrayCodec()), [npy(np.array(["a"], object))])


SPARSE = UnischemaField("x", np.float32, (4,), SparseCodec())
DENSE = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 0, 0]], np.float64)


def test_sparse_input_comes_in_many_forms():
    from pyspark.ml.linalg import Vectors

    matrix = sparse.csr_matrix(DENSE)
    stored = SparseCodec().encode_column(SPARSE, matrix)
    vectors = [Vectors.sparse(4, [1, 3], [1, 2]), Vectors.sparse(4, [], []), Vectors.dense(DENSE[2])]
    rows = [matrix[index] for index in range(3)]
    for values in (
        matrix,
        sparse.coo_array(DENSE),
        DENSE,
        DENSE.tolist(),
        pa.array(DENSE.tolist()),
        rows,
        vectors,
        stored,
        stored.to_pylist(),
    ):
        batch = SparseCodec().decode_column(SPARSE, SparseCodec().encode_column(SPARSE, values)[1:])
        assert (batch.format, batch.dtype) == ("csr", np.float32)
        np.testing.assert_array_equal(batch.toarray(), DENSE[1:])


@pytest.mark.parametrize(
    "bad",
    [{"indices": [4], "values": [1]}, {"indices": [-1], "values": [1]}, {"indices": [0], "values": []}, None],
)
def test_a_bad_sparse_cell_is_named(bad):
    cells = [{"indices": [0, 1], "values": [1, 2]}, bad]
    for call in (SparseCodec().encode_column, SparseCodec().decode_column):
        with pytest.raises(CellError) as caught:
            call(SPARSE, pa.array(cells, SparseCodec().storage_type(SPARSE)))
        assert caught.value.index == 1


class Deflate(DataframeColumnCodec):
    def __init__(self, level, shape=(2, 3)):
        self._level, self._shape = level, shape

    def encode(self, field, value):
        return bytearray(zlib.compress(value.astype(np.float32).tobytes(), self._level))

    def decode(self, field, value):
        return np.frombuffer(zlib.decompress(value), np.float32).reshape(self._shape)


def schema_with(codec):
    return Unischema("s", [UnischemaField("id", int), UnischemaField("x", np.float32, (2, 3), codec, True)])


def test_a_users_codec_is_found_again_with_its_attributes():
    field = Unischema.from_json(schema_with(Deflate(3)).to_json()).x
    assert vars(field.codec) == {"_level": 3, "_shape": (2, 3)}
    for values in ([MATRIX, None], pa.array([MATRIX.tolist(), None])):
        batch = field.codec.decode_column(field, field.codec.encode_column(field, values))
        assert batch.tolist() == [MATRIX.tolist(), [[None] * 3] * 2]
    with pytest.raises(CellError, match="cell 1: AttributeError"):
        field.codec.encode_column(field, [None, "text"])


def test_a_codec_from_a_script_is_found_under_its_module():
    text = schema_with(Deflate(3)).to_json().replace(Deflate.__module__, "__main__")
    assert isinstance(Unischema.from_json(text).x.codec, Deflate)


def test_an_unknown_codec_is_not_imported_and_fails_only_when_used():
    stored = json.loads(schema_with(Deflate(3)).to_json())
    stored["fields"][1]["codec"]["name"] = "tabnanny.Missing"
    schema = Unischema.from_json(json.dumps(stored))
    assert "tabnanny" not in sys.modules
    assert json.loads(schema.to_json()) == stored
    assert schema.as_arrow_schema().types == [pa.int64(), pa.binary()]
    with pytest.raises(SchemaError, match=r"tabnanny\.Missing.*schema_fields"):
        decode(schema.x, [b""])
    assert isinstance(schema.create_schema_view([schema_with(Deflate(3)).x]).x.codec, Deflate)


def test_a_codec_whose_state_is_not_json_is_not_rebuilt_wrongly():
    given = schema_with(Deflate(3, np.array([2, 3])))
    stored = Unischema.from_json(given.to_json())
    with pytest.raises(SchemaError, match="not JSON"):
        decode(stored.x, [b""])
    assert merge_schemas(stored, given).x.codec is given.x.codec


def test_a_local_codec_reaches_another_process():
    class Halves(DataframeColumnCodec):
        def encode(self, field, value):
            return value * 2

        def decode(self, field, value):
            return value / 2

        def spark_dtype(self):
            return "int"

    schema = Unischema("s", [UnischemaField("x", float, (), Halves())])
    program = (
        "import pickle, sys; f = pickle.load(sys.stdin.buffer).x; c = f.codec.encode_column(f, [1.5]);"
        "print(c.type, c[0], f.codec.decode_column(f, c))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], input=cloudpickle.dumps(schema), capture_output=True
    )
    assert done.stdout.split() == [b"int32", b"3", b"[1.5]"], done.stderr
