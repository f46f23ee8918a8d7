"""A pipeline in memory: 200,000 small dicts are shuffled, mapped, filtered and batched."""

import importlib
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from benchmarks.measures import WrongOutput
from benchmarks.model import Contender, Pass, Setup, Source, Target, Workload


def examples(setup: Setup) -> Source:
    return Source("", setup.rows(200_000, 4))


def pipeline(library: str, data: dict[str, Any]) -> Iterable[list[Any]]:
    ds = importlib.import_module(library).new(data).shuffle(True, np.random.RandomState(0))
    return ds.map(lambda x: {**x, "twice": 2 * x["id"]}).filter(lambda x: x["id"] % 4).batch(32)


def one_pass(run: Callable[[Any], Iterable[list[Any]]], source: Source, thorough: bool) -> Pass:
    data = {f"key{i}": {"id": i, "path": f"audio/{i}.wav", "length": i % 997} for i in range(source.rows)}
    start = time.perf_counter()
    total = sum(example["twice"] for batch in run(data) for example in batch)
    seconds = time.perf_counter() - start
    if total != sum(2 * i for i in range(source.rows) if i % 4):
        raise WrongOutput(f"the examples add up to {total}")
    return Pass(source.rows, seconds)


def ours(data: Any) -> Iterable[list[Any]]:
    return pipeline("unischema_io.datasets", data)


def peer(data: Any) -> Iterable[list[Any]]:
    return pipeline("lazy_dataset", data)


WORKLOAD = Workload(
    "Lazy pipeline",
    one_pass,
    [
        Contender("ours", ours, examples, "ours", ["unischema_io.datasets"]),
        Contender("lazy_dataset", peer, examples, needs=["lazy_dataset"]),
    ],
    [Target("ours", ["lazy_dataset"], 1, limit="")],
)
