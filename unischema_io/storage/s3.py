"""S3 through s3fs, with the conditions and flat listings that a general file system lacks."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import IO, Any
from urllib.parse import unquote

from fsspec.asyn import sync

from unischema_io.extras import require
from unischema_io.storage.base import Tree
from unischema_io.storage.files import DataFile
from unischema_io.storage.paths import METADATA, Selection, is_hidden, join, relative
from unischema_io.storage.remote import PART_BYTES, RemoteStore
from unischema_io.storage.requests import IN_FLIGHT, http_status

_PREFIX = re.compile(r"(?:s3[an]?://(?:([^/:@]+):([^@]+)@)?)?")
_PARTS_AT_ONCE = 6
_PRECONDITION_FAILED, _RANGE_NOT_SATISFIABLE = 412, 416


class S3Store(RemoteStore):
    def __init__(self, url: str, options: Mapping[str, Any], filesystem: Any) -> None:
        require("s3fs", "s3")
        # Retries are ours: botocore's own would multiply with them.
        config = {"max_pool_connections": IN_FLIGHT, "retries": {"total_max_attempts": 1}}
        options = {
            "use_listings_cache": False,
            **options,
            "config_kwargs": config | options.get("config_kwargs", {}),
        }
        if (keys := _PREFIX.match(url)) and keys[1]:  # Hadoop's way to pass them.
            options = {"key": unquote(keys[1]), "secret": unquote(keys[2]), **options}
        super().__init__(f"s3://{self.resolve(url)}", options, filesystem)

    def resolve(self, url: str) -> str:
        return _PREFIX.sub("", url, count=1).strip("/")

    def _call(self, path: str, operation: str, **arguments: Any) -> Any:
        bucket, key, _ = self.fs.split_path(path)
        return self.fs.call_s3(operation, Bucket=bucket, Key=key, **arguments)

    def walk(self, path: str, selection: Selection | None = None) -> Tree:
        if selection and "**" not in selection.pattern:
            return super().walk(path, selection)
        tree = Tree()
        for found, info in sorted((self._look(self.fs.find, path, detail=True) or {}).items()):
            names = relative(found, path).split("/")
            hidden = next((depth for depth, name in enumerate(names) if is_hidden(name)), None)
            if hidden is not None:
                if names[hidden] == METADATA:
                    tree.roots.add(join(path, *names[:hidden]))
            elif (
                info["type"] == "file"
                and not found.endswith("/")
                and (not selection or selection.holds(found))
            ):
                tree.files.append(self._describe(found, info))
        return tree

    def _fetch(self, file: DataFile, start: int, stop: int) -> bytes:
        condition = {"IfMatch": file.version} if file.version else {}
        try:
            return self._send(file.path, self._get, Range=f"bytes={start}-{stop - 1}", **condition)
        except OSError as error:
            if http_status(error) in (_PRECONDITION_FAILED, _RANGE_NOT_SATISFIABLE):
                raise self._changed(file) from None
            raise

    def _check_unchanged(self, file: DataFile) -> None:
        """Each request has carried the condition."""

    def _get(self, path: str, **arguments: Any) -> bytes:
        async def get() -> bytes:
            bucket, key, _ = self.fs.split_path(path)
            body = (await self.fs._call_s3("get_object", Bucket=bucket, Key=key, **arguments))["Body"]
            try:
                return await body.read()
            finally:
                body.close()

        return sync(self.fs.loop, get)

    def _put_if_absent(self, path: str, content: bytes) -> None:
        self._call(path, "put_object", Body=content, IfNoneMatch="*")

    def _upload(self, path: str, spool: IO[bytes]) -> None:
        size = spool.tell()
        send = partial(self._send, path, self._call)
        if size <= 2 * PART_BYTES:
            send("put_object", Body=os.pread(spool.fileno(), size, 0))
            return
        upload = send("create_multipart_upload")["UploadId"]

        def send_part(index: int) -> dict[str, Any]:
            body = os.pread(spool.fileno(), PART_BYTES, index * PART_BYTES)
            answer = send("upload_part", UploadId=upload, PartNumber=index + 1, Body=body)
            return {"PartNumber": index + 1, "ETag": answer["ETag"]}

        indices = range(-(-size // PART_BYTES))
        try:
            parts = []
            for first in indices[::_PARTS_AT_ONCE]:
                parts += self.map(send_part, indices[first : first + _PARTS_AT_ONCE])
            try:
                send("complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": parts})
            except FileNotFoundError:  # The upload is gone if an earlier try completed it.
                if not (landed := self.stat(path)) or landed.size != size:
                    raise
        except BaseException:
            with suppress(Exception):
                self._call(path, "abort_multipart_upload", UploadId=upload)
            raise
