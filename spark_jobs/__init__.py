"""Spark and Dask, both ways. `write_dataset` itself takes their collections; here is the rest."""

from typing import TYPE_CHECKING, Any

from unischema_io.extras import require

if TYPE_CHECKING:
    from unischema_io.spark_jobs.converted import SparkDatasetConverter
    from unischema_io.spark_jobs.converter import make_spark_converter
    from unischema_io.spark_jobs.dask_reading import dataset_as_bag, dataset_as_dask_dataframe
    from unischema_io.spark_jobs.materialize import materialize_dataset
    from unischema_io.spark_jobs.spark_reading import dataset_as_rdd, dataset_as_spark_dataframe
    from unischema_io.spark_jobs.spark_rows import dict_to_spark_row

__all__ = [
    "SparkDatasetConverter",
    "dataset_as_bag",
    "dataset_as_dask_dataframe",
    "dataset_as_rdd",
    "dataset_as_spark_dataframe",
    "dict_to_spark_row",
    "make_spark_converter",
    "materialize_dataset",
]

# Each name's module and extra. They load on first use, since few people have both engines.
_HOMES = {
    "SparkDatasetConverter": ("converted", "spark"),
    "dataset_as_bag": ("dask_reading", "dask"),
    "dataset_as_dask_dataframe": ("dask_reading", "dask"),
    "dataset_as_rdd": ("spark_reading", "spark"),
    "dataset_as_spark_dataframe": ("spark_reading", "spark"),
    "dict_to_spark_row": ("spark_rows", "spark"),
    "make_spark_converter": ("converter", "spark"),
    "materialize_dataset": ("materialize", "spark"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, extra = _HOMES[name]
    return getattr(require(f"{__name__}.{module}", extra), name)
