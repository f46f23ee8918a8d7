"""Petastorm's indexers."""

from unischema_io.indexes import FieldNotNullIndexer, SingleFieldIndexer

__all__ = ["FieldNotNullIndexer", "SingleFieldIndexer"]
