"""Writes to standard output. Nothing that comes from the data can act on a terminal."""

import json
import os
import signal
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from unischema_io.messages import printable


def show(report: Any, as_json: bool, lines: Iterable[str]) -> None:
    """Print a command's result as JSON, or as its lines."""
    text = json.dumps(report, indent=2, allow_nan=False) if as_json else "\n".join(map(printable, lines))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
        sys.exit(128 + signal.SIGPIPE)


def table(rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Lines with aligned columns. Those numbered in `right` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(number: int, cell: str) -> str:
        room = " " * (widths[number] - _width(cell))
        return room + cell if number in right else cell + room

    return ["  ".join(map(padded, range(len(row)), row)).rstrip() for row in cells]


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
