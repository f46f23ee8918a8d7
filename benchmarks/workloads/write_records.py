"""A float32 matrix and its labels, written as RecordIO-protobuf."""

import shutil
import time
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks.inputs import scratch_folder
from benchmarks.inputs.records import Matrix
from benchmarks.measures import WrongOutput
from benchmarks.model import Contender, Pass, Setup, Source, Target, Workload
from benchmarks.sagemaker_sdk import SAGEMAKER, load_sdk

INPUTS = {"32": Matrix(32, 1_000_000), "784": Matrix(784, 50_000)}
SDK_SHARE = 20  # It writes fewer rows.


def checksum(source: Source) -> int:
    crc = 0
    for file in source.files(".pbr"):
        crc = zlib.crc32(Path(file).read_bytes(), crc)
    return crc


def destination(matrix: Matrix, setup: Setup) -> Source:
    """Both writers must give the very bytes of the file that the reading benchmark checks."""
    plain = matrix.file(setup)
    url = f"{scratch_folder(setup)}/dataset"
    return Source(
        url, plain.rows, digest=checksum(plain), options={"matrix": replace(matrix, rows=plain.rows)}
    )


@cache
def columns_of(matrix: Matrix) -> dict[str, Any]:
    return matrix.columns(matrix.rows)


def whole_write(run: Callable[[Source], None], source: Source, thorough: bool) -> Pass:
    columns_of(source.options["matrix"])
    start = time.perf_counter()
    run(source)
    seconds = time.perf_counter() - start
    if checksum(source) != source.digest:
        raise WrongOutput("the records differ")
    shutil.rmtree(source.url)
    return Pass(source.rows, seconds)


def ours(source: Source) -> None:
    from unischema_io import write_dataset

    write_dataset(
        columns_of(source.options["matrix"]), source.url, format="recordio-protobuf", progress=False
    )


def sdk(source: Source) -> None:
    Path(source.url).mkdir()
    with open(f"{source.url}/data.pbr", "wb") as file:
        load_sdk().write_numpy_to_dense_tensor(file, *columns_of(source.options["matrix"]).values())


def contenders(name: str, matrix: Matrix) -> list[Contender]:
    smaller = replace(matrix, rows=matrix.rows // SDK_SHARE)
    return [
        Contender(f"ours-{name}", ours, partial(destination, matrix), "ours", ["unischema_io"]),
        Contender(
            f"sdk-{name}", sdk, partial(destination, smaller), environment=SAGEMAKER, title="SageMaker SDK"
        ),
    ]


WORKLOAD = Workload(
    "Write RecordIO-protobuf",
    whole_write,
    [contender for name, matrix in INPUTS.items() for contender in contenders(name, matrix)],
    [Target(f"ours-{name}", [f"sdk-{name}"], 20, label=f"{name} floats") for name in INPUTS],
)
