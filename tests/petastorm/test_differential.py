"""Real Petastorm 0.13.1, in an environment of its own, as the oracle."""

import json
import os
import subprocess

import petastorm_oracle as oracle
import pytest
from clusters import SPARK_SETTINGS

from benchmarks.environments import PETASTORM
from unischema_io.petastorm import make_reader
from unischema_io.petastorm.predicates import in_pseudorandom_split

pytestmark = pytest.mark.timeout(900)  # The first run installs the environment.


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder, python = tmp_path_factory.mktemp("petastorm"), PETASTORM.python()
    environment = os.environ | {"PYSPARK_PYTHON": python, "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    environment.pop("SPARK_HOME", None)
    command = [python, oracle.__file__, folder, json.dumps(SPARK_SETTINGS)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr[-4000:]
    return folder, json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("name", [f"random-{seed}" for seed in oracle.SEEDS])
def test_both_read_a_random_schema_alike(theirs, name):
    folder, results = theirs
    ours = oracle.read_random(make_reader, in_pseudorandom_split, (folder / name).as_uri())
    for row, expected in zip(ours["rows"], results[name]["rows"], strict=True):
        assert list(row.items()) == list(expected.items())
    assert ours["splits"] == results[name]["splits"]


@pytest.mark.filterwarnings("ignore:The transform changes 'image'")
@pytest.mark.parametrize("name", sorted(file.name for file in oracle.PROGRAMS.glob("*.py")))
def test_a_program_gives_the_same_once_its_imports_are_changed(theirs, spark, tmp_path, name):
    assert oracle.run_program(name, "unischema_io.petastorm", spark, tmp_path) == theirs[1][name]
