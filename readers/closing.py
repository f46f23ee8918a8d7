"""The `with` statement of everything that holds workers or files."""

from typing import TypeVar

Self = TypeVar("Self", bound="Closing")


class Closing:
    """Leaving a `with` block calls `close`."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
