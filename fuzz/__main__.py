"""Fuzzes the parsers under ASan and UBSan, and runs the threaded paths under TSan."""

import argparse
import sys

from fuzz import sanitizers

PLANTED = {
    "address": {
        "read_past": "heap-buffer-overflow",
        "write_past": "use-after-poison",
        "overflow": "signed integer overflow",
    },
    "thread": {"race": "data race"},
}
QUICK_MUTANTS = 40


def prepare(sanitizer: str) -> None:
    print(f"Building with the {sanitizer} sanitizer", flush=True)
    sanitizers.build(sanitizer)
    for fault, report in PLANTED[sanitizer].items():
        done = sanitizers.start(sanitizer, "plant", fault, capture_output=True, text=True)
        if not done.returncode or report not in done.stderr:
            sys.exit(f"The planted fault {fault} was not reported as {report!r}:\n{done.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="0 for the quick, seeded round of CI")
    parser.add_argument(
        "only", nargs="*", metavar="TARGET", help='such as "jpeg", "csv", "threads" or "bits"'
    )
    options = parser.parse_args()
    targets, passed = [name for name in options.only if name not in ("threads", "bits")], []
    if targets or not options.only:
        prepare("address")
        passed.append(not sanitizers.start("address", "mutants", QUICK_MUTANTS, *targets).returncode)
        if options.seconds:
            passed.append(not sanitizers.start("address", "guided", options.seconds, *targets).returncode)
    if "threads" in options.only or not options.only:
        prepare("thread")
        seconds = options.seconds if options.only else options.seconds / 10
        passed.append(not sanitizers.start("thread", "threads", seconds).returncode)
    if "bits" in options.only:
        passed.append(not sanitizers.run_module("fuzz.bits", [], {}).returncode)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
