"""The Write job at ten times the rows, where the rate must not fall."""

from dataclasses import replace

from benchmarks.model import Target, Workload
from benchmarks.workloads import write

WORKLOAD = Workload(
    "Write, ten times the rows",
    write.whole_write,
    [
        *(replace(each, title="ours, on a tenth") for each in write.engines()),
        *write.engines("-10x", 10 * write.ROWS),
        write.LIMIT,
    ],
    [
        Target(f"{name}-10x", [name], 1, label=f"from {name.title()}", charted=False)
        for name in ("spark", "dask")
    ],
    watch_memory=True,
    passes=1,
)
