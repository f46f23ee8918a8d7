"""Petastorm's converter, whose loaders are endless unless `num_epochs` is given."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from unischema_io import spark_jobs
from unischema_io.errors import DatasetError
from unischema_io.extras import require
from unischema_io.petastorm.reader import Reader, make_batch_reader
from unischema_io.petastorm.translation import matching_fields
from unischema_io.spark_jobs import converted

_converters: dict[str, "SparkDatasetConverter"] = {}
_delete_dir_handler: Callable[[str], Any] | None = None


def register_delete_dir_handler(handler: Callable[[str], Any] | None) -> None:
    """Have `delete()` call `handler(cache_dir_url)` instead. None restores the default."""
    global _delete_dir_handler
    _delete_dir_handler = handler


def make_spark_converter(
    df: Any,
    parquet_row_group_size_bytes: int | None = None,
    compression_codec: str | None = None,
    dtype: str | None = "float32",
) -> "SparkDatasetConverter":
    """Copy a DataFrame, or the Parquet at a URL, below `PARENT_CACHE_DIR_URL_CONF` until exit."""
    if isinstance(df, str):
        df = require("pyspark.sql", "spark").SparkSession.builder.getOrCreate().read.parquet(df)
    setting = SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF
    parent = df.sparkSession.conf.get(setting, None)
    if not parent:
        raise ValueError(
            f"Please set the spark config {setting}: a folder that executors and trainers share."
        )
    compression = (compression_codec or "auto").lower()
    copy = spark_jobs.make_spark_converter(
        df,
        parent,
        dtype=dtype,
        row_group_size_mb=parquet_row_group_size_bytes and parquet_row_group_size_bytes / 2**20,
        compression=None if compression in ("none", "uncompressed") else compression,
    )
    return _converters.setdefault(copy.cache_dir_url, SparkDatasetConverter(copy))


@dataclass(frozen=True, eq=False)
class SparkDatasetConverter:
    """What `make_spark_converter` returns. Pickled, it works wherever `cache_dir_url` can be read."""

    PARENT_CACHE_DIR_URL_CONF: ClassVar[str] = "petastorm.spark.converter.parentCacheDirUrl"

    copy: converted.SparkDatasetConverter

    @property
    def cache_dir_url(self) -> str:
        """The copy's folder."""
        return _as_url(self.copy.cache_dir_url)

    @property
    def file_urls(self) -> Sequence[str]:
        """Its Parquet files."""
        return list(map(_as_url, self.copy.file_urls))

    @property
    def dataset_size(self) -> int:
        """Its rows."""
        return self.copy.dataset_size

    def __len__(self) -> int:
        return self.dataset_size

    @contextmanager
    def make_torch_dataloader(
        self,
        batch_size: int = 32,
        num_epochs: int | None = None,
        workers_count: int | None = None,
        shuffling_queue_capacity: int = 0,
        data_loader_fn: Callable[..., Any] | None = None,
        **petastorm_reader_kwargs: Any,
    ) -> Iterator[Any]:
        """For `with`: a loader over `make_batch_reader(**petastorm_reader_kwargs)`."""
        from unischema_io.petastorm.pytorch import DataLoader

        with self._open(
            num_epochs=num_epochs, workers_count=workers_count, **petastorm_reader_kwargs
        ) as reader:
            yield (data_loader_fn or DataLoader)(
                reader=reader, batch_size=batch_size, shuffling_queue_capacity=shuffling_queue_capacity
            )

    @contextmanager
    def make_tf_dataset(
        self,
        batch_size: int | None = None,
        prefetch: int | None = None,
        num_epochs: int | None = None,
        workers_count: int | None = None,
        shuffling_queue_capacity: int | None = None,
        **petastorm_reader_kwargs: Any,
    ) -> Iterator[Any]:
        """For `with`: a `tf.data.Dataset` of batches, of 32 rows by default."""
        from unischema_io.petastorm.tf_utils import adapter, with_petastorm_types

        with self._open(
            num_epochs=num_epochs, workers_count=workers_count, **petastorm_reader_kwargs
        ) as reader:
            if shuffling_queue_capacity:
                reader.mix_rows()
            dataset = with_petastorm_types(adapter.make_tf_dataset(reader, batch_size or 32))
            yield dataset.prefetch(prefetch) if prefetch else dataset

    def delete(self) -> None:
        """Remove the copy now."""
        if _delete_dir_handler is None:
            self.copy.delete()
        else:
            _delete_dir_handler(self.cache_dir_url)

    def _open(self, **keywords: Any) -> Reader:
        if not self.copy.exists():
            raise DatasetError(
                f"The copy at {self.cache_dir_url} was deleted. Call make_spark_converter again."
            )
        source, schema = self.copy.opening["source"], self.copy.schema
        call = inspect.signature(make_batch_reader).bind(source, **keywords)
        call.apply_defaults()
        # These fields have the shapes that the arrays were found to have, so a batch is decoded as one array.
        chosen = matching_fields(call.arguments["schema_fields"], schema)
        fields = (schema if chosen is None else schema.create_schema_view(chosen)).fields
        return Reader(source, call.arguments | {"schema_fields": list(fields.values())}, True, decode=True)


def _as_url(path: str) -> str:
    return path if "://" in path else f"file://{path}"
