"""Petastorm's errors."""

from unischema_io.errors import NoDataAvailableError

__all__ = ["NoDataAvailableError"]
