"""Folds crops, resizes and flips into as few passes over the pixels as give the same result."""

import numpy as np

from unischema_io._native import MAX_IMAGE_PIXELS
from unischema_io.codecs.faults import refuse
from unischema_io.codecs.image_cells import STAGE_NUMBERS

# The numbers and positions here mirror native/images/stage.h.
FILTERS = {"nearest": 0, "bilinear": 1, "bicubic": 2, "lanczos": 3, "box": 4, "area": 5}
ALIASED_FILTERS = {**FILTERS, "bilinear": 6, "bicubic": 7, "lanczos": 8, "nearest": 9}
PADDINGS = {"constant": 0, "edge": 1, "reflect": 2, "symmetric": 3}
VERTICAL, HORIZONTAL = 0, 1


class _Stage:
    """For every row: cut a box, resize it, and keep a window. Most attributes are (rows, 2): y and x."""

    def __init__(self, sizes: np.ndarray) -> None:
        self.numbers = np.zeros((len(sizes), STAGE_NUMBERS), np.int64)
        axes = self.numbers[:, :14].reshape(-1, 2, 7).transpose(2, 0, 1)
        self.box_start, self.box_size, self.mirror_box, self.resized = axes[:4]
        self.window_start, self.window_size, self.mirror_window = axes[4:]
        self.filter, self.padding, self.fill = self.numbers[:, 14:].T
        self.box_size[:] = self.resized[:] = self.window_size[:] = sizes
        self.has_resize = self.has_crop = self.is_measured = False


class StagePlan:
    """The geometry of a batch. Starts and sizes are (y, x), for each row or for all."""

    def __init__(self, sizes: np.ndarray) -> None:
        self._stages: list[_Stage] = []
        self.sealed = 0  # So many stages take no further step.
        self.sizes = sizes
        self.padded = np.zeros(len(sizes), bool)

    def crop(self, start: np.ndarray, size: np.ndarray, padding: str = "constant", fill: int = 0) -> None:
        """Keep a window, which is padded where it overhangs the image."""
        stage = self._stage(fits=self._can_crop())
        self.padded |= ((start < 0) | (start + size > self.sizes)).any(axis=1)
        stage.window_start[:] = np.where(stage.mirror_window, self.sizes - start - size, start)
        stage.window_size[:] = size
        stage.padding[:], stage.fill[:] = PADDINGS[padding], fill
        stage.has_crop, self.sizes = True, stage.window_size

    def resize(
        self, size: np.ndarray, filters: np.ndarray | int, box: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        """Resize the image, or the box (start, size) inside it."""
        if box and self._can_crop() and self._stages[-1].has_resize:
            self.crop(*box)  # The earlier resize then makes only the pixels that this one reads.
            box = None
        stage = self._stage(fits=self._can_crop() and not self._stages[-1].has_resize)
        if box:
            stage.box_start[:] = np.where(stage.mirror_box, self.sizes - box[0] - box[1], box[0])
            stage.box_size[:] = box[1]
        stage.resized[:] = stage.window_size[:] = size
        stage.filter[:] = filters
        stage.has_resize, self.sizes = True, stage.window_size

    def flip(self, axis: int, rows: np.ndarray) -> None:
        """Mirror the images where `rows` is true."""
        stage = self._stage(fits=self._is_open())
        mirror = stage.mirror_window if stage.has_resize or stage.has_crop else stage.mirror_box
        mirror[:, axis] ^= rows

    def measure(self) -> int:
        """The number of a stage whose result has the mean colour of the image as it is now."""
        self._stage(fits=self._is_open()).is_measured = True
        return len(self._stages) - 1

    def seal(self) -> None:
        """End the stages so far, so that a cache can keep their result."""
        self.sealed = len(self._stages)

    def finish(self) -> np.ndarray | None:
        """The stages as the native library takes them."""
        refuse(
            self.sizes.prod(axis=1, dtype=float) > MAX_IMAGE_PIXELS,
            lambda row: f"the steps make it {self.sizes[row].tolist()}, over {MAX_IMAGE_PIXELS} pixels",
        )
        return np.stack([stage.numbers for stage in self._stages], axis=1) if self._stages else None

    def _is_open(self) -> bool:
        return len(self._stages) > self.sealed

    def _can_crop(self) -> bool:
        return self._is_open() and not (self._stages[-1].has_crop or self._stages[-1].is_measured)

    def _stage(self, fits: bool) -> _Stage:
        # Only the steps decide this, never the images, so a row's pixels do not depend on its batch.
        if not fits:
            self._stages.append(_Stage(self.sizes))
        return self._stages[-1]
