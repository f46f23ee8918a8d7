"""Writes the saved results of whole runs into docs/benchmarks.md, as a table and a chart."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import chart, report
from benchmarks.environments import CHECKOUT, WORK
from benchmarks.model import Workload, load_workload, method_of, workload_names
from benchmarks.runner import Result

RESULTS = WORK / "results"
BEGIN, END = "<!-- From here, `python -m benchmarks.publish` writes. -->", "<!-- Up to here. -->"
CHART = "images/benchmarks.png"

# Workloads come in the order of these beginnings of their names, and any others last.
ORDER = ["jpeg", "png", "table", "embeddings", "rows", "selective", "recordio", "tfrecord", "csv", "write"]
ORDER += ["build", "lazy", "start", "object-store", "pytorch", "tensorflow", "mxnet"]


def place(name: str) -> int:
    return next((number for number, start in enumerate(ORDER) if name.startswith(start)), len(ORDER))


def saved_results(file: Path, workload: Workload) -> list[Result]:
    """Those of the contenders that the workload still has."""
    results = report.from_json(json.loads(file.read_text())) if file.exists() else []
    return [result for result in results if any(each.name == result.name for each in workload.contenders)]


def peers_row(name: str, workload: Workload, results: Sequence[Result]) -> list[str]:
    best = {result.name: result.best for result in results if result.best}
    shown = {each.peer_name for each in report.compare(workload, results)}
    peers = [each for each in workload.contenders if each.role == "peer"]
    # Peers that share a title do different jobs, which a list of figures could not tell apart.
    titles = [each.title or each.name for each in peers]
    peers = [each for each in peers if each.name not in shown and titles.count(each.title or each.name) == 1]
    peers.sort(key=lambda each: -best[each.name].rate if each.name in best else 0)
    figures = (
        f"{each.title or each.name} {report.figure(best.get(each.name), workload) or 'not timed'}"
        for each in peers
    )
    limits = dict.fromkeys(each.note for each in workload.contenders if each.role == "limit" and each.note)
    return [workload.title, method_of(name), "; ".join(limits), "; ".join(figures)]


def versions(results: Sequence[Result]) -> str:
    found: dict[str, set[str]] = {}
    for result in results:
        for module, version in result.versions.items():
            if not module.startswith("unischema_io"):
                found.setdefault(module.removeprefix("benchmarks."), set()).add(version)
    return ", ".join(f"{name} {' and '.join(sorted(found[name]))}" for name in sorted(found, key=str.lower))


def publish(folder: Path = RESULTS, page: Path = CHECKOUT / "docs" / "benchmarks.md") -> None:
    before, _, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        sys.exit(f"{page} needs the lines {BEGIN} and {END}")
    workloads = {name: load_workload(name) for name in sorted(workload_names(), key=place)}
    runs = {name: (each, saved_results(folder / f"{name}.json", each)) for name, each in workloads.items()}
    if not (every := [result for _, results in runs.values() for result in results]):
        sys.exit(f"{folder} has no results. Run `make bench` first.")
    peers = [peers_row(name, *run) for name, run in runs.items()]
    parts = [
        BEGIN,
        f"![Our speed as a multiple of the best peer's, with the target and the limit]({CHART})",
        report.targets_table(runs.values(), published=True),
        "### Inputs, limits and slower peers",
        report.table(["Workload", "Input and job", "The limit", "The other peers"], peers, aligned=False),
        f"Versions: {versions(every)}.",
        END,
    ]
    chart.draw(runs.values(), page.parent / CHART)
    page.write_text(before + "\n\n".join(parts) + after)
    print(f"Wrote {page} and its chart", file=sys.stderr)


if __name__ == "__main__":
    publish()
