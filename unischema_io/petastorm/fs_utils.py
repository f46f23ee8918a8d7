"""From a URL to a file system."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import ParseResult, urlparse

from unischema_io.storage.store import open_store


class FilesystemResolver:
    """The fsspec file system that holds a dataset, and the path in it. HDFS goes by Hadoop's own settings."""

    def __init__(
        self,
        dataset_url: str,
        hadoop_configuration: Any = None,
        connector: Any = None,
        hdfs_driver: str = "libhdfs3",
        user: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._url, self._options = str(dataset_url), dict(storage_options or {})
        if user is not None and self._url.startswith("hdfs:"):
            self._options["user"] = user

    def filesystem(self) -> Any:
        """The file system."""
        return _filesystem(self._url, self._options)

    def filesystem_factory(self) -> Callable[[], Any]:
        """A picklable function that makes it."""
        return partial(_filesystem, self._url, self._options)

    def get_dataset_path(self) -> str:
        """The dataset's path, as the file system takes it."""
        return open_store(self._url, self._options)[1]

    def parsed_dataset_url(self) -> ParseResult:
        """The URL's parts."""
        return urlparse(self._url)


def get_filesystem_and_path_or_paths(
    url_or_urls: str | list[str],
    hdfs_driver: str = "libhdfs3",
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> tuple[Any, Any]:
    """The file system of one or more URLs, and their paths in it."""
    urls = url_or_urls if isinstance(url_or_urls, list) else [url_or_urls]
    paths = [open_store(url, storage_options, filesystem)[1] for url in urls]
    return filesystem or _filesystem(urls[0], storage_options), paths if urls is url_or_urls else paths[0]


def _filesystem(url: str, options: Mapping[str, Any] | None) -> Any:
    from fsspec.implementations.local import LocalFileSystem

    return getattr(open_store(url, options)[0], "fs", None) or LocalFileSystem()
