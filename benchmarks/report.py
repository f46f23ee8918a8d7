"""Results as Markdown and as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from benchmarks.model import Pass, Target, Workload
from benchmarks.runner import Result


@dataclass(frozen=True)
class Comparison:
    """A target, beside the best passes of ours, of its fastest peer and of the limit."""

    target: Target
    ours: Pass
    peer_name: str | None
    peer: Pass | None
    limit: Pass | None

    @property
    def ratio(self) -> float | None:
        return rate(self.ours) / rate(self.peer) if self.peer else None

    @property
    def met(self) -> bool | None:
        if self.target.seconds is not None:
            return self.ours.seconds <= self.target.seconds
        return self.ratio >= self.target.ratio if self.ratio and self.target.ratio else None


def rate(timed: Pass) -> float:
    return timed.rows / timed.seconds


def compare(workload: Workload, results: Sequence[Result]) -> list[Comparison]:
    best = {result.name: result.best for result in results if result.best}
    comparisons = []
    for target in workload.targets:
        peers = [name for name in target.peers if name in best]
        if target.ours in best and (peers or target.seconds is not None):
            peer = max(peers, key=lambda name: rate(best[name]), default=None)
            comparisons.append(
                Comparison(target, best[target.ours], peer, best.get(peer), best.get(target.limit))
            )
    return comparisons


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[cell.replace("|", r"\|") for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def figure(timed: Pass | None, workload: Workload) -> str:
    if timed is None:
        return ""
    return f"{timed.seconds:.3f} s" if workload.cold else f"{rate(timed):,.0f}/s"


def contenders_table(workload: Workload, results: Sequence[Result]) -> str:
    def row(result: Result) -> list[str]:
        if not (best := result.best):
            return [
                result.name,
                "",
                "",
                "",
                f"FAILED: {result.failed}" if result.failed else f"skipped: {result.skipped}",
            ]
        memory = f"peak memory {result.peak_bytes / 1e6:,.0f} MB" if result.peak_bytes else ""
        seconds = " ".join(f"{each.seconds:.3f}" for each in result.passes)
        notes = "; ".join(filter(None, [result.note, best.note, memory]))
        return [result.name, figure(best, workload), f"{best.rows:,}", seconds, notes]

    return table(["Contender", "Best", "Rows", "Seconds", "Notes"], map(row, results))


def targets_table(runs: Iterable[tuple[Workload, Sequence[Result]]]) -> str:
    def row(workload: Workload, each: Comparison) -> list[str]:
        target = each.target
        goal = f"{target.seconds:g} s" if target.seconds else f"{target.ratio:g}x" if target.ratio else ""
        return [
            *[workload.title, target.ours, figure(each.ours, workload)],
            *[each.peer_name or "", figure(each.peer, workload), figure(each.limit, workload)],
            *[
                f"{each.ratio:.2f}x" if each.ratio else "",
                goal,
                {True: "yes", False: "NO", None: ""}[each.met],
            ],
        ]

    header = ["Workload", "Ours", "Figure", "Peer", "Figure", "Limit", "Ratio", "Target", "Met"]
    return table(
        header, [row(workload, each) for workload, results in runs for each in compare(workload, results)]
    )


def as_json(workload: Workload, results: Sequence[Result]) -> dict[str, Any]:
    return {
        "title": workload.title,
        "contenders": [asdict(result) for result in results],
        "targets": [
            {**asdict(each), "ratio": each.ratio, "met": each.met} for each in compare(workload, results)
        ],
    }
