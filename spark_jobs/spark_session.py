"""What we ask of a Spark session or task, and settings that hold for one action."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from pyspark import TaskContext

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


_settings_lock = threading.Lock()
_setting_users: Counter[tuple[int, str]] = Counter()
_original_settings: dict[tuple[int, str], str | None] = {}


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def cluster_cores(spark: SparkSession) -> int:
    """About how many tasks run at once. A client of Spark Connect cannot ask."""
    return 8 if is_connect(spark) else spark.sparkContext.defaultParallelism


def task_context() -> TaskContext:
    context = TaskContext.get()
    assert context is not None
    return context


def task_cores() -> int:
    """`spark.task.cpus`. The executor's other cores belong to other tasks."""
    return task_context().cpus()


@contextmanager
def session_settings(spark: SparkSession, settings: Mapping[str, Any]) -> Iterator[None]:
    """Change settings for a block. Of blocks that overlap on several threads, the last restores them."""
    with ExitStack() as stack:
        for name, value in settings.items():
            key = id(spark), name
            with _settings_lock:
                if not _setting_users[key]:
                    _original_settings[key] = spark.conf.get(name, None)
                spark.conf.set(name, str(value))
                _setting_users[key] += 1
            stack.callback(_restore, spark, name)
        yield


def _restore(spark: SparkSession, name: str) -> None:
    key = id(spark), name
    with _settings_lock:
        _setting_users[key] -= 1
        if _setting_users[key]:
            return
        del _setting_users[key]
        if (original := _original_settings.pop(key)) is None:
            spark.conf.unset(name)
        else:
            spark.conf.set(name, original)


def hadoop_path(spark: Any, url: str) -> tuple[Any, Any]:
    """The JVM's path for a URL, and its file system. Spark Connect has neither."""
    path = spark._jvm.org.apache.hadoop.fs.Path(url)
    return path, path.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
