"""Writing a dataset's metadata and indexes."""

from unischema_io.indexes import RowGroupIndexerBase

__all__ = ["RowGroupIndexerBase"]
