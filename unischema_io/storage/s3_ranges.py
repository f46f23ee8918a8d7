"""The quick way to a range of an S3 object: from the socket straight into the caller's memory.

s3fs spends a millisecond on each request and copies each byte three times, all on one thread. Here it only
signs a request for each object, with whatever keys, region and options it was given. The signature does not
cover `Range`, so one serves many reads.
"""

import os
import select
import ssl
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

import cachetools
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies
from fsspec.asyn import sync

from unischema_io.storage.requests import IN_FLIGHT

_SIGNATURES, _SIGNATURE_SECONDS = 1024, 30  # S3 accepts one for 15 minutes.

_is_signing = ContextVar("is_signing", default=False)


class RangeClient:
    """It uses `http.client`, since urllib3 copies each body and takes twice the time for a request."""

    def __init__(self, fs: Any) -> None:
        config, endpoint = fs.s3.meta.config, fs.s3.meta.endpoint_url
        proxies = get_environ_proxies(endpoint) if config.proxies is None else config.proxies
        self._is_direct = not (proxies.get(urlsplit(endpoint).scheme) or config.client_cert)
        self._in_flight = threading.Semaphore(IN_FLIGHT)
        self._timeout = config.read_timeout
        self._tls = _tls_context(_verify_option(fs)) if endpoint.startswith("https:") else None
        self._idle: defaultdict[str, deque[HTTPConnection]] = defaultdict(deque)  # By host.
        weakref.finalize(self, _close_all, self._idle)
        signatures: cachetools.TTLCache[str, Any] = cachetools.TTLCache(_SIGNATURES, _SIGNATURE_SECONDS)
        self._signed = cachetools.cached(signatures, condition=threading.Condition())(
            lambda path: sync(fs.loop, _sign, fs, path)
        )

    def fetch(self, path: str, headers: Mapping[str, str], expected: str, target: memoryview) -> bool:
        """Try once, and say whether the `expected` Content-Range has filled the target.

        If not, ask s3fs, which knows of redirects, proxies and what an error means.
        """
        if not self._is_direct:
            return False
        with self._in_flight:
            return self._receive(self._signed(path), headers, expected, target)

    def _receive(self, request: Any, headers: Mapping[str, str], expected: str, target: memoryview) -> bool:
        url = urlsplit(request.url)
        connection, is_filled = self._connection(url.netloc), False
        try:
            with suppress(OSError, HTTPException):
                connection.request(
                    "GET", url._replace(scheme="", netloc="").geturl(), None, {**request.headers, **headers}
                )
                with connection.getresponse() as answer:
                    is_right = answer.status == 206 and answer.getheader("Content-Range") == expected
                    is_filled = is_right and answer.readinto(target) == len(target) and not answer.read(1)
        finally:
            if is_filled:
                self._idle[url.netloc].append(connection)
            else:
                connection.close()
        return is_filled

    def _connection(self, host: str) -> HTTPConnection:
        with suppress(IndexError):
            connection = self._idle[host].pop()
            if connection.sock:
                hung_up = select.poll()
                hung_up.register(connection.sock, select.POLLIN)
                if hung_up.poll(0):  # S3 closes idle connections. The next request opens it again.
                    connection.close()
            return connection
        if self._tls:
            return HTTPSConnection(host, timeout=self._timeout, context=self._tls)
        return HTTPConnection(host, timeout=self._timeout)


@lru_cache(8)
def client_for(fs: Any, process: int) -> RangeClient:
    """Readers share it, so that a new one finds connections open and a closed one leaves none of its own."""
    return RangeClient(fs)


def _close_all(idle: Mapping[str, deque[HTTPConnection]]) -> None:
    for connections in list(idle.values()):
        while connections:
            connections.pop().close()


class _Signed(Exception):
    """Carries a request out of botocore just before it would be sent."""


def _intercept(request: Any, **_: Any) -> None:
    if _is_signing.get():
        raise _Signed(request)


async def _sign(fs: Any, path: str) -> Any:
    bucket, key, _ = fs.split_path(path)
    events = (await fs.get_s3(bucket)).meta.events
    events.register_first("before-send.s3.GetObject", _intercept, unique_id=__name__)
    _is_signing.set(True)  # For this task alone.
    try:
        await fs._call_s3("get_object", fs.req_kw, Bucket=bucket, Key=key)
    except _Signed as signed:
        return signed.args[0]


def _verify_option(fs: Any) -> str | bool:
    """Trust what botocore trusts."""
    verify = fs.client_kwargs.get("verify")
    if verify is None:
        verify = fs.session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE", True)
    return verify


@cache
def _tls_context(verify: str | bool) -> ssl.SSLContext:
    """Connections share it, because a bundle of certificates takes longer to load than a piece."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if verify:
        context.load_verify_locations(get_cert_path(verify))
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
