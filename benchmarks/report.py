"""Results as Markdown and as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from benchmarks.model import Contender, Pass, Target, Workload
from benchmarks.runner import Result


@dataclass(frozen=True)
class Comparison:
    """A target, beside the best passes of ours, of its fastest peer and of the limit."""

    target: Target
    ours: Pass | None
    peer_name: str | None
    peer: Pass | None
    limit: Pass | None

    @property
    def ratio(self) -> float | None:
        return self.ours.rate / self.peer.rate if self.ours and self.peer else None

    @property
    def met(self) -> bool | None:
        if self.ours and self.target.seconds is not None:
            return self.ours.seconds <= self.target.seconds
        return self.ratio >= self.target.ratio if self.ratio and self.target.ratio else None

    @property
    def is_timed(self) -> bool:
        return self.ratio is not None or self.met is not None


def compare(workload: Workload, results: Sequence[Result]) -> list[Comparison]:
    """One for each target, timed or not."""
    best = {result.name: result.best for result in results if result.best}
    comparisons = []
    for target in workload.targets:
        peers = [name for name in target.peers if name in best]
        peer = max(peers, key=lambda name: best[name].rate, default=None)
        comparisons.append(
            Comparison(target, best.get(target.ours), peer, best.get(peer), best.get(target.limit))
        )
    return comparisons


def contender_named(workload: Workload, name: str) -> Contender:
    return next(each for each in workload.contenders if each.name == name)


def title_of(workload: Workload, name: str) -> str:
    return contender_named(workload, name).title or name


def row_name(workload: Workload, target: Target) -> str:
    """Without a label, our contender's name tells a workload's rows apart."""
    is_alone = all(other.ours == target.ours for other in workload.targets)
    label = target.label or ("" if is_alone or target.ours == "ours" else target.ours)
    return f"{workload.title}: {label}" if label else workload.title


def multiple(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}\N{MULTIPLICATION SIGN}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], aligned: bool = True) -> str:
    lines = [[cell.replace("|", r"\|") for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) if aligned else 3 for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def figure(timed: Pass | None, workload: Workload) -> str:
    if timed is None:
        return ""
    return f"{timed.seconds:.3f} s" if workload.cold else f"{timed.rate:,.0f}/s"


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


def targets_table(runs: Iterable[tuple[Workload, Sequence[Result]]], published: bool = False) -> str:
    """The published table also has the rows that were not timed, and how each side does the job."""

    def row(workload: Workload, each: Comparison) -> list[str]:
        target, peer = each.target, each.peer_name and title_of(workload, each.peer_name)
        goal = f"{target.ratio:g}\N{MULTIPLICATION SIGN}" if target.ratio else ""
        verdict = {True: "yes", False: "**no**", None: ""}[each.met] if each.is_timed else "not timed"
        sides = [("Ours", target.ours), *([("Peer", each.peer_name)] if peer else [])]
        notes = [(side, contender_named(workload, name).note) for side, name in sides]
        return [
            *[row_name(workload, target), figure(each.ours, workload), peer or ""],
            *[figure(each.peer, workload), figure(each.limit, workload)],
            multiple(each.ratio) if each.ratio else "",
            *[f"{target.seconds:g} s" if target.seconds else goal, verdict],
            *[" ".join(f"{side}: {note}." for side, note in notes if note)] * published,
        ]

    header = ["Job", "Ours", "Best peer", "Its figure", "Limit", "Ratio", "Target", "Met"]
    rows = [
        row(workload, each)
        for workload, results in runs
        for each in compare(workload, results)
        if each.is_timed or published
    ]
    return table(header + ["Method"] * published, rows, aligned=not published)


def as_json(workload: Workload, results: Sequence[Result]) -> dict[str, Any]:
    timed = [each for each in compare(workload, results) if each.is_timed]
    return {
        "title": workload.title,
        "contenders": [asdict(result) for result in results],
        "targets": [{**asdict(each), "ratio": each.ratio, "met": each.met} for each in timed],
    }


def from_json(saved: dict[str, Any]) -> list[Result]:
    return [
        Result(**{**each, "passes": [Pass(**timed) for timed in each["passes"]]})
        for each in saved["contenders"]
    ]
