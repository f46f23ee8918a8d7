"""Builds the native module with sanitizers, apart from the normal build, and starts Python under them."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORK = ROOT / "build" / "fuzz"

# libFuzzer needs Clang, whose runtime for threads cannot be preloaded.
_COMPILERS = {"address": "clang++", "thread": "g++"}
_COMMON = "-O1 -g1 -fno-omit-frame-pointer"
_FLAGS = {
    # The runtime that comes with atheris has no checks of dynamic types.
    "address": f"{_COMMON} -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr,function "
    "-fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS",
    "thread": f"{_COMMON} -fsanitize=thread",
}


def build(sanitizer: str) -> None:
    """Compile what has changed. `planted.so` beside the module has the faults of `planted.cpp`."""
    folder, flags = WORK / sanitizer, _FLAGS[sanitizer]
    settings = {
        "CMAKE_CXX_COMPILER": _COMPILERS[sanitizer],
        "CMAKE_CXX_FLAGS": flags,
        "CMAKE_BUILD_TYPE": "Sanitized",  # Unknown to CMake and nanobind, so they add no flags.
        "Python_EXECUTABLE": sys.executable,
        "nanobind_DIR": _output(sys.executable, "-m", "nanobind", "--cmake_dir"),
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    _output("cmake", "-S", ROOT / "native", "-B", folder, "-GNinja", *defines)
    _output("cmake", "--build", folder, "--parallel", str(len(os.sched_getaffinity(0))))
    planted = Path(__file__).with_name("planted.cpp")
    _output(_COMPILERS[sanitizer], *flags.split(), "-shared", "-fPIC", planted, "-o", folder / "planted.so")


def start(sanitizer: str, *arguments: object, **options: object) -> subprocess.CompletedProcess:
    """Run `fuzz.sanitized` with these arguments."""
    if sanitizer == "address":
        runtime = Path(importlib.util.find_spec("atheris").origin).parents[1] / "asan_with_fuzzer.so"
    else:
        runtime = _output("g++", "-print-file-name=libtsan.so")
    environment = {
        # Python is no C++ program, and the runtime needs to find what throws exceptions.
        "LD_PRELOAD": f"{runtime} {_output('g++', '-print-file-name=libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:handle_abort=1:malloc_context_size=6:quarantine_size_mb=32",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        # The locks and atomics of other libraries are invisible, so their accesses would look like races.
        "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1",
        "ARROW_DEFAULT_MEMORY_POOL": "system",  # Arrow's own allocator leaves no guard bytes.
        "OPENBLAS_NUM_THREADS": "1",
    }
    return run_module("fuzz.sanitized", [sanitizer, *map(str, arguments)], environment, **options)


def run_module(
    name: str, arguments: list[str], environment: dict, **options: object
) -> subprocess.CompletedProcess:
    environment = os.environ | environment | {"PYTHONHASHSEED": "0", "PYTHONPATH": str(ROOT / "tests")}
    return subprocess.run([sys.executable, "-m", name, *arguments], cwd=ROOT, env=environment, **options)


def _output(*command: object) -> str:
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.stdout)
    return done.stdout.strip()
