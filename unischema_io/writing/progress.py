"""The progress bar that all engines show."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    show: bool | None, total: int | None = None, unit: str = "rows", doing: str = "Writing"
) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances the bar by a count.

    With `show=None` there is a bar only on a terminal.
    """
    if not (sys.stderr is not None and sys.stderr.isatty() if show is None else show):
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(desc=doing, total=total, unit=f" {unit}", unit_scale=unit == "rows") as bar:
        yield bar.update
