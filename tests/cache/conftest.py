import pytest

from unischema_io.readers.cache import settings


@pytest.fixture(autouse=True)
def shared_memory(tmp_path, monkeypatch):
    """Each test has default locations of its own."""
    folder = tmp_path / "shm"
    folder.mkdir()
    monkeypatch.setattr(settings, "_SHARED_MEMORY", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return folder
