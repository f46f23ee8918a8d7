"""Runs a workload: each contender in a warmed-up process of its own, taking turns."""

import os
import pickle
import select
import subprocess
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from benchmarks.environments import CHECKOUT, WORK, Unavailable
from benchmarks.model import Contender, Pass, Setup, Workload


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

    def warm_up(self, setup: Setup, install: bool) -> None:
        with self._recording_faults():
            self.python = self.contender.environment.python(install)
            self._start()
            setup.stack.callback(self._stop)
            self.source = self.contender.source(setup)
            self._ask(thorough=self.contender.role != "limit")
            self.result.peak_bytes = 0

    def time_pass(self) -> None:
        if self.result.skipped or self.result.failed:
            return
        with self._recording_faults():
            if self.workload.cold:
                self._stop()
                self._start()
            self.result.passes.append(self._ask(thorough=False))

    @contextmanager
    def _recording_faults(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as reason:
            self.result.skipped = str(reason)
        except ContenderFailed as fault:
            self.result.failed = str(fault)
        except Exception as fault:
            traceback.print_exc()
            self.result.failed = f"while its input was made: {fault!r}"

    def _start(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        command = [self.python, "-m", "benchmarks.worker", self.workload_name, self.contender.name]
        # An installed package has its bytecode, so the checkout may keep its own.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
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

    def _stop(self) -> None:
        try:
            self.process.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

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


def run_workload(
    name: str, workload: Workload, contenders: Sequence[Contender], setup: Setup, passes: int, install: bool
) -> list[Result]:
    entrants = [Entrant(name, workload, contender) for contender in contenders]
    with setup.stack:
        for entrant in entrants:
            print(f"{name}: warming up {entrant.contender.name}", file=sys.stderr)
            entrant.warm_up(setup, install)
        for _ in range(passes):
            for entrant in entrants:
                entrant.time_pass()
    return [entrant.result for entrant in entrants]
