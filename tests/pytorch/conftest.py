import numpy as np
import pytest
import torch

from unischema_io import write_dataset
from unischema_io.readers.pytorch import loader

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="session")
def numbers(tmp_path_factory):
    """The ids 0 to 249, in several row groups."""
    url = str(tmp_path_factory.mktemp("numbers") / "data")
    for ids in np.split(np.arange(250), 5):
        write_dataset({"id": ids, "half": ids.astype(np.float32) / 2}, url, mode="append")
    return url


@pytest.fixture
def written(tmp_path):
    def write(data, schema=None, **options):
        write_dataset(data, tmp_path / "data", schema, **options)
        return tmp_path / "data"

    return write


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    """A GPU, or the CPU treated as if batches had to be sent to it."""
    return prepared(request.param, monkeypatch)


@pytest.fixture(params=[None, *DEVICES])
def where(request, monkeypatch):
    """The same, or no device."""
    return prepared(request.param, monkeypatch)


def prepared(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(loader, "_resolve", lambda name: name and torch.device(name))
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return device
