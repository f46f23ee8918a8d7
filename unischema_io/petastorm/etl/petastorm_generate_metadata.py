"""Recording the metadata of files that are already there."""

from pkgutil import resolve_name
from typing import Any

from unischema_io.writing.indexing import index_dataset


def generate_petastorm_metadata(
    spark: Any,
    dataset_url: str,
    unischema_class: str | None = None,
    use_summary_metadata: bool = False,
    hdfs_driver: str = "libhdfs3",
) -> None:
    """Give a folder a manifest, with the schema that `unischema_class` names or else the one that it has."""
    index_dataset(dataset_url, resolve_name(unischema_class) if unischema_class else None)
