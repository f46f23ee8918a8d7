"""One RecordIO-protobuf file without a manifest, in order, in batches of 1,024. The scan is timed too."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.inputs.records import BATCH_SIZE, SPARSE_COLUMNS, Matrix, comparable
from benchmarks.loops import OURS, our_batches, prefetched
from benchmarks.measures import Batch, epoch_of_batches
from benchmarks.model import Contender, Pass, Source, Target, Workload
from benchmarks.sagemaker_sdk import SAGEMAKER, load_sdk

INPUTS = {"32": Matrix(32, 2_000_000), "784": Matrix(784, 200_000), "sparse": Matrix(40, 1_000_000, True)}
SDK_SHARE = 20  # It reads a smaller file of the same kind.


def ours(source: Source) -> Iterator[Batch]:
    from unischema_io.formats.scanning import forget_scans

    forget_scans()
    return our_batches(source, BATCH_SIZE, shuffle=False)


def ours_as_scipy(source: Source) -> Iterator[Batch]:
    from unischema_io import make_batch_reader
    from unischema_io.formats.scanning import forget_scans

    forget_scans()
    with make_batch_reader(source.url, batch_size=BATCH_SIZE, shuffle=False) as reader:
        yield from (batch._asdict() for batch in reader)


def sdk(source: Source) -> Iterator[Batch]:
    from scipy.sparse import csr_matrix

    with open(source.files(".pbr")[0], "rb") as file:
        records = load_sdk().read_records(file)
    tensors = [record.features["values"].float32_tensor for record in records]
    values = np.array([tensor.values for tensor in tensors], np.float32)
    if tensors[0].shape:
        keys = np.array([tensor.keys for tensor in tensors], np.int32)
        parts = values.ravel(), keys.ravel(), np.arange(len(keys) + 1) * keys.shape[1]
        values = csr_matrix(parts, (len(keys), SPARSE_COLUMNS))
    labels = np.array([record.label["values"].float32_tensor.values[0] for record in records], np.float32)
    yield {"values": values, "label_values": labels}


def measure(run: Callable[[Source], Iterable[Batch]], source: Source, thorough: bool) -> Pass:
    if run is read_bytes:
        return epoch_of_batches(run, replace(source, key_sum=0), False)
    return epoch_of_batches((lambda source: comparable(run(source))) if thorough else run, source, thorough)


def read_bytes(source: Source) -> Iterator[Batch]:
    import pyarrow as pa

    path = source.files(".pbr")[0]
    size = Path(path).stat().st_size

    def read(start: int) -> None:
        with pa.OSFile(path) as file:
            file.seek(start)
            file.read_buffer(min(2**22, size - start))

    for _ in prefetched(read, range(0, size, 2**22)):
        pass
    yield {source.key: np.zeros(source.rows, np.int8)}


def contenders(name: str, matrix: Matrix) -> list[Contender]:
    smaller = replace(matrix, rows=matrix.rows // SDK_SHARE)
    return [
        Contender(
            f"ours-{name}",
            ours_as_scipy if matrix.is_sparse else ours,
            matrix.file,
            "ours",
            [*OURS, "scipy.sparse"],
        ),
        Contender(
            f"sdk-{name}",
            sdk,
            smaller.file,
            "peer",
            ["scipy.sparse"],
            SAGEMAKER,
            "read_records into arrays",
            "SageMaker SDK",
        ),
        Contender(
            f"limit-{name}", read_bytes, matrix.file, "limit", ["pyarrow"], note="reads the bytes once"
        ),
    ]


WORKLOAD = Workload(
    "RecordIO-protobuf",
    measure,
    [contender for name, matrix in INPUTS.items() for contender in contenders(name, matrix)],
    [
        Target("ours-32", ["sdk-32"], 100, limit="limit-32", label="32 floats"),
        Target("ours-784", ["sdk-784"], 130, limit="limit-784", label="784 floats"),
        Target("ours-sparse", ["sdk-sparse"], limit="limit-sparse", label="sparse"),
    ],
)
