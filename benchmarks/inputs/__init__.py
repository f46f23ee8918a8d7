"""Generated, seeded inputs, kept under build/bench/inputs until the code that made them changes."""

import hashlib
import importlib.util
import inspect
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.environments import WORK
from benchmarks.measures import tally
from benchmarks.model import Setup, Source


def kept(name: str, make: Callable[[Path], Source], code: Iterable[Path] = (), again: bool = False) -> Source:
    """The input that `make` writes into an empty folder, reused while its module and `code` are unchanged."""
    folder = WORK / "inputs" / name
    stamp = folder.with_name(f"{name}.pickle")
    files = [Path(inspect.getfile(make)), Path(inspect.getfile(tally)), *code]
    version = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    if not again and stamp.exists() and folder.exists():
        made_by, source = pickle.loads(stamp.read_bytes())
        if made_by == version:
            return replace(source, url=str(folder))
    print(f"Making {folder}", file=sys.stderr)
    stamp.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    source = replace(make(folder), url=str(folder))
    stamp.write_bytes(pickle.dumps((version, source)))
    return source


_WRITE_PATH = ("writing/chunks.py", "writing/files.py", "formats/*/writer.py", "storage/pieces.py")


def written_by_us(
    setup: Setup, name: str, expected: Source, data: Callable[[], Any], **options: Any
) -> Source:
    """`data()` as a dataset of ours with default settings, written again when the writer has changed."""

    def write(folder: Path) -> Source:
        from unischema_io import write_dataset

        write_dataset(data(), folder, mode="overwrite", progress=False, **options)
        return expected

    package = Path(importlib.util.find_spec("unischema_io").origin).parent
    code = [Path(inspect.getfile(data)), *sorted(path for each in _WRITE_PATH for path in package.glob(each))]
    name = f"{name}-{expected.rows}-ours"
    if name not in setup.shared:
        setup.shared[name] = kept(name, write, code, again=setup.rewrite)
    return setup.shared[name]


def scratch_folder(setup: Setup) -> str:
    """An empty folder that goes when the workload ends."""
    return setup.stack.enter_context(tempfile.TemporaryDirectory(dir=WORK))


def with_cache(source: Callable[[Setup], Source]) -> Callable[[Setup], Source]:
    """`source` with a disk cache for our reader, which the warm-up pass fills."""

    def cached(setup: Setup) -> Source:
        options = {
            "cache_type": "local-disk",
            "cache_location": scratch_folder(setup),
            "cache_size_limit": 2**36,
        }
        return replace(source(setup), options=options)

    return cached
