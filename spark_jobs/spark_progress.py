"""Shows the tasks of a Spark action on a progress bar."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from unischema_io.spark_jobs.spark_session import is_connect

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession
    from tqdm import tqdm

_JOB_GROUP = "spark.jobGroup.id"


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
