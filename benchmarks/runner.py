"""Runs a workload: each contender in a warmed-up process of its own, taking turns."""

import os
import pickle
import select
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from benchmarks.environments import CHECKOUT, KEEP_LOCAL, WORK, Unavailable
from benchmarks.model import CORES, Contender, Pass, Setup, Workload

# A peer this many times slower than another, in each target that names it, is timed once.
FAR_BEHIND = 3


@dataclass
class Result:
    """How one contender did."""

    name: str
    role: str
    note: str
    passes: list[Pass] = field(default_factory=list)
    peak_bytes: int = 0
    versions: dict[str, str] = field(default_factory=dict)
    skipped: str = ""
    failed: str = ""

    @property
    def best(self) -> Pass | None:
        return None if self.failed else min(self.passes, key=lambda each: each.seconds, default=None)


class ContenderFailed(Exception):
    """A contender's process ended before it answered."""


class Entrant:
    """A contender's process, as the harness sees it."""

    def __init__(self, workload_name: str, workload: Workload, contender: Contender) -> None:
        self.workload_name, self.workload, self.contender = workload_name, workload, contender
        self.result = Result(contender.name, contender.role, contender.note)
        self.log = WORK / "logs" / f"{workload_name}.{contender.name}.log"
        self.process: subprocess.Popen[bytes] | None = None

    def attempt(self, step: Callable[..., None], *arguments: Any) -> None:
        """Takes a step unless an earlier one went wrong, and records what goes wrong in this one."""
        if self.result.skipped or self.result.failed:
            return
        try:
            step(*arguments)
        except Unavailable as reason:
            self.result.skipped = str(reason)
        except ContenderFailed as fault:
            self.result.failed = str(fault)
        except Exception as fault:
            traceback.print_exc()
            self.result.failed = f"in {step.__name__}: {fault!r}"

    def find_python(self, install: bool, found: dict[str, str]) -> None:
        environment = self.contender.environment
        if environment.name not in found:
            found[environment.name] = environment.python(install)
        self.python = found[environment.name]

    def make_input(self, setup: Setup) -> None:
        self.source = self.contender.source(setup)

    def warm_up(self) -> None:
        sys.stderr.write(f"{self.workload_name}: warming up {self.contender.name}\n")
        self._ask(thorough=self.contender.role != "limit")
        self.result.peak_bytes = 0

    def time_pass(self) -> None:
        if self.workload.cold:
            self.stop()
            self.start()
        self.result.passes.append(self._ask(thorough=False))

    def start(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        command = [self.python, "-m", "benchmarks.worker", self.workload_name, self.contender.name]
        # An installed package has its bytecode, so the checkout may keep its own.
        environment = {**os.environ, **KEEP_LOCAL, "PYTHONDONTWRITEBYTECODE": ""}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                cwd=CHECKOUT,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self.result.versions = self._reply()

    def stop(self) -> None:
        process, self.process = self.process, None
        try:
            if process:
                process.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    def _ask(self, thorough: bool) -> Pass:
        pickle.dump((self.source, thorough), self.process.stdin)
        self.process.stdin.flush()
        while self.workload.watch_memory and not select.select([self.process.stdout], [], [], 0.1)[0]:
            self.result.peak_bytes = max(self.result.peak_bytes, resident_bytes(self.process.pid))
        return self._reply()

    def _reply(self) -> Any:
        try:
            reply = pickle.load(self.process.stdout)
        except EOFError:
            last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise ContenderFailed(f"{last_line} (see {self.log.relative_to(CHECKOUT)})") from None
        if isinstance(reply, Unavailable):
            raise reply
        return reply


def resident_bytes(pid: int) -> int:
    """The resident memory of a process and all its descendants."""
    import psutil

    root, total = psutil.Process(pid), 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def far_behind(workload: Workload, results: Sequence[Result]) -> set[str]:
    """The peers that more passes would not make the fastest of any target."""
    rates = {each.name: each.best.rate for each in results if each.best and each.role == "peer"}
    named, close = set(), set()
    for target in workload.targets:
        peers = {name: rates[name] for name in target.peers if name in rates}
        named |= set(peers)
        close |= {name for name, rate in peers.items() if rate * FAR_BEHIND > max(peers.values())}
    return named - close


def run_workload(
    name: str, workload: Workload, contenders: Sequence[Contender], setup: Setup, passes: int, install: bool
) -> list[Result]:
    """What is not timed runs on every core. A timed pass has the machine to itself."""
    entrants = [Entrant(name, workload, contender) for contender in contenders]
    results, pythons = [entrant.result for entrant in entrants], {}
    for entrant in entrants:
        entrant.attempt(entrant.find_python, install, pythons)
    with setup.stack, ThreadPoolExecutor(CORES) as pool:
        try:
            list(pool.map(lambda entrant: entrant.attempt(entrant.start), entrants))
            for entrant in entrants:
                entrant.attempt(entrant.make_input, setup)
            list(pool.map(lambda entrant: entrant.attempt(entrant.warm_up), entrants))
            for _ in range(passes):
                behind = far_behind(workload, results)
                list(pool.map(Entrant.stop, [each for each in entrants if each.contender.name in behind]))
                for entrant in entrants:
                    if entrant.process:
                        entrant.attempt(entrant.time_pass)
        finally:
            list(pool.map(Entrant.stop, entrants))
    return results
