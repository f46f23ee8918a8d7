"""Finds the cell of a column that is at fault, and words what is wrong with it."""

import reprlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.errors import CellError

CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, ArithmeticError)


def show(value: Any) -> str:
    """A value for a message, kept short."""
    if isinstance(value, pa.Scalar):
        value = value.value if pa.types.is_temporal(value.type) else value.as_py()
    if isinstance(value, np.generic) and not isinstance(value, str | bytes):
        return str(value)
    return reprlib.Repr().repr(value) if isinstance(value, str | bytes | list | dict) else repr(value)[:80]


def refuse(bad: np.ndarray, reason: Callable[[int], str]) -> None:
    """Raise for the first cell that is `bad`, if there is one."""
    if bad.any():
        index = int(bad.argmax())
        raise CellError(index, reason(index))


@contextmanager
def renumbered(cell_of: Callable[[int], Any]) -> Iterator[None]:
    """Report a fault in a part of a column under the number of the cell that the part came from."""
    try:
        yield
    except CellError as error:
        raise CellError(int(cell_of(error.index)), error.reason) from error.__cause__


def among_present(nulls: np.ndarray) -> AbstractContextManager[None]:
    """`renumbered`, for work on the cells that are not null."""
    return renumbered(lambda index: np.flatnonzero(~nulls)[index])


def owner(offsets: np.ndarray) -> Callable[[int], Any]:
    """From the number of an item to that of the run which holds it."""
    return lambda item: np.searchsorted(offsets, item, "right") - 1


def each_cell(convert: Callable[[Any], Any], cells: Iterable[Any]) -> list[Any]:
    """Convert cell by cell. Whatever goes wrong is reported with the cell's number."""
    done: list[Any] = []
    try:
        for cell in cells:
            done.append(convert(cell))
    except CellError as error:
        raise CellError(len(done), error.reason) from error.__cause__
    except MemoryError:
        raise
    except Exception as error:
        raise CellError(len(done), f"{type(error).__name__}: {error}") from error
    return done


def whole_column(convert: Callable[[Any], Any], column: Any) -> Any:
    """Convert all cells in one call to a library. If that fails, find the cell at fault."""
    try:
        return convert(column)
    except CONVERSION_ERRORS:
        each_cell(convert, (column[index : index + 1] for index in range(len(column))))
        raise
