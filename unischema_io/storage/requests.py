"""Requests to a remote store: many at a time, repeated while it is busy, and failing without secrets."""

import errno
import os
import random
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

from unischema_io.cores import Threads
from unischema_io.storage.paths import without_secrets

T = TypeVar("T")
R = TypeVar("R")

IN_FLIGHT = 64
PATIENCE_SECONDS = 120.0

_THREAD_NAME = "unischema-io-request"
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
_BUSY_CODES = ("ConditionalRequestConflict", "OperationAborted", "RequestTimeout")
# By name, because they come from libraries that may not be installed.
_BROKEN_CONNECTION = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
}
# pyarrow's S3 client tells the kind of an error in its text alone.
_BUSY_TEXT = re.compile(
    r"AWS Error (?:SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|THROTTLING|REQUEST_TIMEOUT"
    r"|\w+ \(HTTP status (?:408|429|50[0234])\))"
)
_BROKEN_TEXT = "AWS Error NETWORK_CONNECTION"
SECRET_OPTION = re.compile(r"key|secret|token|pass|credential|auth|connection_string|sas", re.IGNORECASE)

# A thread may set an event that ends its retries, and those of the requests that it hands to other threads.
abandoned: ContextVar[threading.Event] = ContextVar("abandoned")


def concurrently(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    items = list(items)
    is_nested = threading.current_thread().name.startswith(_THREAD_NAME)
    if len(items) < 2 or is_nested:
        return [work(item) for item in items]
    # Threads of its own cost little beside a request, and none is left once a reader is closed.
    pool, waits = Threads(IN_FLIGHT, _THREAD_NAME), True
    try:
        futures = [pool.submit(copy_context().run, work, item) for item in items]
        return [future.result() for future in futures]
    except KeyboardInterrupt:
        waits = False
        raise
    finally:
        pool.shutdown(waits, cancel_futures=True)


class Background:
    """Requests that go on while the caller works. They start in order, and a failure stops the caller."""

    def __init__(self, at_once: int) -> None:
        self._cancelled = threading.Event()
        self._pool = Threads(at_once, _THREAD_NAME, partial(abandoned.set, self._cancelled))
        self._unchecked: deque[Future[Any]] = deque()

    def start(self, work: Callable[..., R], *args: Any) -> Future[R]:
        while self._unchecked and self._unchecked[0].done():
            self._unchecked.popleft().result()
        self._unchecked.append(self._pool.submit(work, *args))
        return self._unchecked[-1]

    def wait(self, but: int = 0) -> None:
        """For all but the last few. After the last of all, nothing more can start."""
        while len(self._unchecked) > but:
            self._unchecked.popleft().result()
        if not but:
            self._pool.shutdown()

    def cancel(self) -> None:
        """Drop what has not begun, and let the rest end without another try."""
        self._cancelled.set()
        self._pool.shutdown(cancel_futures=True)


class Requester:
    """Sends one store's requests."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._secrets = sorted(_secrets_in(options), key=len, reverse=True)
        self._reached = False

    def send(self, url: str, request: Callable[[], T]) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        attempt = 0
        while True:
            try:
                result = request()
            except Exception as error:
                attempt += 1
                # A store that has never answered is more likely misspelt than down.
                reconnect = is_disconnected(error) and (self._reached or attempt < 3)
                is_hopeless = not (is_busy(error) or reconnect) or time.monotonic() > deadline
                if is_hopeless or not _back_off(attempt):
                    failure = self._explain(error, url)
                    break
            else:
                self._reached = True
                return result
        raise failure  # Out here, so that the first error does not come along as its context.

    def _explain(self, error: Exception, url: str) -> Exception:
        """The store's own kind of `OSError`, with the URL."""
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError) and not error.__cause__:
            reason = os.strerror(errno.ENOENT)
        kinds = (kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        kind = next((kind for kind in kinds if issubclass(kind, OSError)), OSError)
        usual = {
            FileNotFoundError: errno.ENOENT,
            PermissionError: errno.EACCES,
            FileExistsError: errno.EEXIST,
        }
        failure = kind(getattr(error, "errno", None) or usual.get(kind, errno.EIO), self.scrub(reason), url)
        if all(self.scrub(str(cause)) == str(cause) for cause in _causes(error)):
            failure.__cause__ = error
        return failure

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return without_secrets(text)


def _back_off(attempt: int) -> bool:
    """Wait before another try, and say whether its answer is still wanted."""
    seconds = min(0.05 * 2 ** min(attempt, 10), 5) * random.SystemRandom().uniform(0.5, 1)
    if (event := abandoned.get(None)) is None:
        time.sleep(seconds)
        return True
    return not event.wait(seconds)


def http_status(error: BaseException) -> int | None:
    for cause in _causes(error):
        status = _response(cause).get("ResponseMetadata", {}).get("HTTPStatusCode") or getattr(
            cause, "status", None
        )
        if status:
            return status
    return None


def is_busy(error: BaseException) -> bool:
    codes = (_response(cause).get("Error", {}).get("Code") for cause in _causes(error))
    return (
        http_status(error) in _BUSY_STATUSES
        or any(code in _BUSY_CODES for code in codes)
        or _BUSY_TEXT.search(str(error)) is not None
    )


def is_disconnected(error: BaseException) -> bool:
    return _BROKEN_TEXT in str(error) or any(
        kind.__name__ in _BROKEN_CONNECTION for cause in _causes(error) for kind in type(cause).__mro__
    )


def _response(error: BaseException) -> dict[str, Any]:
    response = getattr(error, "response", None)
    return response if isinstance(response, dict) else {}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _secrets_in(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets_in(value)
        elif isinstance(value, str) and len(value) > 3 and SECRET_OPTION.search(name):
            yield value
