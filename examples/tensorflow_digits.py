"""Trains a Keras model on scikit-learn's digits, stored as PNG and shifted at random as they are read.

pip install '.[tensorflow]' scikit-learn
python examples/tensorflow_digits.py
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits

from unischema_io import (
    CompressedImageCodec,
    Unischema,
    UnischemaField,
    augment,
    col,
    make_batch_reader,
    write_dataset,
)
from unischema_io.readers.tensorflow import make_tf_dataset

SCHEMA = Unischema(
    "digits",
    [
        UnischemaField("fold", np.int8),
        UnischemaField("label", np.int64),
        UnischemaField("image", np.uint8, (8, 8, 1), CompressedImageCodec("png")),
    ],
)


def write(url):
    digits = load_digits()
    images = (digits.images[..., None] * 15).astype(np.uint8)
    columns = {"fold": np.arange(len(images)) % 5, "label": digits.target, "image": images}
    write_dataset(columns, url, SCHEMA, progress=False)


def batches(url, predicate, steps):
    steps = [*steps, augment.Normalize(0.3, 0.35)]
    return make_tf_dataset(make_batch_reader(url, 64, predicate=predicate, augment={"image": steps}))


def images_and_labels(batch):
    return batch.image, batch.label


def train(url):
    layers = keras.layers
    model = keras.Sequential(
        [layers.Conv2D(32, 3, activation="relu"), layers.MaxPool2D(), layers.Flatten(), layers.Dense(10)]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, metrics=["accuracy"])
    shift = augment.RandomCrop(8, padding=1)
    with batches(url, col("fold") > 0, [shift]) as training, batches(url, col("fold") == 0, []) as test:
        model.fit(training.map(images_and_labels), epochs=15, shuffle=False, verbose=2)
        return model.evaluate(test.map(images_and_labels), verbose=0, return_dict=True)["accuracy"]


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        url = Path(folder) / "digits"
        write(url)
        print(f"Test accuracy {train(url):.3f}")
