"""JPEG files like ImageNet's, made from the photos that scikit-image and scikit-learn ship."""

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.inputs import kept, written_by_us
from benchmarks.loops import prefetched
from benchmarks.measures import tally
from benchmarks.model import CORES, Setup, Source

SIDE = 224
BATCH_SIZE = 64
ORIGINALS = {
    "skimage": [
        *["data/astronaut.png", "data/chelsea.png", "data/coffee.png", "data/hubble_deep_field.jpg"],
        *["data/ihc.png", "data/motorcycle_left.png", "data/rocket.jpg"],
    ],
    "sklearn": ["datasets/images/china.jpg", "datasets/images/flower.jpg"],
}


def label_of(ids: Any) -> Any:
    """One of 1,000 classes, in no order that a row group's statistics would reveal."""
    return (ids * ids * 7919 + ids * 2654435761) % 1000003 % 1000


def id_of(file: str) -> int:
    return int(Path(file).stem)


def expecting(ids: np.ndarray) -> Source:
    source = Source("", random_shapes={"image": (SIDE, SIDE, 3)})
    return tally(source, [{"id": ids, "label": label_of(ids)}])


def originals() -> list[Any]:
    from PIL import Image

    packages = {name: spec for name in ORIGINALS if (spec := importlib.util.find_spec(name))}
    files = [Path(spec.origin).parent / file for name, spec in packages.items() for file in ORIGINALS[name]]
    if not files:
        raise ModuleNotFoundError("The photos come from scikit-image: pip install scikit-image")
    return [Image.open(file).convert("RGB") for file in files]


@dataclass(frozen=True)
class Photos:
    name: str
    size: tuple[int, int]
    rows_per_core: int
    quality: int

    def files(self, setup: Setup) -> Source:
        """A folder of files, each named by its id."""
        rows = setup.rows(self.rows_per_core * CORES, BATCH_SIZE)

        def make(folder: Path) -> Source:
            photos, side = originals(), 2 * max(self.size)
            grain = np.random.default_rng(0).integers(0, 13, (side, side, 1), np.uint8).repeat(3, axis=2)
            list(prefetched(lambda index: self._save(folder, index, photos, grain), range(rows)))
            return expecting(np.arange(rows))

        return kept(f"{self.name}-{rows}", make)

    def dataset(self, setup: Setup, copies: int = 1) -> Source:
        """The same bytes in a dataset of ours, `copies` times over."""
        from unischema_io import CompressedImageCodec, Unischema, UnischemaField

        files = self.files(setup).files(".jpg") * copies
        fields = [
            UnischemaField("id", np.int64, ()),
            UnischemaField("label", np.int32, ()),
            UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("jpeg")),
        ]

        def rows() -> Iterator[dict[str, Any]]:
            for index, file in enumerate(files):
                yield {"id": index, "label": label_of(index), "image": Path(file).read_bytes()}

        expected = expecting(np.arange(len(files)))
        return written_by_us(setup, self.name, expected, rows, schema=Unischema(self.name, fields))

    def _save(self, folder: Path, index: int, photos: Sequence[Any], grain: np.ndarray) -> None:
        from PIL import Image, ImageChops

        random = np.random.default_rng(index)
        photo = photos[index % len(photos)]
        long, short = self.size[0], round(self.size[1] * random.uniform(0.88, 1.12))
        width, height = (short, long) if random.random() < 0.25 else (long, short)
        zoom = min(photo.width / width, photo.height / height) * random.uniform(0.7, 1)
        left = random.uniform(0, photo.width - width * zoom)
        top = random.uniform(0, photo.height - height * zoom)
        box = (left, top, left + width * zoom, top + height * zoom)
        photo = photo.resize((width, height), Image.Resampling.BICUBIC, box)
        # Enlarged photos are smooth. Grain brings their entropy, and so their decoding time, to a camera's.
        y, x = random.integers(0, long, 2)
        photo = ImageChops.add(photo, Image.fromarray(grain[y : y + height, x : x + width]))
        photo.save(folder / f"{index:07}.jpg", quality=self.quality)


PHOTOS = Photos("photos", (500, 375), rows_per_core=1024, quality=97)
LARGE_PHOTOS = Photos("large-photos", (2000, 1500), rows_per_core=128, quality=92)
