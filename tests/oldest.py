"""A second environment, with MXNet and the oldest version of each dependency that pyproject.toml allows.

MXNet 1.9.1 cannot be imported beside NumPy 1.24 or later. Running this file makes the environment.
"""

import fcntl
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from packaging.requirements import Requirement

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CHECKOUT = Path(__file__).resolve().parent.parent
FOLDER = CHECKOUT / "build" / "venv-mxnet"
EXTRAS = ("mxnet", "pandas", "sparse")
TOOLS = ("hypothesis", "psutil", "pytest", "pytest-timeout", "scikit-learn==1.3.*")


@pytest.fixture(scope="session")
def mxnet_python():
    """The path of an interpreter that imports MXNet and this checkout."""
    return str(make_environment())


def oldest_requirements():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + [line for x in EXTRAS for line in project["optional-dependencies"][x]]
    requirements = [each for each in map(Requirement, lines) if not each.marker or each.marker.evaluate()]
    return sorted(
        f"{each.name}=={bound.version}"
        for each in requirements
        for bound in each.specifier
        if bound.operator in (">=", "==")
    )


def make_environment():
    python, stamp = FOLDER / "bin" / "python", FOLDER / "installed.txt"
    wanted = [*oldest_requirements(), *TOOLS]
    FOLDER.parent.mkdir(exist_ok=True)
    with FOLDER.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text().split() != wanted:
            subprocess.run([sys.executable, "-m", "venv", FOLDER], check=True)
            pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
            subprocess.run([*pip, *wanted], check=True)
            stamp.write_text("\n".join(wanted))
        share_install()
    return python


def share_install():
    """Link to this environment's editable install, so that both see the same sources and native module."""
    ours = Path(sysconfig.get_path("platlib"))
    theirs = FOLDER / ours.relative_to(sys.prefix)
    for link in theirs.glob("*unischema_io*"):
        if not link.exists():
            link.unlink()
    for installed in ours.glob("*unischema_io*"):
        if not (theirs / installed.name).exists():
            (theirs / installed.name).symlink_to(installed)


if __name__ == "__main__":
    make_environment()
