"""The quick way to a range of an S3 object: from the socket straight into the caller's memory.

s3fs spends a millisecond on each request and copies each byte three times, all on one thread. Here it only
signs a request for each object, with whatever keys, region and options it was given. The signature does not
cover `Range`, so one serves many reads.
"""

import http.client
import os
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from ssl import SSLContext
from typing import Any

import cachetools
import urllib3
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies
from fsspec.asyn import sync

from unischema_io.storage.requests import IN_FLIGHT

_SIGNATURES, _SIGNATURE_SECONDS = 1024, 30  # S3 accepts one for 15 minutes.

_is_signing = ContextVar("is_signing", default=False)


class RangeClient:
    def __init__(self, fs: Any) -> None:
        self._fs = fs
        client = fs.s3.meta
        config = client.config
        self._is_direct = not (
            config.proxies or config.client_cert or get_environ_proxies(client.endpoint_url)
        )
        self._connections = urllib3.PoolManager(
            maxsize=IN_FLIGHT,
            retries=False,
            timeout=urllib3.Timeout(connect=config.connect_timeout, read=config.read_timeout),
            **_tls_options(fs) if client.endpoint_url.startswith("https:") else {},
        )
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
        request = self._signed(path)
        try:
            answer = self._connections.urlopen(
                "GET", request.url, False, headers={**request.headers, **headers}, preload_content=False
            )
            is_filled = False
            try:
                # urllib3's own `readinto` reads into new bytes, and copies those.
                body: Any = answer._fp  # type: ignore[attr-defined]
                is_right = answer.status == 206 and answer.headers.get("Content-Range") == expected
                is_filled = is_right and body.readinto(target) == len(target) and not body.read(1)
                return is_filled
            finally:
                if not is_filled:
                    answer.close()
                answer.release_conn()
        except (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError):
            return False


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
        await fs._call_s3("get_object", Bucket=bucket, Key=key)
    except _Signed as signed:
        return signed.args[0]


def _tls_options(fs: Any) -> dict[str, Any]:
    """Trust what botocore trusts."""
    verify = fs.client_kwargs.get("verify")
    if verify is None:
        verify = fs.session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE", True)
    return {"ssl_context": _trusting(get_cert_path(verify))} if verify else {"cert_reqs": "CERT_NONE"}


@cache
def _trusting(bundle: str) -> SSLContext:
    """Connections share it, because a bundle takes longer to load than a piece."""
    context = urllib3.util.create_urllib3_context()
    context.load_verify_locations(bundle)
    return context
