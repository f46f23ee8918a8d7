"""A uniform shuffle of any number of rows, in bounded memory."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from unischema_io.arrays import wrap
from unischema_io.writing.spill import Spill, runs_of, split

_PILES = 64
_SLICE_BYTES = 8 << 20


def shuffled(batches: Iterable[pa.RecordBatch], random: np.random.Generator) -> Iterator[pa.RecordBatch]:
    """What does not fit in memory is dealt at random onto piles on disk, which are shuffled in turn."""
    with closing(Spill()) as spill:
        for number, (run, is_last) in enumerate(runs_of(batches)):
            if is_last and not number:
                for rows in np.array_split(
                    random.permutation(len(run)), min(run.nbytes // _SLICE_BYTES + 1, len(run))
                ):
                    yield run.take(wrap(rows))
                return
            for pile, part in split(run, random.integers(_PILES, size=len(run))):
                spill.add(pile, part)
            del run
        for pile in spill.groups():
            yield from shuffled(spill.take(pile), random)
