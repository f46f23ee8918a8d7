"""Steps that change colour. All are affine and none clips, so per image they fold into one matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt

from unischema_io.readers.images.steps import Draws, Step, listed

Levels = float | Sequence[float]
# A linear part and an offset. Each holds for all rows, or has a leading dimension of rows.
Affine = tuple[np.ndarray, Any]

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1, 0.956, 0.621], [1, -0.272, -0.647], [1, -1.107, 1.705]])
_LUMA = _TO_YIQ[0]
_GREY = np.array([0.21, 0.72, 0.07])
# The principal components of ImageNet's colours.
EIGENVALUES = np.array([55.46, 4.794, 1.148])
EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])


class ColourStep(Step):
    """A step that maps every pixel of an image in the same way."""

    needs_mean: ClassVar[bool] = False
    mixes_channels: ClassVar[bool] = True

    def takes(self, channels: int) -> bool:
        """Whether the step is defined for so many channels."""
        return channels == 3

    def affine(self, draws: Draws, mean: np.ndarray) -> Affine:
        """The map of every row. `mean` is (rows, channels), and is the mean colour if `needs_mean`."""
        raise NotImplementedError


def fold_colour(steps: Sequence[tuple[ColourStep, Draws, Any]], rows: int, channels: int) -> np.ndarray:
    """One float32 (channels, channels + 1) matrix a row, whose last column is added.

    A step that needs it comes with the mean of the pixels at its place, as they are without colour steps.
    """
    matrices = np.tile(np.eye(channels, channels + 1), (rows, 1, 1))
    for step, draws, plain_mean in steps:
        mean = matrices[..., -1]
        if step.needs_mean:
            mean = mean + (matrices[..., :-1] * plain_mean[:, None, :]).sum(axis=2)
        linear, offset = step.affine(draws, mean)
        matrices = linear @ matrices
        matrices[..., -1] += offset
    return matrices.astype(np.float32)


@dataclass(frozen=True)
class Standardize(ColourStep):
    """`(x - mean) / std` on levels from 0 to 255, as in MXNet. The defaults are ImageNet's."""

    mean: Levels = (123.68, 116.28, 103.53)
    std: Levels = (58.395, 57.12, 57.375)
    is_random = mixes_channels = False
    _white = 1.0

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            levels = listed(getattr(self, name))
            if not levels or not all(isinstance(n, Real) and np.isfinite(float(n)) for n in levels):
                raise self._refuse(name, "a number, or one for each channel")
            self._set(**{name: tuple(map(float, levels))})
        if 0 in listed(self.std):
            raise self._refuse("std", "other than 0")

    def takes(self, channels: int) -> bool:
        return {np.size(self.mean), np.size(self.std)} <= {1, channels}

    def affine(self, draws: Draws, mean: np.ndarray) -> Affine:
        std = np.array(self.std)
        return np.eye(mean.shape[1]) / (self._white * std), -np.array(self.mean) / std


@dataclass(frozen=True)
class Normalize(Standardize):
    """`(x / 255 - mean) / std`: torchvision's `ToTensor` and `Normalize`, with the channels left last."""

    mean: Levels = 0.0
    std: Levels = 1.0
    _white = 255.0


@dataclass(frozen=True)
class _Jitter(ColourStep):
    amount: float

    def __post_init__(self) -> None:
        self._set(amount=self._number("amount"))

    def _factors(self, draws: Draws) -> np.ndarray:
        return draws.uniform(1 - self.amount, 1 + self.amount)[..., None]


class RandomBrightness(_Jitter):
    """Multiply by a factor within `amount` of 1."""

    mixes_channels = False

    def takes(self, channels: int) -> bool:
        return channels in (1, 3)

    def affine(self, draws: Draws, mean: np.ndarray) -> Affine:
        return self._factors(draws) * np.eye(mean.shape[1]), 0


class RandomContrast(RandomBrightness):
    """Scale the distance from the image's mean luma, by a factor within `amount` of 1."""

    needs_mean = True

    def affine(self, draws: Draws, mean: np.ndarray) -> Affine:
        linear, _ = super().affine(draws, mean)
        return linear, (1 - linear[:, 0, :1]) * (mean * _LUMA).sum(axis=1, keepdims=True)


class RandomSaturation(_Jitter):
    """Scale each pixel's distance from its own luma, by a factor within `amount` of 1."""

    def affine(self, draws: Draws, mean: np.ndarray) -> Affine:
        factors = self._factors(draws)
        return factors * np.eye(3) + (1 - factors) * _LUMA, 0


class RandomHue(_Jitter):
    """Rotate the colours in YIQ space, by up to `amount` half turns either way."""

    def affine(self, draws: Draws, mean: np.ndarray) -> Affine:
        angles = np.pi * draws.uniform(-self.amount, self.amount)[:, 0]
        rotations = np.tile(np.eye(3), (len(angles), 1, 1))
        rotations[:, 1, 1] = rotations[:, 2, 2] = np.cos(angles)
        rotations[:, 2, 1], rotations[:, 1, 2] = np.sin(angles), -np.sin(angles)
        return _FROM_YIQ @ rotations @ _TO_YIQ, 0


class RandomLighting(_Jitter):
    """AlexNet's PCA noise: add ImageNet's principal colours, with normal weights of deviation `amount`."""

    mixes_channels = False

    def affine(self, draws: Draws, mean: np.ndarray) -> Affine:
        weights = draws.normal(3) * self.amount * EIGENVALUES
        return np.eye(3), (weights[:, None, :] * EIGENVECTORS).sum(axis=2)


@dataclass(frozen=True)
class RandomGray(ColourStep):
    """With probability `p`, set all three channels to 0.21 R + 0.72 G + 0.07 B."""

    p: float = 0.5

    def __post_init__(self) -> None:
        self._set(p=self._number("p", 1))

    def affine(self, draws: Draws, mean: np.ndarray) -> Affine:
        return np.where(draws.chance(self.p)[:, None, None], _GREY, np.eye(3)), 0


@dataclass(frozen=True)
class Output(Step):
    """The batch's dtype and layout. As a step it comes last.

    `dtype` is float32, float16, or uint8, which rounds and clips. The default is float32 after a colour step.
    """

    dtype: npt.DTypeLike | None = None
    channels_first: bool = False
    is_random = False

    def __post_init__(self) -> None:
        if self.dtype is not None:
            name = getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch.")
            if name not in ("float32", "float16", "uint8"):
                raise self._refuse("dtype", "float32, float16 or uint8")
            self._set(dtype=name)
