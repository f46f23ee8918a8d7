"""The Write job at ten times the rows, where the rate must not fall. Peak memory is in the notes."""

from benchmarks.model import Target, Workload
from benchmarks.workloads import write

WORKLOAD = Workload(
    "Write, ten times the rows",
    write.whole_write,
    [*write.engines(), *write.engines("-10x", 10 * write.ROWS), write.LIMIT],
    [Target("spark-10x", ["spark"], 1), Target("dask-10x", ["dask"], 1)],
    watch_memory=True,
)
