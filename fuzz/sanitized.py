"""The process that runs under a sanitizer: `python -m fuzz.sanitized SANITIZER JOB ARGUMENTS...`."""

import ctypes
import importlib.util
import logging
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder
from typing import Any

import numpy as np
import pyarrow as pa

from fuzz.sanitizers import WORK


def load_native(sanitizer: str) -> None:
    """Before the package is imported, which then finds this module in the place of its own."""
    (path,) = (WORK / sanitizer).glob("_native*.so")
    spec = importlib.util.spec_from_file_location("unischema_io._native", path)
    native = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(native)
    if sanitizer == "address":
        functions = {name: each for name, each in vars(native).items() if type(each).__name__ == "nb_func"}
        vars(native).update({name: with_tight_input(each) for name, each in functions.items()})
        pa.allocate_buffer = with_guarded_padding(pa.allocate_buffer)


def with_tight_input(function: Callable) -> Callable:
    """Copies the bytes to parse: mostly they are a slice of something larger, where no overrun shows."""

    def call(*arguments: Any, **named: Any) -> Any:
        data = arguments[0] if arguments else None
        if not isinstance(data, np.ndarray):
            return function(*arguments, **named)
        copy = data.copy()
        result = function(copy, *arguments[1:], **named)
        if data.flags.writeable and copy.tobytes() != data.tobytes():
            data[...] = copy
        return result

    return call


def with_guarded_padding(allocate: Callable) -> Callable:
    """Arrow rounds every buffer up to 64 bytes."""
    poison = ctypes.CDLL(None)["__asan_poison_memory_region"]

    def call(size: int, *arguments: Any, **named: Any) -> pa.Buffer:
        buffer = allocate(size, *arguments, **named)
        poison(ctypes.c_void_p(buffer.address + size), ctypes.c_size_t(-size % 64))
        return buffer

    return call


def plant(sanitizer: str, fault: str) -> None:
    planted = ctypes.CDLL(str(WORK / sanitizer / "planted.so"))
    if fault == "read_past":
        read_past = with_tight_input(
            lambda data: planted.read_past(ctypes.c_void_p(data.ctypes.data), len(data))
        )
        read_past(np.zeros(100, np.uint8)[:21])
    elif fault == "write_past":
        buffer = pa.allocate_buffer(21)
        planted.write_past(ctypes.c_void_p(buffer.address), len(buffer))
    elif fault == "overflow":
        planted.overflow(1)
    else:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: planted.race(), range(8)))


def main(sanitizer: str, job: str, *arguments: str) -> None:
    # Not through an editable install, which may be of another checkout, and whose loaders atheris misses.
    sys.meta_path[:] = [BuiltinImporter, FrozenImporter, PathFinder]
    load_native(sanitizer)
    logging.disable()  # Skipped rows.
    if job == "plant":
        plant(sanitizer, *arguments)
    else:
        importlib.import_module(f"fuzz.{job}").main(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
