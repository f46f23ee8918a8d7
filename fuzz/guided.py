"""Fuzzing that is guided by the coverage of Python and native code together."""

import contextlib
import hashlib
import io
import os
import random
import re
import shutil
import sys
import traceback

import atheris

from fuzz.sanitizers import ROOT, WORK

FINDINGS = WORK / "findings"
LOGS = WORK / "logs"

_DONE = re.compile(r"^#(\d+)\sDONE +cov: (\d+).*?^Done \d+ runs in (\d+) ", re.MULTILINE | re.DOTALL)


def main(seconds: str, *only: str) -> None:
    """The targets share the time equally. Each gets a process, since libFuzzer never returns."""
    with atheris.instrument_imports(include=["unischema_io"]):  # To the end, since many imports are lazy.
        with contextlib.redirect_stderr(io.StringIO()):
            from fuzz.targets import TARGETS
            from fuzz.targets.base import fresh_folder
            from unischema_io.extras import require

        if "_trace_branch" not in require.__code__.co_names:  # The native code's coverage would hide it.
            sys.exit("atheris has not instrumented the package, so the search would be blind.")
        fresh_folder()  # This process is the one that lives to remove the scratch files.
        shutil.rmtree(FINDINGS, ignore_errors=True)
        names = only or list(TARGETS)
        passed = [passes(name, max(1, round(float(seconds) / len(names)))) for name in names]
    found = sorted(FINDINGS.glob("*/*"))
    print(*found, f"{len(found)} findings, and the logs are in {LOGS}", sep="\n")
    sys.exit(not all(passed) or bool(found))


def passes(name: str, seconds: int) -> bool:
    """Whether the search of a target ran to its end, and not blindly."""
    LOGS.mkdir(exist_ok=True)
    print(f"Searching {name}: ", end="", flush=True)
    with open(LOGS / name, "w+", errors="replace") as log:
        if not (child := os.fork()):
            os.dup2(log.fileno(), sys.stderr.fileno())
            search(name, seconds)
        crashed = os.waitpid(child, 0)[1]
        log.seek(0)
        lines = log.readlines()
    if crashed:
        print("FAILED\n", *lines[-80:], sep="", flush=True)
    elif not (done := _DONE.search("".join(lines))):
        print("FAILED, since libFuzzer saw no coverage", flush=True)
    else:
        print(f"{done[1]} inputs in {done[3]} s reached {done[2]} edges", flush=True)
        return True
    return False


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
                print(f"Finding {findings / _name_of(data)}\n{traceback.format_exc(-4)}", flush=True)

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
        "print_funcs": 0,
    }
    flags = [f"-{key}={value}" for key, value in options.items()]
    atheris.Setup([name, str(corpus), *flags], try_one, custom_mutator=mutated)
    atheris.Fuzz()


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
