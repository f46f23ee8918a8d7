"""Lazy datasets, and versioned builds from a config."""

from unischema_io.datasets.builds.building import build_dataset
from unischema_io.datasets.builds.built import Build, list_builds, load_dataset, remove_build
from unischema_io.datasets.database import Database, DictDatabase, JsonDatabase
from unischema_io.datasets.dataset import Dataset
from unischema_io.datasets.opening import concatenate, intersperse, key_zip, new, open_dataset, zip
from unischema_io.datasets.stages.base import FilterException, ItemsNotDefined
from unischema_io.datasets.stages.buckets import DynamicBucket, DynamicTimeSeriesBucket

__all__ = [
    "Build",
    "Database",
    "Dataset",
    "DictDatabase",
    "DynamicBucket",
    "DynamicTimeSeriesBucket",
    "FilterException",
    "ItemsNotDefined",
    "JsonDatabase",
    "build_dataset",
    "concatenate",
    "intersperse",
    "key_zip",
    "list_builds",
    "load_dataset",
    "new",
    "open_dataset",
    "remove_build",
    "zip",
]
