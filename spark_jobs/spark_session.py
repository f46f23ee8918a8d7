"""What surrounds a Spark action: temporary settings, a progress bar, and errors raised on executors."""

from __future__ import annotations

import json
import re
import threading
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from pyspark import TaskContext

from unischema_io.errors import DatasetError, DecodeError, EncodeError, SchemaError

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession
    from tqdm import tqdm

# Most specific first. Spark passes on an executor's exception as text alone.
_CARRIED = {kind.__name__: kind for kind in (EncodeError, DecodeError, SchemaError, DatasetError, OSError)}
_CARRIED_TEXT = re.compile(r"TaskError: (\[.*\])$", re.MULTILINE)
_JOB_GROUP = "spark.jobGroup.id"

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


class TaskError(Exception):
    """Another error, as one line of JSON that survives the way from an executor to the driver."""


@contextmanager
def sending_errors() -> Iterator[None]:
    """On an executor: fail the task so that `receiving_errors` can raise the same kind of error."""
    try:
        yield
    except (DatasetError, OSError) as error:
        kind = next(name for name, kind in _CARRIED.items() if isinstance(error, kind))
        arguments: list[Any] = [str(error)]
        if isinstance(error, OSError) and error.errno is not None:
            arguments = [error.errno, error.strerror, error.filename]
        raise TaskError(json.dumps([kind, *arguments], default=str)) from error


@contextmanager
def receiving_errors() -> Iterator[None]:
    """On the driver: raise what `sending_errors` sent, in place of Spark's report of a failed job."""
    try:
        yield
    except Exception as failure:
        if not (carried := _CARRIED_TEXT.search(str(failure))):
            raise
        kind, *arguments = json.loads(carried[1])
        # Our own messages say where the fault is. For the others the executor's traceback does.
        raise _CARRIED[kind](*arguments) from (failure if kind == "OSError" else None)


@contextmanager
def tracking_tasks(spark: SparkSession, bar: tqdm) -> Iterator[None]:
    """Count on `bar` the tasks of the jobs that the block runs."""
    if bar.disable:
        yield
    elif not is_connect(spark):
        with _polling(spark.sparkContext, bar):
            yield
    elif hasattr(spark, "registerProgressHandler"):  # Since Spark 4.

        def show(stages: Any, **_: Any) -> None:
            _show(bar, [(stage.num_completed_tasks, stage.num_tasks) for stage in stages or ()])

        spark.registerProgressHandler(show)  # type: ignore[arg-type]
        try:
            yield
        finally:
            spark.removeProgressHandler(show)  # type: ignore[arg-type]
    else:
        yield


@contextmanager
def _polling(context: SparkContext, bar: tqdm) -> Iterator[None]:
    users_group = context.getLocalProperty(_JOB_GROUP)
    group = users_group or f"unischema-io-{uuid.uuid4().hex}"
    tracker = context.statusTracker()
    earlier_jobs = set(tracker.getJobIdsForGroup(group))
    finished = threading.Event()

    def poll() -> None:
        last = False
        while not last:
            last = finished.wait(0.5)
            jobs = map(tracker.getJobInfo, set(tracker.getJobIdsForGroup(group)) - earlier_jobs)
            stages = map(tracker.getStageInfo, {stage for job in jobs if job for stage in job.stageIds})
            # A job also lists the stages that it skips.
            started = [stage for stage in stages if stage and stage.numActiveTasks + stage.numCompletedTasks]
            _show(bar, [(stage.numCompletedTasks, stage.numTasks) for stage in started])

    poller = threading.Thread(target=poll, daemon=True)
    context.setLocalProperty(_JOB_GROUP, group)
    poller.start()
    try:
        yield
    finally:
        finished.set()
        poller.join()
        context.setLocalProperty(_JOB_GROUP, users_group)  # type: ignore[arg-type]


def _show(bar: tqdm, stages: list[tuple[int, int]]) -> None:
    bar.total = sum(total for _, total in stages)
    bar.update(sum(done for done, _ in stages) - bar.n)
