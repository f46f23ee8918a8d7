import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from unischema_io import write_dataset
from unischema_io.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder. With --json it gives the parsed output."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), "", prog_name="unischema-io")
        assert result.exit_code == code, result.output
        if code in (1, 2):
            assert result.stdout == "" and result.stderr.count("\n") == 1
            return result.stderr
        return (
            json.loads(result.stdout, parse_constant=pytest.fail) if "--json" in arguments else result.output
        )

    return invoke


@pytest.fixture
def numbers(tmp_path):
    ids = np.arange(100)
    score = np.ma.masked_array(ids / 4, ids % 10 == 0)
    write_dataset({"id": ids, "label": ids // 50, "f_a": score, "f_b": ids.astype(str)}, tmp_path / "numbers")
    return tmp_path / "numbers"


@pytest.fixture
def photos(tmp_path):
    """Three JPEG files of cats and three PNG files of dogs, 40 high and 60 wide."""
    random = np.random.default_rng(0)
    for name, extension in ("cat", "jpg"), ("dog", "png"):
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(3):
            image = Image.fromarray(random.integers(256, size=(2, 3, 3), dtype=np.uint8))
            image.resize((60, 40)).save(folder / f"{number}.{extension}")
    return tmp_path / "photos"
