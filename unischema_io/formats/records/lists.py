"""The text files that go with MXNet's records: a `.lst` of images, and the `.idx` of a `.rec`."""

import io
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from unischema_io.errors import DatasetError, DecodeError
from unischema_io.storage.paths import lies_in


class ListedImage(NamedTuple):
    id: int
    labels: list[float]
    path: str


def read_image_list(content: bytes, url: str) -> list[ListedImage]:
    """Each line has an id, one or more labels and a path, between tabs."""
    listed = []
    for number, line in _lines(content):
        try:
            id, label, *more, path = line.split("\t")
            listed.append(ListedImage(int(id), [float(each) for each in (label, *more)], path.strip()))
        except ValueError:
            raise _unreadable(url, number, line, "an id, labels and a path") from None
    return listed


def check_paths(images: Sequence[ListedImage], url: str, roots: Sequence[str], option: str) -> None:
    """A list may name only files below the roots. Its relative paths begin at the first."""
    for image in images:
        if not lies_in(posixpath.join(roots[0], image.path), *roots):
            raise DatasetError(
                f"{url} names {image.path!r}, which is outside {roots[0]}. If that is meant, let {option} be "
                'a folder that holds all the images, or "/" where the paths are absolute.'
            )


def read_index(content: bytes, url: str) -> list[tuple[str, int]]:
    """Each line has a record's key and the byte at which it begins."""
    entries = []
    for number, line in _lines(content):
        try:
            key, offset = line.split("\t")
            entries.append((key, int(offset)))
        except ValueError:
            raise _unreadable(url, number, line, "a key and an offset") from None
    return entries


def _lines(content: bytes) -> list[tuple[int, str]]:
    lines = io.StringIO(content.decode("utf-8-sig", "surrogateescape"), newline=None)
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def _unreadable(url: str, number: int, line: str, expected: str) -> DecodeError:
    return DecodeError(f"Line {number} of {url} should have {expected} between tabs, but is {line[:200]!r}.")
