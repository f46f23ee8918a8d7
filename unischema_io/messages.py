"""Words for people to read. This loads no library, so the command line may use it at once."""

import math
from typing import Any


def printable(text: str) -> str:
    """Text that a terminal or a page only shows: control and direction characters are spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str, width: int) -> str:
    text = printable(text[: width + 1])
    return text if len(text) <= width else f"{text[: width - 1]}…"


def size_text(size: float) -> str:
    power = min(int(math.log10(max(size, 1))) // 3, 5)
    return f"{size / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def number_text(value: Any) -> str:
    """A figure of a report, rounded for reading."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else shortened(str(value), 30)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
