"""A million JSON lines of a text and a label, built into a dataset in an empty folder."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.environments import WORK, Environment
from benchmarks.inputs import kept
from benchmarks.measures import WrongOutput
from benchmarks.model import Contender, Pass, Setup, Source, Target, Workload

HUGGING_FACE = Environment("huggingface", ["datasets"])

Labels = Callable[[], Any]  # Reads the result back, once the clock has stopped.


def lines(setup: Setup) -> Source:
    rows = setup.rows(1_000_000, 1000)

    def make(folder: Path) -> Source:
        rng = np.random.default_rng(0)
        words = ["".join(map(chr, rng.integers(97, 123, rng.integers(2, 9)))) for _ in range(20_000)]
        labels = rng.integers(0, 5, rows)
        with (folder / "train.jsonl").open("w") as file:
            for label, picks in zip(labels.tolist(), rng.zipf(1.2, (rows, 16)) % len(words), strict=True):
                text = " ".join([words[pick] for pick in picks.tolist()])
                print(json.dumps({"text": text, "label": label}), file=file)
        return Source("", rows, "label", int(labels.sum()))

    return kept(f"json-lines-{rows}", make)


def one_build(run: Callable[[str, str], Labels], source: Source, thorough: bool) -> Pass:
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        start = time.perf_counter()
        read_labels = run(source.files(".jsonl")[0], folder)
        seconds = time.perf_counter() - start
        labels = np.asarray(read_labels())
    if (len(labels), labels.sum()) != (source.rows, source.key_sum):
        raise WrongOutput(f"there are {len(labels)} labels, which add up to {labels.sum()}")
    return Pass(source.rows, seconds)


def ours(path: str, folder: str) -> Labels:
    from unischema_io import build_dataset
    from unischema_io.formats.scanning import forget_scans

    forget_scans()
    config = {"name": "lines", "dataset_urls": path, "features": {"text": "text", "label": "label"}}
    train = build_dataset(config, data_dir=folder, progress=False)["train"]
    return lambda: train.select("label").to_numpy()["label"]


def hugging_face(path: str, folder: str) -> Labels:
    import datasets

    datasets.config.HF_HUB_OFFLINE, datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = True, False
    datasets.disable_progress_bars()
    train = datasets.load_dataset("json", data_files=path, cache_dir=folder, split="train")
    return lambda: train.data["label"]


def bare_parse(path: str, folder: str) -> Labels:
    import pyarrow.json

    table = pyarrow.json.read_json(path)
    return lambda: table["label"]


WORKLOAD = Workload(
    "Build from JSON Lines",
    one_build,
    [
        Contender("ours", ours, lines, "ours", ["unischema_io.datasets"]),
        Contender(
            "datasets",
            hugging_face,
            lines,
            needs=["datasets"],
            environment=HUGGING_FACE,
            title="Hugging Face datasets",
        ),
        Contender("limit", bare_parse, lines, "limit", ["pyarrow.json"], note="parses, and writes nothing"),
    ],
    [Target("ours", ["datasets"], 2)],
)
