"""Steps that crop, resize and flip. Each plans a whole batch at once, and touches no pixel."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from unischema_io.codecs.faults import refuse
from unischema_io.readers.images.stages import (
    ALIASED_FILTERS,
    FILTERS,
    HORIZONTAL,
    PADDINGS,
    VERTICAL,
    StagePlan,
)
from unischema_io.readers.images.steps import Draws, Step, listed

Size = int | Sequence[int]
Box = tuple[np.ndarray, np.ndarray]

_SIDES = range(1, 1 << 16)
_ATTEMPTS = 10
_PILLOW_FILTERS = {"0": "nearest", "1": "lanczos", "2": "bilinear", "3": "bicubic", "4": "box"}
_RANDOM_FILTERS = ("nearest", "bilinear", "bicubic", "area", "lanczos")


class GeometryStep(Step):
    """A step that moves pixels."""

    def plan(self, stages: StagePlan, draws: Draws) -> None:
        """Add this step for every row."""
        raise NotImplementedError

    def output_size(self, size: tuple[Any, ...]) -> tuple[Any, ...]:
        """Height and width after the step, with None where they vary."""
        return size


class _Sized(GeometryStep):
    size: Any

    def __post_init__(self) -> None:
        self._set(size=(self._sides() * 2)[:2])

    def output_size(self, size: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.size

    def _sides(self) -> tuple[int, ...]:
        return self._integers(
            "size", (1, 2), _SIDES, f"an integer from 1 to {_SIDES[-1]}, or (height, width)"
        )


class _Resampling(_Sized):
    interpolation: Any
    antialias: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_filter()

    def _check_filter(self) -> None:
        # As in torchvision, an integer is one of Pillow's constants. Both libraries' enumerations have names.
        given = getattr(self.interpolation, "name", self.interpolation)
        name = _PILLOW_FILTERS.get(str(given), str(given).lower().removesuffix("_exact"))
        if name not in (names := [*FILTERS, "auto", "random"]):
            raise self._refuse("interpolation", f"one of {', '.join(map(repr, names))}")
        self._set(interpolation=name, antialias=bool(self.antialias))

    def _resize(self, stages: StagePlan, draws: Draws, size: np.ndarray, box: Box | None = None) -> None:
        codes = FILTERS if self.antialias else ALIASED_FILTERS
        filters: Any = codes.get(self.interpolation)
        if self.interpolation == "random":
            choices = np.array([codes[name] for name in _RANDOM_FILTERS])
            filters = choices[draws.uniform(0, len(choices))[:, 0].astype(int)]
        elif self.interpolation == "auto":
            before = box[1] if box else stages.sizes
            cases = [(size > before).all(axis=1), (size < before).all(axis=1)]
            filters = np.select(cases, [codes["bicubic"], codes["area"]], codes["bilinear"])
        stages.resize(size, filters, box)


@dataclass(frozen=True)
class Resize(_Resampling):
    """Resize to (height, width), or the shorter side to one number with the longer at most `max_size`."""

    size: Size
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        sides = self._sides()
        self._set(size=sides if len(sides) == 2 else sides[0])
        self._check_filter()
        if self.max_size is not None:
            allowed = range(sides[0] + 1, 1 << 31) if len(sides) == 1 else range(0)
            self._set(max_size=self._integers("max_size", (1,), allowed, "above a size of one number")[0])

    @property
    def is_random(self) -> bool:
        return self.interpolation == "random"

    def plan(self, stages: StagePlan, draws: Draws) -> None:
        self._resize(stages, draws, self._targets(stages.sizes))

    def output_size(self, size: tuple[Any, ...]) -> tuple[Any, ...]:
        if isinstance(self.size, tuple):
            return self.size
        return (None, None) if None in size else tuple(self._targets(np.array([size]))[0].tolist())

    def _targets(self, sizes: np.ndarray) -> np.ndarray:
        if isinstance(self.size, tuple):
            return np.array(self.size)
        targets = sizes * self.size // sizes.min(axis=1, keepdims=True)
        if self.max_size:
            longer = targets.max(axis=1, keepdims=True)
            targets = np.maximum(targets * np.minimum(longer, self.max_size) // longer, 1)
        return targets


@dataclass(frozen=True)
class CenterCrop(_Sized):
    """Keep the middle. An image that is too small is padded with black."""

    size: Size
    is_random = False

    def plan(self, stages: StagePlan, draws: Draws) -> None:
        spare = stages.sizes - self.size
        stages.crop(
            np.where(spare < 0, -(-spare // 2), np.rint(spare / 2)).astype(np.int64), np.array(self.size)
        )


@dataclass(frozen=True)
class RandomCrop(_Sized):
    """Keep a random window of the padded image.

    `padding` is one number, (left and right, top and bottom) or (left, top, right, bottom).
    `padding_mode` is `"constant"`, which uses `fill`, `"edge"`, `"reflect"` or `"symmetric"`.
    """

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Size = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(padding=0 if self.padding is None else self.padding)
        padding = self._integers("padding", (1, 2, 4), range(_SIDES.stop), "1, 2 or 4 integers, 0 or more")
        fill = self._integers(
            "fill", (1, 2, 3, 4), range(256), "a level from 0 to 255, or one for each channel"
        )
        self._set(padding=(padding * 4)[:4], fill=fill)
        if self.padding_mode not in PADDINGS:
            raise self._refuse("padding_mode", f"one of {', '.join(map(repr, PADDINGS))}")

    def plan(self, stages: StagePlan, draws: Draws) -> None:
        left, top, right, bottom = listed(self.padding)
        spare = stages.sizes + np.array([top + bottom, left + right]) - self.size
        missing = np.maximum(-spare, 0)
        refuse(
            missing.any(axis=1) & (not self.pad_if_needed),
            lambda row: (
                f"the image is {tuple(stages.sizes[row].tolist())}, too small for RandomCrop({self.size}). "
                "Pass pad_if_needed=True, or Resize first"
            ),
        )
        start = draws.up_to(spare + 2 * missing) - missing - (top, left)
        fill = int.from_bytes(bytes((listed(self.fill) * 4)[:4]), "little")
        stages.crop(start, np.array(self.size), self.padding_mode, fill)


@dataclass(frozen=True)
class RandomResizedCrop(_Resampling):
    """Resize a random box, with a share `scale` of the image's area and a width over height in `ratio`."""

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(scale=self._bounds("scale"), ratio=self._bounds("ratio"))
        if not self.ratio[0]:
            raise self._refuse("ratio", "above 0")

    def plan(self, stages: StagePlan, draws: Draws) -> None:
        sizes = stages.sizes
        area = draws.uniform(self.scale[0], self.scale[1], _ATTEMPTS) * sizes.prod(axis=1, keepdims=True)
        ratio = np.exp(draws.uniform(np.log(self.ratio[0]), np.log(self.ratio[1]), _ATTEMPTS))
        heights, widths = np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))
        fits = (heights > 0) & (heights <= sizes[:, :1]) & (widths > 0) & (widths <= sizes[:, 1:])
        first = np.arange(len(sizes)), fits.argmax(axis=1)
        drawn, found = np.column_stack([heights[first], widths[first]]), fits[first][:, None]
        box = np.where(found, drawn, self._fallback(sizes)).astype(np.int64)
        start = np.where(found, draws.up_to(sizes - box), (sizes - box) // 2)
        self._resize(stages, draws, np.array(self.size), (start, box))

    def _fallback(self, sizes: np.ndarray) -> np.ndarray:
        """The central box for an image that no attempt fitted."""
        widest = np.column_stack([sizes[:, 1] / self.ratio[0], sizes[:, 0] * self.ratio[1]])
        return np.clip(np.rint(widest), 1, sizes)

    def _bounds(self, name: str) -> tuple[float, ...]:
        pair = listed(getattr(self, name))
        if (
            len(pair) != 2
            or not all(isinstance(n, Real) for n in pair)
            or not 0 <= pair[0] <= pair[1] < np.inf
        ):
            raise self._refuse(name, "(lowest, highest)")
        return tuple(map(float, pair))


@dataclass(frozen=True)
class RandomAreaCrop(RandomResizedCrop):
    """MXNet's random sized crop: as `RandomResizedCrop`, but falling back on `CenterCropOrZoom`."""

    interpolation: Any = "bicubic"

    def _fallback(self, sizes: np.ndarray) -> np.ndarray:
        return _shrunk_to_fit(self.size, sizes)


@dataclass(frozen=True)
class CenterCropOrZoom(_Resampling):
    """MXNet's centre crop. On a small image the window shrinks, keeping its aspect, and is then enlarged."""

    size: Size
    interpolation: Any = "bicubic"
    antialias: bool = True

    @property
    def is_random(self) -> bool:
        return self.interpolation == "random"

    def plan(self, stages: StagePlan, draws: Draws) -> None:
        box = _shrunk_to_fit(self.size, stages.sizes)
        self._resize(stages, draws, np.array(self.size), (self._start(stages.sizes - box, draws), box))

    def _start(self, spare: np.ndarray, draws: Draws) -> np.ndarray:
        return spare // 2


@dataclass(frozen=True)
class RandomCropOrZoom(CenterCropOrZoom):
    """MXNet's random crop: as `CenterCropOrZoom`, at a random place."""

    is_random = True

    def _start(self, spare: np.ndarray, draws: Draws) -> np.ndarray:
        return draws.up_to(spare)


@dataclass(frozen=True)
class RandomHorizontalFlip(GeometryStep):
    """Swap left and right, with probability `p`."""

    p: float = 0.5
    _axis = HORIZONTAL

    def __post_init__(self) -> None:
        self._set(p=self._number("p", 1))

    def plan(self, stages: StagePlan, draws: Draws) -> None:
        stages.flip(self._axis, draws.chance(self.p))


@dataclass(frozen=True)
class RandomVerticalFlip(RandomHorizontalFlip):
    """Swap top and bottom, with probability `p`."""

    _axis = VERTICAL


def _shrunk_to_fit(size: Size, sizes: np.ndarray) -> np.ndarray:
    """The window `size`, scaled down where it exceeds the image. The order of operations is MXNet's."""
    height, width = listed(size)
    heights = np.minimum(sizes[:, 0], height)
    widths = width * heights / height
    heights = np.where(sizes[:, 1] < widths, heights * sizes[:, 1] / widths, heights)
    return np.maximum(np.column_stack([heights, np.minimum(widths, sizes[:, 1])]).astype(np.int64), 1)
