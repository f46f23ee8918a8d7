"""The progress bar that all engines show."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa


@contextmanager
def progress_bar(
    show: bool | None, total: int | None = None, unit: str = "rows", doing: str = "Writing"
) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances the bar by a count. With `show=None`, only a terminal has a bar."""
    if not (sys.stderr is not None and sys.stderr.isatty() if show is None else show):
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(desc=doing, total=total, unit=f" {unit}", unit_scale=unit == "rows") as bar:
        yield bar.update


def advancing(
    batches: Iterable[pa.RecordBatch], advance: Callable[[int], object]
) -> Iterator[pa.RecordBatch]:
    """The batches, each counted once it has been used."""
    for batch in batches:
        yield batch
        advance(len(batch))
