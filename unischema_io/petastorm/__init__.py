"""Petastorm's modules, arguments and defaults over this library. docs/migration.md lists what differs."""

from unischema_io.errors import NoDataAvailableError
from unischema_io.petastorm.reader import make_batch_reader, make_reader
from unischema_io.petastorm.transform import TransformSpec

__version__ = "0.13.1"  # The release that is mirrored. Programs compare it to choose their arguments.

__all__ = ["NoDataAvailableError", "TransformSpec", "make_batch_reader", "make_reader"]
