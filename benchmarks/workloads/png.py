"""Grey PNG images of 28x28 and a label, in shuffled batches of 256."""

from collections.abc import Iterator

from benchmarks.inputs.arrays import BATCH_SIZE, FEWER_GLYPHS, GLYPHS
from benchmarks.loops import mirror_reader
from benchmarks.measures import Batch, epoch_of_batches
from benchmarks.model import Contender, Source, Target, Workload
from benchmarks.workloads import embeddings


def mirror(source: Source) -> Iterator[Batch]:
    from unischema_io.petastorm.pytorch import DataLoader

    with DataLoader(mirror_reader(source), batch_size=BATCH_SIZE) as loader:
        yield from loader


WORKLOAD = Workload(
    "Small PNG",
    epoch_of_batches,
    [
        *embeddings.contenders(GLYPHS, FEWER_GLYPHS),
        Contender(
            "mirror",
            mirror,
            FEWER_GLYPHS.petastorm,
            "ours",
            ["unischema_io.petastorm.pytorch"],
            note="Petastorm's files",
        ),
    ],
    [
        Target("ours", ["petastorm"], 10),
        Target("mirror", ["petastorm"], 5, label="on Petastorm's files", charted=False),
    ],
)
