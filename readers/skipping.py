"""What `on_bad_rows` does with a row that cannot be read."""

import logging
from dataclasses import dataclass

from unischema_io.formats.bad_rows import bad_row_error
from unischema_io.readers.diagnostics import Diagnostics

_LOG = logging.getLogger("unischema_io")


@dataclass(frozen=True)
class Skipper:
    skips: bool
    diagnostics: Diagnostics

    def skip_or_raise(self, description: str, verb: str = "read", cause: Exception | None = None) -> None:
        if not self.skips:
            raise bad_row_error(description, verb) from cause
        _LOG.warning("Skipping %s", description)
        self.diagnostics.count("rows_skipped")
