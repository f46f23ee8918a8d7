"""Paths and URLs as text: hidden names, globs, and what may be shown."""

import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

METADATA = "_unischema"

_USER_AND_PASSWORD = re.compile(r"(?<=://)(?:[^/@:]*:(?!\d*/|:)[^@]*|[^/@:]*)(?:@[^/@]*)*@")
_WEB_QUERY = re.compile(r"((?:https?|abfss?|wasbs?|az)://[^?\s]*)\?[^\s'\"]*")
_WILDCARD = re.compile(r"[*?[]")


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def parent_of(path: str) -> str:
    folder, slash, _ = path.rpartition("/")
    return folder or slash


def join(folder: str, *names: str) -> str:
    return "/".join((folder.rstrip("/"), *names)) if folder else "/".join(names)


def relative(path: str, folder: str) -> str:
    """The part of `path` that lies below `folder`."""
    return path[len(folder) :].lstrip("/")


def is_hidden(name: str) -> bool:
    """Whether Spark skips this file or folder."""
    return (
        name[:1] == "." or (name[:1] == "_" and "=" not in name) or name.endswith(("._COPYING_", "_$folder$"))
    )


def stays_inside(relative_path: str) -> bool:
    """Whether a path that a dataset names leads nowhere but below the dataset."""
    return "\0" not in relative_path and not {"", ".", ".."} & set(
        relative_path.replace("\\", "/").split("/")
    )


def lies_in(path: str, *folders: str) -> bool:
    """Whether the path, with its `..` worked out, is one of the folders or is below one."""
    path = join(posixpath.normpath(path), "")
    return any(path.startswith(join(posixpath.normpath(folder), "")) for folder in folders)


def without_secrets(text: str) -> str:
    """Text with the user, password and signed query taken out of its URLs."""
    return _WEB_QUERY.sub(r"\1", _USER_AND_PASSWORD.sub("", text))


@dataclass(frozen=True)
class Selection:
    """The paths below `base` that match a glob, or that lie in a folder that does."""

    base: str
    pattern: tuple[str, ...] = ()

    @classmethod
    def of_glob(cls, path: str) -> "Selection | None":
        """None if the path has no wildcard."""
        wildcard = _WILDCARD.search(path)
        if not wildcard:
            return None
        base = parent_of(path[: wildcard.end()])
        return cls(base, tuple(relative(path, base).split("/")))

    def holds(self, path: str) -> bool:
        return path.startswith(join(self.base, "")) and self._matches(path, unfinished=False)

    def may_hold(self, folder: str) -> bool:
        return self._matches(folder, unfinished=True)

    def _matches(self, path: str, unfinished: bool) -> bool:
        return not self.pattern or _match(relative(path, self.base).split("/"), self.pattern, unfinished)


def _match(names: list[str], pattern: tuple[str, ...], unfinished: bool) -> bool:
    if not pattern or not names:
        return not pattern or unfinished
    if pattern[0] == "**":
        return _match(names, pattern[1:], unfinished) or _match(names[1:], pattern, unfinished)
    return fnmatchcase(names[0], pattern[0]) and _match(names[1:], pattern[1:], unfinished)
