"""A new S3 object, whose parts are sent while the rest is still being written."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import IO, Any

from unischema_io.storage.remote import PART_BYTES
from unischema_io.storage.requests import Background

_PARTS_AT_ONCE = 6


@cache
def _room_in(process: int) -> threading.Semaphore:
    """For the parts in memory, of all open files. A forked child starts with all of its own."""
    return threading.Semaphore(2 * _PARTS_AT_ONCE)


class Upload:
    """The file methods that `pa.PythonFile` calls. Parts wait in `spool`, so that memory stays small."""

    closed = False

    def __init__(self, send: Callable[..., Any], spool: IO[bytes]) -> None:
        self._send, self._spool = send, spool
        self._in_memory = _room_in(os.getpid())
        self._background = Background(_PARTS_AT_ONCE)
        self._begun: Future[dict[str, Any]] | None = None
        self._parts: list[Future[dict[str, Any]]] = []

    def write(self, content: bytes) -> None:
        self._spool.write(content)
        while self.tell() > (len(self._parts) + 1) * PART_BYTES:
            self._start_part()
            self._background.wait(but=_PARTS_AT_ONCE)

    def tell(self) -> int:
        return self._spool.tell()

    def flush(self) -> None:
        self._spool.flush()

    def close(self) -> None:
        self.closed = True

    def finish(self) -> None:
        """Send the rest, and wait until the object is there."""
        if self._begun is None:
            self.flush()
            with self._in_memory:
                self._send("put_object", Body=self._part(0))
            return
        self._start_part()
        self._background.wait()
        parts = {"Parts": [part.result() for part in self._parts]}
        try:
            self._send("complete_multipart_upload", UploadId=self._id, MultipartUpload=parts)
        except FileNotFoundError:  # The upload is gone if an earlier try completed it.
            if self._send("head_object")["ContentLength"] != self.tell():
                raise

    def abort(self, call: Callable[..., Any]) -> None:
        """S3 may keep a part that arrives after the abort, so those under way end first."""
        self._background.cancel()
        if self._begun is not None:
            with suppress(Exception):
                call("abort_multipart_upload", UploadId=self._id)

    @property
    def _id(self) -> str:
        assert self._begun is not None
        return self._begun.result()["UploadId"]

    def _part(self, index: int) -> bytes:
        return os.pread(self._spool.fileno(), PART_BYTES, index * PART_BYTES)

    def _start_part(self) -> None:
        self.flush()
        self._begun = self._begun or self._background.start(self._send, "create_multipart_upload")
        self._parts.append(self._background.start(self._send_part, len(self._parts), self._begun))

    def _send_part(self, index: int, begun: Future[dict[str, Any]]) -> dict[str, Any]:
        upload, number = begun.result(), {"PartNumber": index + 1}
        with self._in_memory:
            answer = self._send("upload_part", UploadId=upload["UploadId"], Body=self._part(index), **number)
        # Where the user has chosen a checksum, S3 wants each part's again at the end.
        wanted = ("ETag", f"Checksum{upload.get('ChecksumAlgorithm')}")
        return number | {name: answer[name] for name in wanted if name in answer}
