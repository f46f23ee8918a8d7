"""A second environment, with MXNet and the oldest version of each dependency that pyproject.toml allows.

MXNet 1.9.1 cannot be imported beside NumPy 1.24 or later. `python -m tests.oldest` makes the environment.
"""

import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from benchmarks.environments import CHECKOUT, made

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = CHECKOUT / "build" / "venv-mxnet"
EXTRAS = ("mxnet", "pandas", "spark", "sparse")
TOOLS = ("duckdb", "hypothesis", "psutil", "pytest", "pytest-timeout", "scikit-learn==1.3.*")


@pytest.fixture(scope="session")
def mxnet_python():
    """The path of an interpreter that imports MXNet and this checkout."""
    return make_environment()


def oldest_requirements():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + [line for x in EXTRAS for line in project["optional-dependencies"][x]]
    requirements = [each for each in map(Requirement, lines) if not each.marker or each.marker.evaluate()]
    bounds = ((each.name, bound) for each in requirements for bound in each.specifier)
    return sorted({f"{name}=={bound.version}" for name, bound in bounds if bound.operator in (">=", "==")})


def make_environment():
    python = made(FOLDER, [*oldest_requirements(), *TOOLS])
    share_install()
    return python


def share_install():
    """Link to this environment's editable install, so that both see the same sources and native module."""
    ours = Path(sysconfig.get_path("platlib"))
    theirs = FOLDER / ours.relative_to(sys.prefix)
    for link in theirs.glob("*unischema_io*"):
        if not link.exists():
            link.unlink(missing_ok=True)
    for installed in ours.glob("*unischema_io*"):
        with suppress(FileExistsError):
            (theirs / installed.name).symlink_to(installed)


if __name__ == "__main__":
    make_environment()
