"""An environment with seqio, on top of the current one. Running this file makes it.

Its packages come without their dependencies, which would bring a second TensorFlow and pin protobuf.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "build" / "venv-seqio"
PACKAGES = [
    *["seqio==0.0.20", "clu", "editdistance", "pyglove", "sentencepiece", "tensorflow-text"],
    *[
        "tensorflow-datasets",
        "etils",
        "immutabledict",
        "jax",
        "jaxlib",
        "flax",
        "msgpack",
        "docstring-parser",
    ],
    *["tensorflow-metadata", "dm-tree", "promise", "simple-parsing", "toml", "array-record"],
    *["importlib-resources", "einops"],
]


def seqio_python():
    python, stamp = FOLDER / "bin" / "python", FOLDER / "installed.txt"
    if not stamp.exists() or stamp.read_text().split() != PACKAGES:
        subprocess.run([sys.executable, "-m", "venv", FOLDER], check=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
        subprocess.run([*pip, "--no-deps", *PACKAGES], check=True)
        ours = Path(sysconfig.get_path("platlib"))
        (FOLDER / ours.relative_to(sys.prefix) / "ours.pth").write_text(
            f"import site; site.addsitedir({str(ours)!r})\n"
        )
        stamp.write_text("\n".join(PACKAGES))
    return str(python)


if __name__ == "__main__":
    seqio_python()
