"""Virtual environments for the peers whose pins clash with ours, made when a benchmark or test needs one."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
WORK = CHECKOUT / "build" / "bench"

# Every contender's process has these: no telemetry, version check or search for a cloud, and only loopback.
KEEP_LOCAL = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps Ray on loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
}


class Unavailable(Exception):
    """A contender cannot run on this machine."""


@dataclass(frozen=True)
class Environment:
    name: str
    packages: Sequence[str] = ()
    without_dependencies: Sequence[str] = ()

    def python(self, install: bool = True) -> str:
        """The interpreter, once its packages are there."""
        if not self.packages:
            return sys.executable
        return made(WORK / "environments" / self.name, self.packages, self.without_dependencies, install)

    def call(self, function: Callable[..., None], *arguments: str) -> None:
        """Runs a module's function in this environment."""
        code = f"import sys; from {function.__module__} import {function.__name__} as run; run(*sys.argv[1:])"
        if complaint := run_quietly([self.python(), "-c", code, *arguments]):
            raise RuntimeError(f"{function.__name__} failed:\n{complaint}")


class OldestEnvironment(Environment):
    """The one in which the tests run MXNet. Unlike the others, it has our library too."""

    def python(self, install: bool = True) -> str:
        python = CHECKOUT / "build" / "venv-mxnet" / "bin" / "python"
        if install:
            _install_step(python.parents[1], [sys.executable, "-m", "tests.oldest"])
        elif not python.exists():
            raise Unavailable(f"the {self.name} environment is not installed")
        return str(python)


def made(
    folder: Path, packages: Sequence[str], without_dependencies: Sequence[str] = (), install: bool = True
) -> str:
    """The interpreter of the environment in `folder`, which is made again when its packages change."""
    python, stamp = str(folder / "bin" / "python"), folder / "installed.txt"
    wanted = [*packages, *without_dependencies]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text().split() == wanted:
            return python
        if not install:
            raise Unavailable(f"the {folder.name} environment is not installed")
        print(f"Installing {folder}", file=sys.stderr)
        pip = [python, "-m", "pip", "install", "-q", "--retries=1", "--no-compile", "-c", "constraints.txt"]
        _install_step(folder, [sys.executable, "-m", "venv", "--clear", str(folder)])
        if packages:
            _install_step(folder, [*pip, *packages])
        if without_dependencies:
            _install_step(folder, [*pip, "--no-deps", *without_dependencies])
        stamp.write_text("\n".join(wanted))
    return python


def _install_step(folder: Path, command: list[str]) -> None:
    if complaint := run_quietly(command):
        print(complaint, file=sys.stderr)
        raise Unavailable(f"{folder.name} could not be installed: {complaint.splitlines()[-1]}")


def run_quietly(command: list[str]) -> str:
    """What the command printed if it failed, else nothing."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(command, cwd=CHECKOUT, env=os.environ | KEEP_LOCAL, **output)
    return (done.stdout.strip() or f"exit status {done.returncode}") if done.returncode else ""


CURRENT = Environment("current")
DALI = Environment("dali", ["torch", "numpy", "nvidia-dali-cuda120"])
LANCE = Environment("lance", ["torch", "numpy", "pylance"])
# MosaicML Streaming and LitData ask for torchvision and the clouds' SDKs, which local files do not need.
# Ray is pinned because its use of the network was checked for this version; see `loaders.ray_data`.
LOADERS = Environment(
    "loaders",
    [
        *["torch", "numpy<2.2", "opencv-python-headless", "pillow", "tqdm"],
        *["aiohttp", "grain", "ray[data]==2.61.*", "spdl-core", "webdataset"],
        *["boto3", "lightning-utilities", "obstore", "tifffile"],
        *["brotli", "catalogue<3", "python-snappy", "transformers<5", "xxhash<4", "zstd<2"],
    ],
    without_dependencies=["litdata", "mosaicml-streaming"],
)
MXNET = OldestEnvironment("mxnet")
PETASTORM = Environment(
    "petastorm",
    [
        *["torch", "pyarrow==14.0.2", "numpy==1.26.4", "pandas==2.1.4", "pyspark==3.5.3"],
        *["opencv-python-headless==4.10.*", "dill", "diskcache", "pyzmq", "future", "psutil", "fsspec"],
        *["six", "packaging", "setuptools<80"],
    ],
    without_dependencies=["petastorm==0.13.1"],
)
