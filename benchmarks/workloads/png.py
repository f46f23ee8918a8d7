"""Grey PNG images of 28x28 and a label, in shuffled batches of 256."""

from benchmarks.inputs.arrays import FEWER_GLYPHS, GLYPHS
from benchmarks.measures import epoch_of_batches
from benchmarks.model import Target, Workload
from benchmarks.workloads import embeddings

WORKLOAD = Workload(
    "Small PNG",
    epoch_of_batches,
    embeddings.contenders(GLYPHS, FEWER_GLYPHS),
    [Target("ours", ["petastorm"], 10)],
)
