"""An environment with seqio, on top of the current one.

Its packages come without their dependencies, which would bring a second TensorFlow and pin protobuf.
"""

import sys
import sysconfig
from pathlib import Path

from benchmarks.environments import CHECKOUT, made

FOLDER = CHECKOUT / "build" / "venv-seqio"
PACKAGES = [
    *["seqio==0.0.20", "clu", "editdistance", "pyglove", "sentencepiece", "tensorflow-text"],
    *["tensorflow-datasets", "etils", "immutabledict", "jax", "jaxlib", "flax", "msgpack"],
    *["docstring-parser", "tensorflow-metadata", "dm-tree", "promise", "simple-parsing", "toml"],
    *["array-record", "importlib-resources", "einops"],
]


def seqio_python():
    python, ours = made(FOLDER, [], PACKAGES), Path(sysconfig.get_path("platlib"))
    link = FOLDER / ours.relative_to(sys.prefix) / "ours.pth"
    link.write_text(f"import site; site.addsitedir({str(ours)!r})\n")
    return python
