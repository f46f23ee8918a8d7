"""How a command ends: one line without secrets, and an exit code."""

import logging
import re
import signal
import sys
import traceback
from typing import Any

import click

from unischema_io.messages import printable

SECRETS = "unischema_io.storage_options"  # A key of click's `Context.meta`.

# Where the library names a keyword, the user of a command needs its option.
_OPTIONS = {
    r'\bmode="(\w+)"': r"--mode \1",
    r'pass on_bad_rows="skip"': "convert with --skip-bad-rows",
}


class Program(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        handler = _Warnings(ctx)
        logging.getLogger("unischema_io").addHandler(handler)
        # As an exception, so that a write cleans up after itself.
        earlier = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        try:
            return super().invoke(ctx)
        except click.exceptions.Exit:
            raise
        except (KeyboardInterrupt, click.Abort):
            message, code = "Interrupted.", 128 + signal.SIGINT
        except click.UsageError as error:
            see = f"See '{(error.ctx or ctx).command_path} --help'."
            message, code = f"Error: {error.format_message()} {see}", 2
        except Exception as error:
            for line in traceback.format_exc().splitlines() if ctx.params["traceback"] else ():
                click.echo(printable(_scrubbed(ctx, line)), err=True)
            message, code = f"Error: {_described(error)}", 1
        finally:
            signal.signal(signal.SIGTERM, earlier)
            logging.getLogger("unischema_io").removeHandler(handler)
        _complain(ctx, message)
        raise click.exceptions.Exit(code)


class _Warnings(logging.Handler):
    def __init__(self, ctx: click.Context) -> None:
        super().__init__(logging.WARNING)
        self._ctx = ctx

    def emit(self, record: logging.LogRecord) -> None:
        _complain(self._ctx, f"Warning: {record.getMessage()}")


def _described(error: Exception) -> str:
    from unischema_io.errors import DatasetError

    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, DatasetError | OSError | ValueError | TypeError | ImportError) and str(error):
        return str(error)
    return f"{error!r}. To see where it arose, put --traceback before the command."


def _scrubbed(ctx: click.Context, text: str) -> str:
    from unischema_io.storage.requests import Requester

    return Requester(ctx.meta.get(SECRETS, {})).scrub(text)


def _complain(ctx: click.Context, message: str) -> None:
    message = _scrubbed(ctx, message)
    for keyword, option in _OPTIONS.items():
        message = re.sub(keyword, option, message)
    click.echo(printable(re.sub(r"\s*\n\s*", " ", message.strip())), err=True)
