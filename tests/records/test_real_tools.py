"""The SageMaker SDK, MXNet and TensorFlow read what we write."""

import json
import subprocess

import numpy as np
import pytest
import scipy.sparse
from records.oracles import DATA, MAGIC, data_files, read_rows

from benchmarks.environments import CHECKOUT
from benchmarks.sagemaker_sdk import SAGEMAKER
from unischema_io import CompressedImageCodec, Unischema, UnischemaField, write_dataset
from unischema_io.codecs.mxnet import save_array


def answer(python, code, *arguments):
    done = subprocess.run(
        [python, "-c", code, *map(str, arguments)], cwd=CHECKOUT, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    "name", ["dense_f32_labels", "dense_f64", "dense_i32_labels", "dense_f32_magic", "sparse_f32_labels"]
)
def test_a_matrix_gives_the_very_bytes_of_the_sdk(tmp_path, name):
    columns = dict(np.load(DATA / "sagemaker" / f"{name}.npz"))
    if "sparse" in name:
        columns["values"] = scipy.sparse.csr_matrix(columns["values"])
    write_dataset(columns, tmp_path, format="recordio-protobuf")
    assert data_files(tmp_path)[0].read_bytes() == (DATA / "sagemaker" / f"{name}.pbr").read_bytes()


SDK = """
import json, sys
from google.protobuf.json_format import MessageToDict
from benchmarks.sagemaker_sdk import load_sdk
print(json.dumps([MessageToDict(each) for each in load_sdk().read_records(open(sys.argv[1], "rb"))]))
"""


def test_the_sdk_reads_types_that_it_cannot_write(tmp_path):
    columns = {
        "values": np.uint8([[[1, 2], [3, 255]]] * 2),
        "label_values": np.int64([-7, 2**40]),
        "blob": [MAGIC * 2 + b"x" + MAGIC * 2, b""],
        "uid": ["a", "b"],
    }
    write_dataset(columns, tmp_path, format="recordio-protobuf")
    first, second = answer(SAGEMAKER.python(), SDK, data_files(tmp_path)[0])
    assert first["features"]["values"] == {"int32Tensor": {"values": [1, 2, 3, 255], "shape": ["2", "2"]}}
    assert (first["label"]["values"], first["uid"]) == ({"int32Tensor": {"values": [-7]}}, "a")
    assert second["label"]["values"] == {"bytes": {"value": ["AAAAAAABAAA="]}}


MXNET = """
import json, sys
import mxnet as mx
rec, idx, arrays = sys.argv[1:]
indexed = mx.recordio.MXIndexedRecordIO(idx, rec, "r")
unpacked = [mx.recordio.unpack(indexed.read_idx(key)) for key in indexed.keys]
rows = [[h.id, h.label.tolist(), mx.image.imdecode(image).asnumpy().tolist()] for h, image in unpacked]
shards = [
    mx.io.ImageRecordIter(
        path_imgrec=rec, data_shape=(3, 4, 4), batch_size=1, label_width=2, num_parts=2, part_index=part
    )
    for part in range(2)
]
labels = [batch.label[0].asnumpy()[0, 0].item() for shard in shards for batch in shard]
print(json.dumps([indexed.keys, rows, labels, mx.nd.load(arrays)[0].asnumpy().tolist()]))
"""


def test_mxnet_reads_our_images_and_arrays(tmp_path, mxnet_python):
    fields = [
        UnischemaField("id", np.int64),
        UnischemaField("label", np.float32, (2,)),
        UnischemaField("image", np.uint8, (4, 4, 3), CompressedImageCodec("png")),
    ]
    ids = [9, int.from_bytes(MAGIC, "little"), 4, 5]
    pixels = np.random.default_rng(0).integers(0, 256, (4, 4, 4, 3), np.uint8)
    columns = {"id": np.array(ids), "label": np.float32([[n, 0.5] for n in range(4)]), "image": pixels}
    write_dataset(columns, tmp_path / "d", Unischema("photos", fields), format="mxnet-recordio")
    (rec,), arrays = data_files(tmp_path / "d"), tmp_path / "arrays"
    arrays.write_bytes(np.uint64([0x112, 0, 1]).tobytes() + save_array(pixels[0]) + bytes(8))
    keys, rows, labels, array = answer(mxnet_python, MXNET, rec, rec.with_suffix(".idx"), arrays)
    assert (keys, sorted(labels), array) == (ids, [0, 1, 2, 3], pixels[0].tolist())
    assert rows == [[id, [n, 0.5], pixels[n].tolist()] for n, id in enumerate(ids)]


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_tensorflow_reads_our_examples(tmp_path, compression):
    import tensorflow as tf

    rows = [
        {
            "n": np.int16(-n),
            "x": np.float32([n, 0.5]),
            "d": n / 3,
            "tokens": np.arange(n),
            "text": "é" * n or None,
        }
        for n in range(30)
    ]
    write_dataset(rows, tmp_path, format="tfrecord", compression=compression, row_group_size_mb=0.001)
    features = {
        "n": tf.io.FixedLenFeature([], tf.int64),
        "x": tf.io.FixedLenFeature([2], tf.float32),
        "d": tf.io.FixedLenFeature([], tf.string),
        "tokens": tf.io.RaggedFeature(tf.int64),
        "text": tf.io.FixedLenFeature([], tf.string, b""),
    }
    (batch,) = tf.data.TFRecordDataset(
        list(map(str, data_files(tmp_path))), (compression or "").upper()
    ).batch(99)
    found = tf.io.parse_example(batch, features)
    assert found["n"].numpy().tolist() == [row["n"] for row in rows]
    assert found["x"].numpy().tolist() == [row["x"].tolist() for row in rows]
    assert tf.io.decode_raw(found["d"], tf.float64).numpy()[:, 0].tolist() == [row["d"] for row in rows]
    assert found["tokens"].to_list() == [row["tokens"].tolist() for row in rows]
    assert [text.decode() or None for text in found["text"].numpy()] == [row["text"] for row in rows]
    assert [row.n for row in read_rows(tmp_path)] == [row["n"] for row in rows]
