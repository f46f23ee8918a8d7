"""What runs in a worker process."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

from unischema_io.readers.processes import mailbox

_WATCH_SECONDS = 0.2


def serve(parent: int, socket: int, shared: int) -> None:
    """Receive the functions, and then answer calls with `(result, exceptions)` until killed."""
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    with suppress(EOFError, ConnectionError), Connection(socket) as pipe, open(shared, "r+b") as memory:
        pickled = mailbox.take(memory, pipe.recv())
        functions = cache(lambda: pickle.loads(pickled))  # Loaded in a call, which can report a failure.
        pipe.send([])
        while True:
            sizes = pipe.recv()
            try:
                number, arguments = mailbox.take(memory, sizes)
                sizes = mailbox.put(memory, (functions()[number](*arguments), []))
            except Exception as error:
                chain = [link for link in (error, error.__cause__) if link is not None]
                trace = _Traceback("in a worker process\n" + "".join(traceback.format_exception(chain[-1])))
                sizes = mailbox.put(memory, (None, [*map(_portable, chain), trace]))
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            pipe.send(sizes)
    os.killpg(0, signal.SIGKILL)


class _Traceback(Exception):
    """Carries a traceback's text, which pickling would lose."""


class _Rebuilt:
    """Unpickles as the same type and message, without the constructor."""

    def __init__(self, error: BaseException) -> None:
        self._reduced = _bare, (type(error), str(error))

    def __reduce__(self) -> Any:
        return self._reduced


def _bare(kind: type[BaseException], message: str) -> BaseException:
    error = kind.__new__(kind)
    error.args = (message,)
    return error


def _portable(error: BaseException) -> Any:
    """Pickle calls an exception's constructor with its message, which many do not take."""
    for candidate in (error, _Rebuilt(error)):
        with suppress(Exception):
            if str(pickle.loads(mailbox.dumps(candidate))) == str(error):
                return candidate
    return RuntimeError(f"{type(error).__name__}: {error}")


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its workers, and a busy worker is not reading its socket."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os.killpg(0, signal.SIGKILL)  # The worker leads its own group.
