"""Carries an error from a Spark executor to the driver, as the same kind of error."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from unischema_io.errors import DatasetError, DecodeError, EncodeError, SchemaError

# Most specific first. Spark passes on an executor's exception as text alone.
_CARRIED = {kind.__name__: kind for kind in (EncodeError, DecodeError, SchemaError, DatasetError, OSError)}
_CARRIED_TEXT = re.compile(r"TaskError: (\[.*\])$", re.MULTILINE)


class TaskError(Exception):
    """Another error, as one line of JSON that survives the way from an executor to the driver."""


@contextmanager
def sending_errors() -> Iterator[None]:
    """On an executor: fail the task so that `receiving_errors` can raise the same kind of error."""
    try:
        yield
    except (DatasetError, OSError) as error:
        kind = next(name for name, kind in _CARRIED.items() if isinstance(error, kind))
        arguments: list[Any] = [str(error)]
        if isinstance(error, OSError) and error.errno is not None:
            arguments = [error.errno, error.strerror, error.filename]
        raise TaskError(json.dumps([kind, *arguments], default=str)) from error


@contextmanager
def receiving_errors() -> Iterator[None]:
    """On the driver: raise what `sending_errors` sent, in place of Spark's report of a failed job."""
    try:
        yield
    except Exception as failure:
        if not (carried := _CARRIED_TEXT.search(str(failure))):
            raise
        kind, *arguments = json.loads(carried[1])
        # Our own messages say where the fault is. For the others the executor's traceback does.
        raise _CARRIED[kind](*arguments) from (failure if kind == "OSError" else None)
