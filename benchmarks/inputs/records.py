"""Record files without a manifest, as other tools leave them, so that a reader has to scan them."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.inputs import kept
from benchmarks.measures import Batch, tally
from benchmarks.model import Setup, Source

BATCH_SIZE = 1024
SPARSE_COLUMNS = 100_000


def write_plain_file(data: Any, path: Path, format: str, schema: Any = None) -> None:
    """Our writer gives the bytes that the SDK and TensorFlow would, and far sooner."""
    from unischema_io import write_dataset

    dataset = path.with_name("dataset")
    write_dataset(data, dataset, schema, format=format, progress=False)
    with path.open("wb") as joined:
        for part in sorted(dataset.glob("part-*")):
            joined.write(part.read_bytes())
    shutil.rmtree(dataset)


def comparable(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Each sparse row as one number, which depends on its values and their places."""
    for batch in batches:
        values = batch["values"]
        yield {**batch, "values": values @ np.arange(SPARSE_COLUMNS)} if hasattr(values, "indptr") else batch


@dataclass(frozen=True)
class Matrix:
    """Rows of `width` float32 values, and a label."""

    width: int
    rows: int
    is_sparse: bool = False

    def columns(self, rows: int) -> dict[str, Any]:
        random = np.random.default_rng(0)
        values = random.integers(1, 256, (rows, self.width)).astype(np.float32)
        if self.is_sparse:
            from scipy.sparse import csr_matrix

            gaps = random.integers(1, SPARSE_COLUMNS // self.width, values.shape, np.int32)
            parts = values.ravel(), gaps.cumsum(axis=1).ravel(), np.arange(rows + 1) * self.width
            values = csr_matrix(parts, (rows, SPARSE_COLUMNS))
        return {"values": values, "label_values": random.integers(0, 10, rows).astype(np.float32)}

    def expected(self, setup: Setup) -> Source:
        rows = setup.rows(self.rows, 1)
        columns = self.columns(rows)
        starts = range(0, rows, BATCH_SIZE)
        batches = ({name: each[at : at + BATCH_SIZE] for name, each in columns.items()} for at in starts)
        return tally(Source("", key="label_values"), comparable(batches))

    def file(self, setup: Setup) -> Source:
        rows = setup.rows(self.rows, 1)

        def make(folder: Path) -> Source:
            write_plain_file(self.columns(rows), folder / "data.pbr", "recordio-protobuf")
            return self.expected(setup)

        return kept(f"{'sparse' if self.is_sparse else 'dense'}-{self.width}-{rows}", make)
