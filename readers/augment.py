"""Image augmentation: the steps that a reader's `augment` option takes.

    augment={"image": [augment.RandomResizedCrop(224), augment.RandomHorizontalFlip()]}

A step with torchvision's name has its meaning. The others are MXNet's, and its colour steps do not clip.
"""

from collections.abc import Sequence
from typing import Any

from unischema_io.readers.images.colour import (
    Normalize,
    Output,
    RandomBrightness,
    RandomContrast,
    RandomGray,
    RandomHue,
    RandomLighting,
    RandomSaturation,
    Standardize,
)
from unischema_io.readers.images.geometry import (
    CenterCrop,
    CenterCropOrZoom,
    RandomAreaCrop,
    RandomCrop,
    RandomCropOrZoom,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from unischema_io.readers.images.steps import Step

__all__ = [
    "CenterCrop",
    "CenterCropOrZoom",
    "Normalize",
    "Output",
    "RandomAreaCrop",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomCropOrZoom",
    "RandomGray",
    "RandomHorizontalFlip",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomSaturation",
    "RandomVerticalFlip",
    "Resize",
    "Standardize",
    "Step",
    "mxnet_steps",
]

_OPENCV_FILTERS = {
    0: "nearest",
    1: "bilinear",
    2: "bicubic",
    3: "area",
    4: "lanczos",
    9: "auto",
    10: "random",
}


def mxnet_steps(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Step]:
    """The steps of MXNet's `CreateAugmenter`, from its arguments. They give float32, channels first."""
    if len(data_shape) != 3:
        raise ValueError(f"data_shape must be (channels, height, width), not {data_shape!r}")
    if rand_resize and not rand_crop:
        raise ValueError("rand_resize=True needs rand_crop=True")
    resampling = opencv_resampling(inter_method)
    crop = RandomAreaCrop if rand_resize else RandomCropOrZoom if rand_crop else CenterCropOrZoom
    steps: list[Step] = [Resize(resize, **resampling)] if resize > 0 else []
    steps.append(crop(data_shape[1:], **resampling))
    if rand_mirror:
        steps.append(RandomHorizontalFlip())
    # MXNet shuffles the first three. They commute, so their order does not show.
    amounts = {
        RandomBrightness: brightness,
        RandomContrast: contrast,
        RandomSaturation: saturation,
        RandomHue: hue,
        RandomLighting: pca_noise,
        RandomGray: rand_gray,
    }
    steps += [step(amount) for step, amount in amounts.items() if amount]
    if mean is not None or std is not None:
        steps.append(Standardize(_levels(mean, Standardize.mean, 0), _levels(std, Standardize.std, 1)))
    return [*steps, Output("float32", channels_first=True)]


def opencv_resampling(inter_method: int) -> dict[str, Any]:
    """The keywords that make a step resample as this OpenCV code does."""
    if inter_method not in _OPENCV_FILTERS:
        raise ValueError(f"inter_method must be one of {list(_OPENCV_FILTERS)}, not {inter_method!r}")
    return {"interpolation": _OPENCV_FILTERS[inter_method], "antialias": False}


def _levels(given: Any, if_true: Any, if_absent: float) -> Any:
    return if_true if given is True else if_absent if given is None or given is False else given
