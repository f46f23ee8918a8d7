"""Petastorm's windows of consecutive rows."""

from dataclasses import dataclass

from unischema_io.readers import ngram


@dataclass
class NGram(ngram.NGram):
    """An `unischema_io.NGram` whose windows stay inside a row group."""

    within_row_groups: bool = True
