"""MLIO's image options, as the augmentation steps that do the same."""

from collections.abc import Mapping
from typing import Any

from unischema_io.readers.images.geometry import CenterCropOrZoom, Resize

_NAMES = ("resize", "image_dimensions", "to_rgb")


def with_sizing_steps(keywords: Mapping[str, Any]) -> Mapping[str, Any]:
    """A reader's keywords, with `resize` and `image_dimensions` moved from `format_options` to `augment`."""
    rest = dict(keywords.get("format_options") or {})
    if not any(name in rest for name in _NAMES):
        return keywords
    resize, dimensions, to_rgb = (rest.pop(name, None) for name in _NAMES)
    if to_rgb is not None and not to_rgb:
        raise ValueError("Images are always RGB, so to_rgb cannot be False. For BGR, take image[..., ::-1].")
    steps: list[Any] = [Resize(resize, antialias=False)] if resize else []
    if dimensions is not None:
        if len(dimensions) != 3:
            raise ValueError(f"image_dimensions must be (channels, height, width), but is {dimensions!r}.")
        steps.append(CenterCropOrZoom(dimensions[1:], "bilinear", antialias=False))
        rest |= {} if dimensions[0] == 3 else {"channels": dimensions[0]}
    augment = dict(keywords.get("augment") or {})
    if steps:
        augment["image"] = [*steps, *augment.get("image", ())]
    return {**keywords, "format_options": rest, "augment": augment or None}
