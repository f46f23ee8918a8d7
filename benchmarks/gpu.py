"""Times the way from JPEG files to a model on a GPU. It needs CUDA and torchvision.

Run `python -m benchmarks.gpu`, or name some of its parts. Each figure is printed as a line of JSON.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice, repeat
from typing import Any

import torch

from benchmarks.inputs import clicks
from benchmarks.inputs.photos import PHOTOS, SIDE
from benchmarks.measures import Batch
from benchmarks.model import CORES, Setup
from benchmarks.workloads.jpeg import PillowPhotos, random_box
from unischema_io import augment, make_batch_reader
from unischema_io.readers.pytorch import DataLoader

BATCH_SIZE, EPOCHS, WARM_UP_STEPS = 256, 3, 16
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GEOMETRY = [augment.RandomResizedCrop(SIDE), augment.RandomHorizontalFlip()]
SETUP = Setup()


def ours(epochs: int, **options: Any) -> Generator[Batch, None, None]:
    steps = {"image": [*GEOMETRY, augment.Normalize(MEAN, STD)]}
    reader = make_batch_reader(
        PHOTOS.dataset(SETUP).url, BATCH_SIZE, augment=steps, num_epochs=epochs, **options
    )
    with DataLoader(reader, device="cuda") as loader:
        yield from loader


def normalised(batches: Iterable[Batch]) -> Iterator[Batch]:
    mean, std = (255 * torch.tensor(levels, device="cuda") for levels in (MEAN, STD))
    for batch in batches:
        images, labels = (batch[name].cuda(non_blocking=True) for name in ("image", "label"))
        yield {"image": (images - mean).div_(std), "label": labels}


def pillow(epochs: int) -> Iterator[Batch]:
    photos = PillowPhotos(PHOTOS.files(SETUP).files(".jpg") * epochs)
    return normalised(
        torch.utils.data.DataLoader(photos, BATCH_SIZE, True, num_workers=CORES, pin_memory=True)
    )


def nvjpeg(epochs: int, resizes: bool = True) -> Iterator[Batch]:
    from torchvision.io import decode_jpeg

    def resized(image: torch.Tensor) -> torch.Tensor:
        left, top, right, bottom = random_box(image.shape[2], image.shape[1])
        crop = image[None, :, top:bottom, left:right].float()
        return torch.nn.functional.interpolate(crop, (SIDE, SIDE), mode="bilinear", antialias=True)

    warnings.filterwarnings("ignore", "The given buffer is not writable")
    reader = make_batch_reader(PHOTOS.dataset(SETUP).url, BATCH_SIZE, decode=False, num_epochs=epochs)
    with DataLoader(reader) as loader:
        for batch in loader:
            files = [torch.frombuffer(file, dtype=torch.uint8) for file in batch["image"]]
            images = decode_jpeg(files, device="cuda")
            if resizes:
                stacked = torch.cat(list(map(resized, images))).permute(0, 2, 3, 1).contiguous()
                yield from normalised([{"image": stacked, "label": batch["label"]}])
            else:
                yield batch


def rate(batches: Iterable[Batch], step: Callable[[Batch], None] = lambda _: None) -> int:
    """Rows a second, until the GPU has done its work too."""
    torch.cuda.synchronize()
    rows, start = 0, time.perf_counter()
    for batch in batches:
        step(batch)
        rows += len(batch["label"])
    torch.cuda.synchronize()
    return round(rows / (time.perf_counter() - start))


def report(part: str, contender: str, rates: Iterable[int]) -> None:
    print(json.dumps({"part": part, "contender": contender, "rows_a_second": list(rates)}), flush=True)


def feeding() -> None:
    """Whole passes, from opening the data to normalised images on the device."""
    for contender in (ours, pillow):
        rate(islice(contender(1), WARM_UP_STEPS))
        report("feeding", contender.__name__, (rate(contender(EPOCHS)) for _ in range(2)))


def decoding_on_the_gpu() -> None:
    report("nvjpeg", "decode alone", (rate(nvjpeg(1, resizes=False)) for _ in range(2)))
    report("nvjpeg", "with crop and resize", (rate(nvjpeg(1)) for _ in range(2)))


def training(name: str, steps: int, with_cache: bool = False) -> None:
    """Steady training in bfloat16, beside the same on one batch that stays on the device."""
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.get_model(name).to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(batch: Batch) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            scores = model(batch["image"].permute(0, 3, 1, 2))
            loss = torch.nn.functional.cross_entropy(scores, batch["label"].long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def steady(batches: Iterator[Batch], steps: int = steps) -> int:
        rate(islice(batches, WARM_UP_STEPS), step)
        return rate(islice(batches, steps), step)

    resident = next(ours(1))
    for _ in range(2):
        report(name, "resident", [steady(repeat(resident), steps // 4)])
        report(name, "ours", [steady(ours(100))])
    if with_cache:
        with closing(ours(100, cache_type="memory", cache_decoded=True)) as cached:
            rate(islice(cached, 2 * PHOTOS.dataset(SETUP).rows // BATCH_SIZE))
            report(name, "ours, later epochs", [steady(cached)])
    report(name, "pillow", [steady(pillow(10), steps // 4)])


def table() -> None:
    """The Table workload, left in memory and sent to the device."""

    def read(device: str | None) -> Iterator[Batch]:
        reader = make_batch_reader(clicks.dataset(SETUP).url, clicks.BATCH_SIZE, num_epochs=EPOCHS)
        with DataLoader(reader, device=device) as loader:
            yield from loader

    clicks.dataset(SETUP)
    for device in ("cpu", "cuda"):
        report("table", device, (rate(read(device)) for _ in range(2)))


PARTS = {
    "feeding": feeding,
    "resnet50": partial(training, "resnet50", 128),
    "resnet18": partial(training, "resnet18", 256, with_cache=True),
    "table": table,
    "nvjpeg": decoding_on_the_gpu,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"default: all of {', '.join(PARTS)}")
    parts = [PARTS[name] for name in parser.parse_args().parts]
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "cores": CORES, "torch": torch.__version__}))
    for part in parts:
        part()
