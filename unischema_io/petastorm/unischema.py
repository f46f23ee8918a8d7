"""Petastorm's schema."""

from collections.abc import Mapping
from typing import Any

from unischema_io import spark_jobs
from unischema_io.fields import UnischemaField
from unischema_io.schema import Unischema, insert_explicit_nulls, match_unischema_fields

__all__ = [
    "Unischema",
    "UnischemaField",
    "dict_to_spark_row",
    "insert_explicit_nulls",
    "match_unischema_fields",
]


def dict_to_spark_row(unischema: Unischema, row_dict: Mapping[str, Any]) -> Any:
    """Check and encode a row for a DataFrame of `as_spark_schema()`. Only calling it needs PySpark."""
    return spark_jobs.dict_to_spark_row(unischema, row_dict)
