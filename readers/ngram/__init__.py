"""Windows of consecutive rows."""

from unischema_io.readers.ngram.finishing import WindowFinisher
from unischema_io.readers.ngram.rows import WindowRows
from unischema_io.readers.ngram.spec import NGram

__all__ = ["NGram", "WindowFinisher", "WindowRows"]
