"""Row-group indexes, which say where a field's values are, and the selectors that read by them."""

from unischema_io.indexes.building import build_rowgroup_index, get_row_group_indexes
from unischema_io.indexes.indexers import FieldNotNullIndexer, RowGroupIndexerBase, SingleFieldIndexer
from unischema_io.indexes.selectors import (
    IntersectIndexSelector,
    RowGroupSelectorBase,
    SingleIndexSelector,
    UnionIndexSelector,
)

__all__ = [
    "FieldNotNullIndexer",
    "IntersectIndexSelector",
    "RowGroupIndexerBase",
    "RowGroupSelectorBase",
    "SingleFieldIndexer",
    "SingleIndexSelector",
    "UnionIndexSelector",
    "build_rowgroup_index",
    "get_row_group_indexes",
]
