import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits.py"


@pytest.mark.parametrize("engine", ["local", "spark", "dask"])
def test_the_demo_learns_the_digits(engine, tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLE, "--engine", engine], cwd=tmp_path, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    first, *epochs, last = done.stdout.splitlines()
    assert first == f"wrote 1797 rows with the {engine} engine"
    assert len(epochs) == 15
    assert all("1437 rows" in line and line.endswith("rows a second") for line in epochs)
    word, accuracy = last.split()
    assert word == "accuracy"
    assert float(accuracy) >= 0.95
