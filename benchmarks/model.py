"""What a workload is made of."""

import importlib
import os
import pkgutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from benchmarks.environments import CURRENT, Environment

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass
class Setup:
    """The choices of one run, and a stack for the servers that a workload starts."""

    scale: float = 1.0
    rewrite: bool = False
    stack: ExitStack = field(default_factory=ExitStack)
    shared: dict[str, Any] = field(default_factory=dict)

    def rows(self, usual: int, multiple: int) -> int:
        """A workload's row count at this run's scale."""
        return max(1, round(usual * self.scale / multiple)) * multiple


@dataclass(frozen=True)
class Source:
    """An input, and what one pass over it must deliver."""

    url: str
    rows: int = 0
    key: str = "id"  # The column that timed passes add up.
    key_sum: int = 0
    digest: int = 0  # Of all columns but the random ones.
    random_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # For our reader.
    server_pids: Sequence[int] = ()

    def files(self, suffix: str) -> list[str]:
        return sorted(map(str, Path(self.url).rglob(f"*{suffix}")))


@dataclass(frozen=True)
class Pass:
    """One timed pass whose output was right."""

    rows: int
    seconds: float
    note: str = ""

    @property
    def rate(self) -> float:
        return self.rows / self.seconds


@dataclass(frozen=True)
class Contender:
    """One way to do a workload's job."""

    name: str
    run: Callable[[Source], Any]
    source: Callable[[Setup], Source]  # Called once, by the harness, in its own environment.
    role: Literal["ours", "peer", "limit"] = "peer"
    needs: Sequence[str] = ()  # Modules to import before the clock starts; without one it is skipped.
    environment: Environment = CURRENT
    note: str = ""
    title: str = ""  # What the published table calls a peer, where its name would not be understood.


@dataclass(frozen=True)
class Target:
    """`ours` should be `ratio` times as fast as the fastest of `peers`, or take `seconds` at most."""

    ours: str
    peers: Sequence[str] = ()
    ratio: float | None = None
    seconds: float | None = None
    limit: str = "limit"  # Left blank in the report where the workload has no such contender.
    label: str = ""  # Follows the workload's title in the row's name.
    charted: bool = True


Measure = Callable[[Callable[[Source], Any], Source, bool], Pass]


@dataclass(frozen=True)
class Workload:
    """A job, its contenders and its targets. Each module of `workloads` defines one, as `WORKLOAD`."""

    title: str
    measure: Measure  # (run, source, thorough): times a pass, and raises if its output is wrong.
    contenders: Sequence[Contender]
    targets: Sequence[Target]
    cold: bool = False  # Every pass gets a new interpreter.
    watch_memory: bool = False
    passes: int = 3


def workload_names() -> list[str]:
    folder = str(Path(__file__).with_name("workloads"))
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules([folder])]


def load_workload(name: str) -> Workload:
    return _module(name).WORKLOAD


def method_of(name: str) -> str:
    """The first paragraph of the workload's docstring."""
    return " ".join(_module(name).__doc__.partition("\n\n")[0].split())


def _module(name: str) -> Any:
    return importlib.import_module(f"benchmarks.workloads.{name.replace('-', '_')}")
