"""The list of targets, and what they share."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fuzz.sanitizers import ROOT
from unischema_io import DatasetError, make_batch_reader

DATA = ROOT / "tests" / "data"

_MOST_BATCHES = 20


class Target(NamedTuple):
    """The first byte of an input chooses options. `run` gets it as a number, and then the rest."""

    run: Callable[[int, bytes], object]
    seeds: Callable[[], list[bytes]]


TARGETS: dict[str, Target] = {}


def target(seeds: Callable[[], Iterable[bytes | tuple[int, bytes]]], name: str = "") -> Callable:
    """A seed is sound content, with the options that it needs, if any."""

    def inputs() -> list[bytes]:
        return [bytes([each[0]]) + each[1] if isinstance(each, tuple) else b"\0" + each for each in seeds()]

    def register(run: Callable[[int, bytes], object]) -> Callable:
        TARGETS[name or run.__name__] = Target(run, cache(inputs))
        return run

    return register


def attempt(name: str, data: bytes) -> bool:
    """Whether the input was accepted. Any exception that escapes is a finding."""
    try:
        TARGETS[name].run(data[0] if data else 0, data[1:])
    except DatasetError:
        return False
    return True


def stored(pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(DATA.glob(pattern))]


def fresh_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=_scratch()))


def read(source: Any, **options: Any) -> list[Any]:
    """The first batches, read on this thread."""
    with make_batch_reader(source, 16, **{"reader_pool_type": "dummy", "shuffle": False} | options) as reader:
        return list(islice(reader, _MOST_BATCHES))


def plain(value: Any) -> Any:
    """Batches, rows and arrays in a form that can be compared."""
    if hasattr(value, "indptr"):
        value = value.indptr, value.indices, value.data
    elif isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else repr(value)


@cache
def _scratch() -> str:
    folder = tempfile.mkdtemp(prefix="unischema-io-fuzz-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
