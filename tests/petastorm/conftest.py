import shutil
from pathlib import Path

import pytest

DATA = Path(__file__).parent.parent / "data" / "petastorm"


@pytest.fixture
def shelves(tmp_path):
    """A copy of 40 rows that Petastorm wrote and indexed. Its row groups begin with ids 20, 30, 0 and 10."""
    return shutil.copytree(DATA / "shelves", tmp_path / "shelves")


@pytest.fixture
def own_codec():
    return DATA / "own_codec"
