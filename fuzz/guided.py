"""Coverage-guided fuzzing of Python and native code together. An input's first byte chooses the target."""

import hashlib
import sys
import traceback
from collections import Counter

import atheris

from fuzz.sanitizers import ROOT, WORK

_INSTRUMENTED = [f"unischema_io.{name}" for name in ("formats", "storage", "codecs", "indexes", "schema")]
_INSTRUMENTED += ["unischema_io.readers.planning", "unischema_io.datasets.builds"]


def main(seconds: str, *only: str) -> None:
    """A crash or a hang ends the process. An exception is saved, once a place, and the search goes on."""
    with atheris.instrument_imports(include=_INSTRUMENTED, enable_loader_override=False):
        from fuzz.mutants import findings_of
        from fuzz.targets import TARGETS, attempt

    names, places, runs = list(only or TARGETS), set(), Counter()
    corpus = WORK / "corpus" / _digest(" ".join(names).encode())
    corpus.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names):
        for seed in [*TARGETS[name].seeds(), *findings_of(name)]:
            (corpus / _digest(name.encode() + seed)).write_bytes(bytes([number]) + seed)
            attempt(name, b"")  # Imports and sample datasets must not count as an input's time.

    def try_one(data: bytes) -> None:
        name = names[data[0] % len(names) if data else 0]
        runs[name] += 1
        try:
            attempt(name, data[1:])
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = [each for each in frames if ".venv" not in each.filename and str(ROOT) in each.filename][
                -1
            ]
            if (place := (name, frame.filename, frame.lineno)) not in places:
                places.add(place)
                path = WORK / "findings" / name / _digest(data)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data[1:])
                print(f"Finding {path}\n{traceback.format_exc(-4)}", file=sys.stderr)
        if not runs.total() % 20_000:
            print(dict(runs), file=sys.stderr)

    print("Targets by first byte:", dict(enumerate(names)), file=sys.stderr)
    options = {
        "max_total_time": seconds,
        "max_len": 16384,
        "timeout": 60,
        "rss_limit_mb": 4096,
        "malloc_limit_mb": 2049,  # The largest that docs/limits.md allows.
        "entropic_scale_per_exec_time": 1,
        "artifact_prefix": f"{WORK / 'findings'}/",
        "print_final_stats": 1,
        "verbosity": 0,
    }
    atheris.Setup(
        [sys.argv[0], str(corpus), *(f"-{name}={value}" for name, value in options.items())], try_one
    )
    atheris.Fuzz()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
