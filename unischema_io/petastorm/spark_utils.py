"""A dataset as an RDD."""

from typing import Any

from unischema_io import spark_jobs


def dataset_as_rdd(
    dataset_url: str, spark_session: Any, schema_fields: Any = None, hdfs_driver: str = "libhdfs3"
) -> Any:
    """An RDD of decoded named tuples."""
    return spark_jobs.dataset_as_rdd(dataset_url, spark_session, schema_fields)
