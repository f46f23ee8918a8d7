"""A TCP proxy on loopback that makes a local server as slow to answer as an object store."""

import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def forward(source: socket.socket, destination: socket.socket, delay: float) -> None:
    buffer = memoryview(bytearray(1 << 20))
    with suppress(OSError):  # Either side may hang up at any time.
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while size := source.recv_into(buffer):
            if delay:
                time.sleep(delay)
            destination.sendall(buffer[:size])
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


@contextmanager
def delaying_proxy(port: int, delay: float) -> Iterator[int]:
    """A port that leads to `port`. What a client sends waits `delay` seconds: once a request, for reads."""

    class Connection(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                threading.Thread(target=forward, args=(self.request, upstream, delay), daemon=True).start()
                forward(upstream, self.request, 0)

    with Server(("127.0.0.1", 0), Connection) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
