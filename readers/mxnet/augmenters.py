"""MXNet's own augmenter objects: as our steps where we have them, and colour steps on MXNet's contexts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import image

from unischema_io.readers import augment
from unischema_io.readers.augment import Step, opencv_resampling
from unischema_io.readers.images.colour import EIGENVALUES, EIGENVECTORS


def as_steps(augmenters: Iterable[Any]) -> list[Step] | None:
    """The steps that do the same, or None if there is an augmenter that only MXNet can run."""
    steps: list[Step] = []
    for each in augmenters:
        found = [each] if isinstance(each, Step) else _STEPS.get(type(each), lambda _: None)(each)
        if found is None:
            return None
        steps += found
    return steps


def run_augmenters(augmenters: Sequence[Callable[..., Any]], images: np.ndarray, shape: Any) -> mx.nd.NDArray:
    """Image by image, as MXNet does."""
    batch = mx.nd.zeros((len(images), *shape))
    for row, pixels in enumerate(images):
        if np.ndim(pixels):  # Else the whole batch was skipped.
            result = mx.nd.array(np.atleast_3d(pixels), dtype=pixels.dtype)
            for augmenter in augmenters:
                result = augmenter(result)
            batch[row] = result.transpose((2, 0, 1)).astype(np.float32)
    return batch


def finish_on(
    contexts: Sequence[mx.Context], pixels: mx.nd.NDArray, matrices: mx.nd.NDArray
) -> mx.nd.NDArray:
    """Float32 images with their channels first, on the first context. Each context makes an equal part."""
    rows, height, width = pixels.shape[:3]
    parts = []
    for number, context in enumerate(contexts):
        start, stop = rows * number // len(contexts), rows * (number + 1) // len(contexts)
        if start == stop:
            continue
        images = pixels[start:stop].as_in_context(context).astype(np.float32)
        planes = images.reshape(stop - start, height * width, -1).transpose((0, 2, 1))
        if matrices.size:
            colours = matrices[start:stop].as_in_context(context)
            planes = mx.nd.broadcast_add(mx.nd.batch_dot(colours[:, :, :-1], planes), colours[:, :, -1:])
        parts.append(planes.reshape(stop - start, -1, height, width).as_in_context(contexts[0]))
    return parts[0] if len(parts) == 1 else mx.nd.concat(*parts, dim=0)


def _sized(step: Callable[..., Step]) -> Callable[[Any], list[Step]]:
    return lambda a: [step(a.size[::-1], **opencv_resampling(a.interp))]  # MXNet names the width first.


def _area_crop(a: Any) -> list[Step]:
    areas = a.area if np.ndim(a.area) else (a.area, 1.0)
    return [augment.RandomAreaCrop(a.size[::-1], areas, a.ratio, **opencv_resampling(a.interp))]


def _lighting(a: Any) -> list[Step] | None:
    is_usual = np.allclose(a.eigval, EIGENVALUES) and np.allclose(a.eigvec, EIGENVECTORS)
    return [augment.RandomLighting(a.alphastd)] if is_usual else None


def _normalise(a: Any) -> list[Step] | None:
    mean, std = (np.array(other) if x is None else x.asnumpy() for x, other in ((a.mean, 0), (a.std, 1)))
    is_by_channel = all(each.size == np.atleast_1d(each).shape[-1] for each in (mean, std))
    return [augment.Standardize(mean.ravel().tolist(), std.ravel().tolist())] if is_by_channel else None


_STEPS: dict[type, Callable[[Any], list[Step] | None]] = {
    image.ResizeAug: lambda a: [augment.Resize(a.size, **opencv_resampling(a.interp))],
    image.ForceResizeAug: _sized(augment.Resize),
    image.CenterCropAug: _sized(augment.CenterCropOrZoom),
    image.RandomCropAug: _sized(augment.RandomCropOrZoom),
    image.RandomSizedCropAug: _area_crop,
    image.HorizontalFlipAug: lambda a: [augment.RandomHorizontalFlip(a.p)],
    image.CastAug: lambda a: [] if np.dtype(a.typ) == np.float32 else None,
    image.SequentialAug: lambda a: as_steps(a.ts),
    image.ColorJitterAug: lambda a: as_steps(a.ts),  # They commute, so their random order does not show.
    image.BrightnessJitterAug: lambda a: [augment.RandomBrightness(a.brightness)],
    image.ContrastJitterAug: lambda a: [augment.RandomContrast(a.contrast)],
    image.SaturationJitterAug: lambda a: [augment.RandomSaturation(a.saturation)],
    image.HueJitterAug: lambda a: [augment.RandomHue(a.hue)],
    image.LightingAug: _lighting,
    image.RandomGrayAug: lambda a: [augment.RandomGray(a.p)],
    image.ColorNormalizeAug: _normalise,
}
