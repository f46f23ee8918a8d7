"""Fuzzing that is guided by the coverage of Python and native code together."""

import contextlib
import hashlib
import io
import os
import random
import shutil
import sys
import traceback

import atheris

from fuzz.sanitizers import ROOT, WORK

FINDINGS = WORK / "findings"


def main(seconds: str, *only: str) -> None:
    """The targets share the time equally. Each gets a process, since libFuzzer never returns."""
    with atheris.instrument_imports(include=["unischema_io"]), contextlib.redirect_stderr(io.StringIO()):
        from fuzz.targets import TARGETS
        from fuzz.targets.base import fresh_folder

    fresh_folder()  # This process is the one that lives to remove the scratch files.
    shutil.rmtree(FINDINGS, ignore_errors=True)
    names, failed = only or list(TARGETS), False
    for name in names:
        print(f"Searching {name}", flush=True)
        if not (child := os.fork()):
            search(name, max(1, round(float(seconds) / len(names))))
        failed |= bool(os.waitpid(child, 0)[1])
    found = sorted(FINDINGS.glob("*/*"))
    print(*found, f"{len(found)} findings", sep="\n")
    sys.exit(failed or bool(found))


def search(name: str, seconds: int) -> None:
    """A crash or a hang ends it. An exception is saved, once for each place, and it goes on."""
    from fuzz.mutants import findings_of, mutate
    from fuzz.targets import TARGETS, attempt

    corpus, findings, places = WORK / "corpus" / name, FINDINGS / name, set()
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    for seed in [*TARGETS[name].seeds(), *findings_of(name)]:
        (corpus / _name_of(seed)).write_bytes(seed)

    def try_one(data: bytes) -> None:
        try:
            attempt(name, data)
        except Exception as error:
            frames = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
            place = [each for each in frames if str(ROOT) in each[0] and "site-packages" not in each[0]][-1]
            if place not in places:
                places.add(place)
                (findings / _name_of(data)).write_bytes(data)
                print(f"Finding {findings / _name_of(data)}\n{traceback.format_exc(-4)}", file=sys.stderr)

    def mutated(data: bytes, most: int, seed: int) -> bytes:
        """libFuzzer knows nothing of JSON's values."""
        if seed % 4:
            return atheris.Mutate(data, most)
        mutate(changed := bytearray(data), random.Random(seed))
        return bytes(changed[:most])

    options = {
        "max_total_time": seconds,
        "timeout": 60,
        "detect_leaks": 0,
        "rss_limit_mb": 4096,
        "malloc_limit_mb": 2049,  # The largest that docs/limits.md allows.
        "artifact_prefix": f"{findings}/",
        "entropic_scale_per_exec_time": 1,
        "print_final_stats": 1,
        "print_funcs": 0,
        "verbosity": 0,
    }
    flags = [f"-{key}={value}" for key, value in options.items()]
    atheris.Setup([name, str(corpus), *flags], try_one, custom_mutator=mutated)
    atheris.Fuzz()


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
