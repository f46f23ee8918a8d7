"""Building and loading row-group indexes."""

from collections.abc import Iterable
from typing import Any

from unischema_io import indexes
from unischema_io.petastorm.etl.dataset_metadata import catalog_of


def build_rowgroup_index(
    dataset_url: str,
    spark_context: Any,
    indexers: Iterable[indexes.RowGroupIndexerBase],
    hdfs_driver: str = "libhdfs3",
) -> None:
    """Replace the dataset's indexes. This process reads the indexed fields, and needs no Spark."""
    indexes.build_rowgroup_index(dataset_url, indexers)


def get_row_group_indexes(dataset: Any) -> dict[str, Any]:
    """The indexes of a `reader.dataset`, a `pyarrow.parquet.ParquetDataset` or a URL, by name."""
    return indexes.get_row_group_indexes(catalog_of(dataset))
