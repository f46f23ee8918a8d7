"""Trains on scikit-learn's digits twice: a Module from `make_mx_iter`, and a Gluon network from `ImageIter`.

pip install '.[mxnet]' 'scikit-learn<1.6'
python examples/mxnet_digits.py
"""

import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
from sklearn.datasets import load_digits

from unischema_io import (
    CompressedImageCodec,
    Unischema,
    UnischemaField,
    col,
    make_batch_reader,
    write_dataset,
)
from unischema_io.readers.mxnet import ImageIter, make_mx_iter

SCHEMA = Unischema(
    "digits",
    [
        UnischemaField("label", np.int64),
        UnischemaField("is_test", np.bool_),
        UnischemaField("features", np.float32, (64,)),
        UnischemaField("image", np.uint8, (8, 8), CompressedImageCodec("png")),
    ],
)
TRAIN, TEST = ~col("is_test"), col("is_test")


def write(url):
    digits = load_digits()
    columns = {
        "label": digits.target,
        "is_test": np.arange(len(digits.target)) % 5 == 0,
        "features": (digits.data / 16).astype(np.float32),
        "image": (digits.images * 15).astype(np.uint8),
    }
    write_dataset(columns, url, SCHEMA, progress=False)


def fit_module(url):
    def batches(predicate):
        reader = make_batch_reader(url, 64, schema_fields=["features", "label"], predicate=predicate)
        return make_mx_iter(reader, data="features", label="label")

    hidden = mx.sym.relu(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=64))
    module = mx.mod.Module(mx.sym.SoftmaxOutput(mx.sym.FullyConnected(hidden, num_hidden=10), name="softmax"))
    with batches(TRAIN) as train, batches(TEST) as test:
        settings = {"optimizer": "adam", "optimizer_params": {"learning_rate": 0.01}}
        module.fit(train, num_epoch=8, initializer=mx.init.Xavier(), **settings)
        return dict(module.score(test, "accuracy"))["accuracy"]


def fit_gluon(url):
    def batches(predicate, **options):
        return ImageIter(64, (1, 8, 8), path_imgrec=url, predicate=predicate, mean=80, std=90, **options)

    network = mx.gluon.nn.HybridSequential()
    network.add(mx.gluon.nn.Conv2D(16, 3, activation="relu"), mx.gluon.nn.Dense(10))
    network.initialize(mx.init.Xavier())
    trainer = mx.gluon.Trainer(network.collect_params(), "adam", {"learning_rate": 0.01})
    loss, accuracy = mx.gluon.loss.SoftmaxCrossEntropyLoss(), mx.metric.Accuracy()
    with batches(TRAIN, shuffle=True, brightness=0.2) as train, batches(TEST) as test:
        for _ in range(5):
            for batch in train:  # Each loop is a new epoch.
                with mx.autograd.record():
                    losses = loss(network(batch.data[0]), batch.label[0])
                losses.backward()
                trainer.step(train.batch_size)
        for batch in test:
            real = test.batch_size - batch.pad
            accuracy.update(batch.label[0][:real], network(batch.data[0])[:real])
    return accuracy.get()[1]


if __name__ == "__main__":
    mx.random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        url = Path(folder) / "digits"
        write(url)
        print(f"Module: test accuracy {fit_module(url):.3f}")
        print(f"Gluon: test accuracy {fit_gluon(url):.3f}")
