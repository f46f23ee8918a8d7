"""A reader's worker processes. The pool's threads call into them, so the order of items cannot change."""

import os
import queue
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

from unischema_io.errors import WorkerError
from unischema_io.readers.pool import Pool
from unischema_io.readers.processes import mailbox

# Gives a function that does the same, perhaps in another process.
Offload = Callable[[Callable[..., Any]], Callable[..., Any]]

_POLL_SECONDS = 0.05
_BOOTSTRAP = (
    "import sys; numbers, sys.path[:] = map(int, sys.argv[1:4]), sys.argv[4:]; "
    "from unischema_io.readers.processes.worker import serve; serve(*numbers)"
)


class Processes:
    """They start with the first pass and stay for the next, and only if something was offloaded."""

    def __init__(self, is_wanted: bool) -> None:
        self._is_wanted = is_wanted
        self._functions: list[Callable[..., Any]] = []
        self._workers: list[_Worker] = []
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._lock, self._thread = threading.Lock(), threading.local()
        self._finalizer = weakref.finalize(self, _end, self._workers, os.getpid())

    def offload(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self._is_wanted:
            return function
        self._functions.append(function)
        return partial(self._call, len(self._functions) - 1)

    def start(self, count: int) -> None:
        """Begin a pass with this many workers. One whose death was reported is replaced."""
        with self._lock:
            dead = [worker for worker in self._workers if worker.process.returncode is not None]
            if not (self._functions and self._finalizer.alive and (dead or len(self._workers) < count)):
                return
            pickled = self._pickled()
            for worker in dead:
                worker.end()
                worker.launch(pickled)
            while len(self._workers) < count:
                self._workers.append(_Worker(pickled))
                self._idle.put(self._workers[-1])

    def attend(self, pool: Pool) -> None:
        """This thread's calls stop waiting when `pool` closes."""
        self._thread.pool = pool

    def end_with(self, owner: object) -> None:
        """A failed task's traceback refers to this object, which may therefore outlive a dropped reader."""
        weakref.finalize(owner, self._finalizer)

    def close(self) -> None:
        with self._lock:
            self._finalizer()

    def _pickled(self) -> bytes:
        try:
            return mailbox.dumps(self._functions)
        except Exception as error:
            raise TypeError(
                f"The transform or a codec cannot be sent to a worker process: {error}. Open files and "
                'locks inside the function, or use reader_pool_type="thread".'
            ) from error

    def _call(self, number: int, *arguments: Any) -> Any:
        self._check()
        worker = self._idle.get()
        try:
            result, errors = worker.call((number, arguments), self._check)
        finally:
            self._idle.put(worker)
        for error, cause in pairwise(errors):
            error.__cause__ = cause
        if errors:
            raise errors[0]
        return result

    def _check(self) -> None:
        self._thread.pool.check_running()
        if not self._finalizer.alive:
            raise RuntimeError("The reader was closed.")
        for worker in self._workers:
            if worker.process.poll() is not None:
                raise worker.death()


class _Worker:
    def __init__(self, pickled: bytes) -> None:
        self._in_use = threading.RLock()
        self.launch(pickled)

    def launch(self, pickled: bytes) -> None:
        from multiprocessing.connection import Pipe

        self._memory, self._owes_answer = mailbox.create(), False
        self._pipe, other_end = Pipe()
        with other_end:
            shared = other_end.fileno(), self._memory.fileno()
            command = [sys.executable, "-c", _BOOTSTRAP, *map(str, (os.getpid(), *shared, *sys.path))]
            # In a session of its own it does not get Ctrl-C, which is for the training loop to handle.
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=shared, start_new_session=True
            )
        self._send(pickled)

    def call(self, message: Any, check: Callable[[], None]) -> Any:
        with self._in_use:
            if self._owes_answer:  # To its start, or to a call of a pass that was left.
                self._wait(check)
            self._send(message)
            return mailbox.take(self._memory, self._wait(check))

    def _send(self, message: Any) -> None:
        sizes = mailbox.put(self._memory, message)
        self._owes_answer = True
        with suppress(ConnectionError):  # Waiting will say how it died.
            self._pipe.send(sizes)

    def _wait(self, check: Callable[[], None]) -> list[int]:
        try:
            while not self._pipe.poll(_POLL_SECONDS):
                check()
            sizes = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise self.death() from None
        self._owes_answer = False
        return sizes

    def death(self) -> WorkerError:
        status = self.process.wait()
        names = {-member.value: f" ({member.name})" for member in signal.Signals}
        advice = " If memory ran out, lower workers_count or batch_size." if status == -signal.SIGKILL else ""
        described = f"exit status {status}{names.get(status, '')}"
        return WorkerError(f"Worker process {self.process.pid} died with {described}.{advice}")

    def end(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)  # With whatever the user's function started.
        self.process.wait()
        with self._in_use:
            self._pipe.close()
            self._memory.close()


def _end(workers: list[_Worker], owner: int) -> None:
    while workers and os.getpid() == owner:  # A forked child must leave its parent's workers alone.
        workers.pop().end()
