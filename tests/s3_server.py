"""A real S3 server on loopback, and a proxy that makes it slow or unreliable."""

import fcntl
import http.client
import io
import os
import random
import shutil
import socket
import ssl
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

KEY, SECRET, REGION, BUCKET = "dummy-access-key", "dummy-secret-key", "us-east-1", "datasets"
INSTALLATION = Path(__file__).resolve().parents[1] / "build" / "seaweedfs"
ERRORS = {
    "503": (503, "ServiceUnavailable"),
    "409": (409, "ConditionalRequestConflict"),
    "404": (404, "NoSuchBucket"),
    "200": (200, "InternalError"),  # S3 may fail after it has sent the status.
}
GRPC_OFFSET = 10_000  # SeaweedFS takes this second port for each that it is given.


class NoServerError(RuntimeError):
    """SeaweedFS is not installed, and there is no conda client to install it."""


def options_for(endpoint):
    return {"endpoint_url": endpoint, "key": KEY, "secret": SECRET, "client_kwargs": {"region_name": REGION}}


@dataclass(frozen=True)
class Server:
    endpoint: str
    pid: int
    bucket: str = BUCKET

    @property
    def options(self):
        return options_for(self.endpoint)


@dataclass(frozen=True)
class Prefix:
    url: str
    endpoint: str

    @property
    def options(self):
        return options_for(self.endpoint)

    @property
    def fs(self):
        import s3fs

        return s3fs.S3FileSystem(use_listings_cache=False, **self.options)


def find_weed():
    weed = INSTALLATION / "bin" / "weed"
    INSTALLATION.parent.mkdir(exist_ok=True)
    with open(f"{INSTALLATION}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not weed.exists():
            client = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
            if client is None:
                raise NoServerError(
                    "S3 tests install SeaweedFS with micromamba, mamba or conda, and found none"
                )
            channel = ["--override-channels", "-c", "conda-forge"]
            subprocess.run([client, "create", "-qy", "-p", INSTALLATION, *channel, "seaweedfs"], check=True)
    return weed


def free_ports(count):
    """Both ports of a pair lie below the range from which the system picks a client's port."""
    ports = []
    with ExitStack() as held:
        while len(ports) < count:
            port = random.SystemRandom().randrange(12_000, 22_000)
            with suppress(OSError):
                for number in (port, port + GRPC_OFFSET):
                    held.enter_context(socket.socket()).bind(("127.0.0.1", number))
                ports.append(port)
    return ports


@contextmanager
def running_server(folder):
    """Start SeaweedFS with its data in `folder`, and yield a `Server` whose bucket takes writes."""
    import s3fs

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    ports = master, volume, filer, gateway = free_ports(4)
    arguments = (
        "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none "
        f"-master.port={master} -volume.port={volume} -filer.port={filer} -s3 -s3.port={gateway} "
        "-s3.port.iceberg=0 -master.volumeSizeLimitMB=256 -volume.max=100 -volume.preStopSeconds=0"
    )
    command = [find_weed(), *arguments.split(), f"-dir={folder}"]
    environment = os.environ | {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, cwd=folder, stdout=output, stderr=output)
    # Ends the server when this pipe closes, so also if we are killed.
    watcher = ["sh", "-c", 'read _; kill -9 "$0"', str(process.pid)]
    watchdog = subprocess.Popen(watcher, stdin=subprocess.PIPE, start_new_session=True)
    try:
        server = Server(f"http://127.0.0.1:{gateway}", process.pid)
        fs = s3fs.S3FileSystem(config_kwargs={"retries": {"total_max_attempts": 1}}, **server.options)
        deadline = time.monotonic() + 90
        while not _takes_writes(fs):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)
        yield server
    finally:
        watchdog.communicate()
        process.kill()
        process.wait()
        for port in [*ports, *(port + GRPC_OFFSET for port in ports)]:
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()


def _takes_writes(fs):
    try:
        with suppress(FileExistsError):
            fs.call_s3("create_bucket", Bucket=BUCKET)
        for name in ("first", "second"):  # A new server stalls on its second write.
            fs.pipe_file(f"{BUCKET}/{name}", b"yes" * 1000)
    except Exception:
        return False
    return True


class Proxy:
    """Passes requests on to `endpoint`, each `delay` seconds late. Use it as a context manager.

    `fault(method, path)` may return a key of `ERRORS` (refuse), "reset" (hang up), "lost" (pass the request
    on, but answer 503) or "cut" (send half of the answer). `requests` records each method and path.
    With `tls`, a server's `SSLContext`, it speaks HTTPS.
    """

    def __init__(self, endpoint, delay=0.0, fault=None, tls=None):
        self.upstream = urlsplit(endpoint).netloc
        self.delay = delay
        self.fault = fault
        self.requests = []
        self._server = _ProxyServer(("127.0.0.1", 0), _Forwarder)
        self._server.proxy = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, True, do_handshake_on_connect=False)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.options = options_for(self.endpoint)

    def refuse_next(self, count):
        answers = iter(["503"] * count)
        self.fault = lambda method, path: next(answers, None)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _ProxyServer(ThreadingHTTPServer):
    request_queue_size = 256


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.upstream = http.client.HTTPConnection(self.server.proxy.upstream)
        self.buffer = memoryview(bytearray(1 << 18))
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()
        self.upstream.close()

    def forward(self):
        proxy = self.server.proxy
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        proxy.requests.append((self.command, self.path))
        fault = proxy.fault and proxy.fault(self.command, self.path)
        time.sleep(proxy.delay)
        if fault == "reset" or len(body) < length:
            self.close_connection = True
            return
        if fault not in ERRORS:
            # The Host header is signed, so it goes on unchanged.
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            self.upstream.request(self.command, self.path, body or None, headers)
            answer = self.upstream.getresponse()
            if fault != "lost":
                self.answer(answer.status, answer.getheaders(), answer, answer.length, cut=fault == "cut")
                answer.close()
                return
            answer.read()
        status, code = ERRORS.get(fault, ERRORS["503"])
        content = f"<Error><Code>{code}</Code><Message>Try again.</Message></Error>".encode()
        self.answer(status, [("Content-Type", "application/xml")], io.BytesIO(content))

    def answer(self, status, headers, body, length=None, cut=False):
        if length is None:
            content = body.read()
            body, length = io.BytesIO(content), len(content)
        self.send_response_only(status)
        own = ("transfer-encoding",) if self.command == "HEAD" else ("transfer-encoding", "content-length")
        for name, value in headers:
            if name.lower() not in own:
                self.send_header(name, value)
        if self.command != "HEAD":
            self.send_header("Content-Length", str(length))
        self.end_headers()
        left = 0 if self.command == "HEAD" else length // 2 if cut else length
        while left and (count := body.readinto(self.buffer[:left])):
            left -= self.wfile.write(self.buffer[:count])
        self.close_connection |= cut or left > 0

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = forward

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    try:
        find_weed()
    except NoServerError as error:
        pytest.skip(str(error))
    with running_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server):
    """A fresh prefix: `.url`, with `.options` for `storage_options`."""
    return Prefix(f"s3://{BUCKET}/{uuid.uuid4().hex}", s3_server.endpoint)


@pytest.fixture
def s3_proxy(s3_server):
    """Another way to the same server: use its `.options` with `s3.url`."""
    with Proxy(s3_server.endpoint) as proxy:
        yield proxy
