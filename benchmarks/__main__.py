"""Times unischema-io beside its peers, and prints the figures, ratios and targets as Markdown.

A run of everything, with the default options, also rewrites the results in docs/benchmarks.md.
"""

import argparse
import json
import platform
import sys
from pathlib import Path

from benchmarks import publish, report
from benchmarks.model import CORES, Setup, load_workload, workload_names
from benchmarks.runner import run_workload


def main(arguments: list[str] | None = None) -> int:
    names = workload_names()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", default=names, help=f"default: all of {', '.join(names)}")
    add("--only", type=lambda text: set(text.split(",")), metavar="A,B", help="contenders, by name or role")
    add("--scale", type=float, default=1.0, help="multiplies the number of rows")
    add("--passes", type=int, help="timed passes after the warm-up, of which the best counts; usually 3")
    add("--rewrite", action="store_true", help="write our datasets again, though the library is unchanged")
    add("--no-install", action="store_true", help="skip the peers whose environment is missing")
    add("--results", type=Path, metavar="FOLDER", help="gets a JSON file a workload, which is not published")
    options = parser.parse_args(arguments)

    if unknown := set(options.workloads) - set(names):
        parser.error(f"no workload {', '.join(sorted(unknown))}; there are {', '.join(names)}")
    if (options.passes is not None and options.passes < 1) or options.scale <= 0:
        parser.error("--passes and --scale must be positive")
    workloads = {name: load_workload(name) for name in options.workloads}
    known = {word for each in workloads.values() for one in each.contenders for word in (one.name, one.role)}
    only = options.only or known
    if unknown := only - known:
        parser.error(f"no contender {', '.join(sorted(unknown))}; there are {', '.join(sorted(known))}")

    machine = {"cores": CORES, "platform": platform.platform(), "python": platform.python_version()}
    is_partial = options.only or options.scale != 1 or options.passes or options.no_install
    folder = options.results or publish.RESULTS / ("partial" if is_partial else "")
    if is_partial and folder.resolve() == publish.RESULTS:
        parser.error("--results is the folder of the published results, which a partial run must not replace")
    folder.mkdir(parents=True, exist_ok=True)
    runs = []
    for name, workload in workloads.items():
        if contenders := [each for each in workload.contenders if only & {each.name, each.role}]:
            setup, passes = Setup(options.scale, options.rewrite), options.passes or workload.passes
            results = run_workload(name, workload, contenders, setup, passes, not options.no_install)
            print(f"\n### {workload.title}\n\n{report.contenders_table(workload, results)}\n", flush=True)
            saved = {**machine, "scale": options.scale, **report.as_json(workload, results)}
            (folder / f"{name}.json").write_text(json.dumps(saved, indent=1))
            runs.append((workload, results))
    print(f"### Targets, on {CORES} cores\n\n{report.targets_table(runs)}")
    if any(result.failed for _, results in runs for result in results):
        return 1
    if folder == publish.RESULTS and set(workloads) == set(names):
        publish.publish()
    return 0


if __name__ == "__main__":
    sys.exit(main())
