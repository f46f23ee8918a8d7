"""Plots training on label-sorted data under each `shuffle` setting, for docs/reading.md."""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_digits

from unischema_io import make_batch_reader, write_dataset
from unischema_io.readers.pytorch import DataLoader

COPIES, ROW_GROUPS, BATCH_SIZE = 100, 200, 128
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "shuffling.png"


def write_sorted(url: str, pixels: np.ndarray, labels: np.ndarray) -> None:
    rows = np.argsort(np.tile(labels, COPIES), kind="stable") % len(labels)
    noisy = pixels[rows] + np.random.default_rng(0).normal(0, 0.25, (len(rows), 64)).astype(np.float32)
    megabytes = (noisy.nbytes + 8 * len(rows)) / ROW_GROUPS / 2**20
    write_dataset({"pixels": noisy, "label": labels[rows]}, url, row_group_size_mb=megabytes)


def accuracies(url: str, shuffle: bool | str, pixels: torch.Tensor, labels: torch.Tensor) -> list[float]:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    found = []
    with DataLoader(make_batch_reader(url, BATCH_SIZE, shuffle=shuffle)) as loader:
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["pixels"]), batch["label"]).backward()
            optimizer.step()
            found.append((model(pixels).argmax(1) == labels).float().mean().item())
    return found


def main() -> None:
    torch.set_num_threads(1)
    digits = load_digits()
    pixels, labels = (digits.data / 16).astype(np.float32), digits.target
    held_out = np.arange(len(labels)) % 5 == 0
    test = torch.from_numpy(pixels[held_out]), torch.from_numpy(labels[held_out])
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    with tempfile.TemporaryDirectory() as url:
        write_sorted(url, pixels[~held_out], labels[~held_out])
        for shuffle in ("global", True, False):
            axes.plot(accuracies(url, shuffle, *test), label=f"shuffle={shuffle!r}", linewidth=1.2)
    axes.set(xlabel="Step", ylabel="Held-out accuracy", ylim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
