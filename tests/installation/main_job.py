"""What must work straight after an install, with no extra. `--bundled` says that it came from a wheel."""

import importlib.metadata
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

import unischema_io as uio

PACKAGE = Path(uio.__file__).parent
LIBRARIES = ("libjpeg", "libpng", "libdeflate")


def check_contents():
    assert PACKAGE.is_relative_to(sys.prefix), PACKAGE
    assert (PACKAGE / "py.typed").exists() and (PACKAGE / "_native.pyi").exists()
    assert (PACKAGE / "spark_jobs" / "jobs" / "copy_dataset.py").exists()
    assert importlib.metadata.version("unischema-io") == uio.__version__
    assert not any(map(importlib.util.find_spec, ("dask", "pandas", "pyspark", "scipy", "torch")))
    assert all(hasattr(uio, name) for name in uio.__all__)


def check_bundled_libraries():
    """Called before Pillow is loaded, which has copies of its own."""
    files = importlib.metadata.files("unischema-io")
    ours = {str(file.locate().resolve()) for file in files if file.name.startswith(LIBRARIES)}
    for name in LIBRARIES:
        assert {Path(path).suffix == ".txt" for path in ours if name in path} == {True, False}, name
    if sys.platform == "linux":
        importlib.import_module("unischema_io._native")
        mapped = {each.path for each in psutil.Process().memory_maps()}
        loaded = {path for path in mapped if Path(path).name.startswith(LIBRARIES)}
        assert len(loaded) == len(LIBRARIES) and loaded <= ours, loaded


def check_job(url):
    images = [
        uio.UnischemaField(kind, np.uint8, (None, None, 3), uio.CompressedImageCodec(kind))
        for kind in ("jpeg", "png")
    ]
    schema = uio.Unischema("photos", [uio.UnischemaField("id", np.int64), *images])
    greys = (np.full((40 + number, 48, 3), number, np.uint8) for number in range(100))
    rows = ({"id": number, "jpeg": grey, "png": grey} for number, grey in enumerate(greys))
    assert uio.write_dataset(rows, url, schema).num_rows == 100
    for pool in ("thread", "process"):
        with uio.make_batch_reader(
            url,
            16,
            predicate=uio.col("id") >= 30,
            augment={field.name: [uio.augment.RandomResizedCrop(32)] for field in images},
            transform_spec=uio.TransformSpec(lambda batch: batch),  # Without one, no process starts.
            reader_pool_type=pool,
        ) as reader:
            ids, jpeg, png = map(np.concatenate, zip(*reader, strict=True))
        assert sorted(ids) == list(range(30, 100))
        assert (ids == png.T).all() and (abs(jpeg.T - ids) <= 1).all() and jpeg.shape == (70, 32, 32, 3)


def check_command(url, folder):
    def command(*arguments):
        return subprocess.check_output([Path(sys.executable).with_name("unischema-io"), *arguments])

    command("convert", url, folder / "copy.tfrecord")
    command("verify", "--read", folder / "copy.tfrecord")
    command("inspect", url, "--html", folder / "report.html")
    assert "<html" in (folder / "report.html").read_text()
    assert [row["id"] for row in json.loads(command("head", url, "-n", "2", "--json"))] == [0, 1]


if __name__ == "__main__":
    if "--bundled" in sys.argv:
        check_bundled_libraries()
    check_contents()
    with tempfile.TemporaryDirectory() as name:
        check_job(Path(name, "photos"))
        check_command(Path(name, "photos"), Path(name))
