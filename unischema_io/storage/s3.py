"""S3 through s3fs, with the conditions and flat listings that a general file system lacks."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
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
            **options,
            "config_kwargs": config | options.get("config_kwargs", {}),
        }
        if (keys := _PREFIX.match(url)) and keys[1]:  # Hadoop's way to pass them.
            options = {"key": unquote(keys[1]), "secret": unquote(keys[2]), **options}
        super().__init__(f"s3://{self.resolve(url)}", options, filesystem)

    def resolve(self, url: str) -> str:
        return _PREFIX.sub("", url, count=1).strip("/")

    def _connect(self) -> Any:
        from botocore.handlers import add_expect_header

        fs = super()._connect()
        # "Expect: 100-continue" costs a round trip, and a refusal leaves the connection stuck until
        # it times out.
        fs.s3.meta.events.unregister("before-call.s3", add_expect_header)
        return fs

    def _call(self, path: str, operation: str, **arguments: Any) -> Any:
        bucket, key, _ = self.fs.split_path(path)
        return self.fs.call_s3(operation, Bucket=bucket, Key=key, **arguments)

    def _list(self, folder: str, delimiter: str) -> tuple[list[DataFile], list[str]]:
        """s3fs would answer from its cache, and would list the parent of a folder that is not there."""
        bucket, key, _ = self.fs.split_path(folder)
        arguments = {"Prefix": join(key, ""), **({"Delimiter": delimiter} if delimiter else {})}
        files, folders = [], []
        while page := self._look(
            lambda _: self.fs.call_s3("list_objects_v2", Bucket=bucket, **arguments), folder
        ):
            found = (item for item in page.get("Contents", ()) if not item["Key"].endswith("/"))
            files += [DataFile(f"{bucket}/{item['Key']}", item["Size"], item["ETag"]) for item in found]
            folders += [f"{bucket}/{item['Prefix'][:-1]}" for item in page.get("CommonPrefixes", ())]
            if not page.get("IsTruncated"):
                break
            arguments["ContinuationToken"] = page["NextContinuationToken"]
        return files, folders

    def children(self, folder: str) -> tuple[list[DataFile], list[str]]:
        return self._list(folder, "/")

    def stat(self, path: str) -> DataFile | None:
        head = self._look(self._call, path, operation="head_object") if "/" in path else None
        return DataFile(path, head["ContentLength"], head.get("ETag", "")) if head else None

    def walk(
        self, path: str, selection: Selection | None = None, hides: Callable[[str], bool] = is_hidden
    ) -> Tree:
        if selection and "**" not in selection.pattern:
            return super().walk(path, selection, hides)
        try:
            files = self._list(path, "")[0]
        except PermissionError:  # A public file may be read where nothing may be listed.
            if file := self.stat(path):
                return Tree([file])
            raise
        if not files and (file := self.stat(path)):
            return Tree([file])
        tree = Tree()
        for file in sorted(files, key=lambda file: file.path):
            names = relative(file.path, path).split("/")
            hidden = next((depth for depth, name in enumerate(names) if hides(name)), None)
            if hidden is None and (not selection or selection.holds(file.path)):
                tree.files.append(file)
            elif hidden is not None and names[hidden] == METADATA:
                tree.roots.add(join(path, *names[:hidden]))
        return tree

    def _fetch(self, file: DataFile, start: int, target: memoryview) -> int:
        condition = {"IfMatch": file.version} if file.version else {}
        wanted = f"bytes={start}-{start + len(target) - 1}"
        try:
            return self._send(file.path, self._get, partial(_pour, target), Range=wanted, **condition)
        except OSError as error:
            if http_status(error) in (_PRECONDITION_FAILED, _RANGE_NOT_SATISFIABLE):
                raise self._changed(file) from None
            raise

    def _check_unchanged(self, file: DataFile) -> None:
        """Each request has carried the condition."""

    def _get(self, path: str, read: Callable[[Any], Any] = lambda body: body.read(), **arguments: Any) -> Any:
        async def get() -> Any:
            bucket, key, _ = self.fs.split_path(path)
            body = (await self.fs._call_s3("get_object", Bucket=bucket, Key=key, **arguments))["Body"]
            try:
                return await read(body)
            finally:
                body.close()

        return sync(self.fs.loop, get)

    def delete(self, paths: Iterable[str]) -> None:
        self.map(partial(self._look, self._call, operation="delete_object"), paths)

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


async def _pour(target: memoryview, body: Any) -> int:
    """Copy a body as it arrives, which takes a third less time than joining it first. Returns its length."""
    length = 0
    while chunk := await body.read(PART_BYTES):
        start, length = length, length + len(chunk)
        if length > len(target):
            break
        target[start:length] = chunk
    return length
