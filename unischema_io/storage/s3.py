"""S3 through s3fs, with the conditions and flat listings that a general file system lacks."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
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
from unischema_io.storage.s3_upload import Upload

_PREFIX = re.compile(r"(?:s3[an]?://(?:([^/:@]+):([^@]+)@)?)?")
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
        # Older releases of s3fs leave it to the caller to pass `requester_pays` on.
        return self.fs.call_s3(operation, self.fs.req_kw, Bucket=bucket, Key=key, **arguments)

    def _list(self, folder: str, delimiter: str) -> tuple[list[DataFile], list[str]]:
        """s3fs would answer from its cache, and would list the parent of a folder that is not there."""
        bucket, key, _ = self.fs.split_path(folder)
        arguments = {"Prefix": join(key, ""), **({"Delimiter": delimiter} if delimiter else {})}
        files, folders = [], []

        def next_page(path: str) -> Any:
            return self._call(path, "list_objects_v2", **arguments)

        page = self._look(next_page, folder)
        while page:
            found = (item for item in page.get("Contents", ()) if not item["Key"].endswith("/"))
            files += [DataFile(f"{bucket}/{item['Key']}", item["Size"], item["ETag"]) for item in found]
            folders += [f"{bucket}/{item['Prefix'][:-1]}" for item in page.get("CommonPrefixes", ())]
            if not page.get("IsTruncated"):
                break
            arguments["ContinuationToken"] = page["NextContinuationToken"]
            self.count(0)
            page = self._send(folder, next_page)  # "Not found" is an error here, or files would go missing.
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
                tree.roots.add(root := join(path, *names[:hidden]))
                tree.metadata.setdefault(root, []).extend(names[hidden + 1 : hidden + 2])
        return tree

    def _fetch(self, file: DataFile, start: int, target: memoryview) -> int:
        span = f"{start}-{start + len(target) - 1}"
        headers = {"Range": f"bytes={span}", **({"If-Match": file.version} if file.version else {})}
        if self._send(file.path, self._fetch_quickly, headers, f"bytes {span}/{file.size}", target):
            return len(target)
        arguments = {name.replace("-", ""): value for name, value in headers.items()}
        try:
            return self._send(file.path, self._get, partial(_pour, target, file.size), **arguments)
        except OSError as error:
            if http_status(error) in (_PRECONDITION_FAILED, _RANGE_NOT_SATISFIABLE):
                raise self._changed(file) from None
            raise

    def _fetch_quickly(self, *request: Any) -> bool:
        from unischema_io.storage.s3_ranges import client_for  # It needs the `s3` extra.

        return client_for(self.fs, os.getpid()).fetch(*request)

    def _check_unchanged(self, file: DataFile) -> None:
        """Each request has carried the condition."""

    def _get(
        self, path: str, read: Callable[[Any], Any] = lambda answer: answer["Body"].read(), **arguments: Any
    ) -> Any:
        async def get() -> Any:
            bucket, key, _ = self.fs.split_path(path)
            answer = await self.fs._call_s3("get_object", self.fs.req_kw, Bucket=bucket, Key=key, **arguments)
            try:
                return await read(answer)
            finally:
                answer["Body"].close()

        return sync(self.fs.loop, get)

    def delete(self, paths: Iterable[str]) -> None:
        self.map(partial(self._look, self._call, operation="delete_object"), paths)

    def _put_if_absent(self, path: str, content: bytes) -> None:
        self._call(path, "put_object", Body=content, IfNoneMatch="*")

    @contextmanager
    def _uploading(self, path: str, spool: IO[bytes]) -> Iterator[Any]:
        upload = Upload(partial(self._send, path, self._call), spool)
        try:
            yield upload
            upload.finish()
        except BaseException:
            upload.abort(partial(self._call, path))
            raise


async def _pour(target: memoryview, size: int, answer: Any) -> int:
    """Copy a body as it arrives. Returns its length, or 0 if it is of an object of another size."""
    if int(answer.get("ContentRange", "").partition("/")[2] or answer["ContentLength"]) != size:
        return 0
    length = 0
    while chunk := await answer["Body"].read(PART_BYTES):
        start, length = length, length + len(chunk)
        if length > len(target):
            break
        target[start:length] = chunk
    return length
