"""Recording and loading a dataset's schema."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from unischema_io import spark_jobs
from unischema_io.errors import INDEX_WITH_SCHEMA, DatasetError
from unischema_io.formats.catalog import Catalog
from unischema_io.formats.opening import open_catalog
from unischema_io.schema import Unischema


class PetastormMetadataError(DatasetError):
    """A dataset has no recorded schema."""


class PetastormMetadataGenerationError(DatasetError):
    """A dataset's metadata cannot be made."""


class RowGroup(NamedTuple):
    """Where a row group is, and the values of the folders above it."""

    path: str
    row_group: int
    partition_keys: list[tuple[str, str | None]]


def materialize_dataset(
    spark: Any,
    dataset_url: str,
    schema: Unischema,
    row_group_size_mb: float | None = None,
    use_summary_metadata: bool = False,
    filesystem_factory: Callable[[], Any] | None = None,
) -> AbstractContextManager[None]:
    """For `with`: check the Parquet that the block writes, and record `schema` for it in a manifest."""
    filesystem = filesystem_factory and filesystem_factory()
    return spark_jobs.materialize_dataset(
        spark, dataset_url, schema, row_group_size_mb, filesystem=filesystem
    )


def get_schema(dataset: Any) -> Unischema:
    """The recorded schema of a `reader.dataset`, a `pyarrow.parquet.ParquetDataset` or a URL."""
    catalog = catalog_of(dataset)
    if not all(listing.manifest or listing.schema for listing in catalog.listings):
        raise PetastormMetadataError(
            f"{catalog.store.url(catalog.listings[0].root)} has no Unischema. Record one with "
            f"{INDEX_WITH_SCHEMA}, or use make_batch_reader, which needs none."
        )
    return catalog.schema


def get_schema_from_dataset_url(
    dataset_url_or_urls: Any,
    hdfs_driver: str = "libhdfs3",
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> Unischema:
    """The recorded schema of the dataset at a URL."""
    return get_schema(
        open_catalog(dataset_url_or_urls, storage_options=storage_options, filesystem=filesystem)
    )


def infer_or_load_unischema(dataset: Any) -> Unischema:
    """The recorded schema, else the one that the files suggest."""
    return catalog_of(dataset).schema


def load_row_groups(dataset: Any) -> list[RowGroup]:
    """The row groups, in the numbering of indexes and selectors."""
    catalog = catalog_of(dataset)
    pieces = map(catalog.piece, range(len(catalog.rows)))
    return [RowGroup(piece.file.path, piece.index, list(piece.file.partition.items())) for piece in pieces]


def catalog_of(dataset: Any) -> Catalog:
    """Whatever Petastorm's functions take for a dataset, opened."""
    if isinstance(dataset, Catalog):
        return dataset
    if hasattr(dataset, "filesystem"):
        return open_catalog(dataset.files, filesystem=dataset.filesystem)
    return open_catalog(dataset)
