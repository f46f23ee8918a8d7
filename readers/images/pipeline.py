"""Decodes and augments a column of images, reading only the pixels that the steps keep."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io._native import apply_colour
from unischema_io.arrays import allocate
from unischema_io.codecs import codec_for
from unischema_io.codecs.base import Share, work_alone
from unischema_io.codecs.columns import objects
from unischema_io.codecs.faults import refuse
from unischema_io.codecs.image import CompressedImageCodec
from unischema_io.codecs.image_cells import CachedRows, ImageCells, around_nulls, new_batch, with_channels
from unischema_io.fields import UnischemaField
from unischema_io.readers.images.colour import ColourStep, Output, fold_colour
from unischema_io.readers.images.geometry import GeometryStep, RandomCrop
from unischema_io.readers.images.stages import StagePlan
from unischema_io.readers.images.steps import Draws, Step

# Raise this when the same steps give other pixels, or their file changes, so that caches start afresh.
_PIXELS_VERSION = 2


class ImagePipeline:
    """The steps of one field, checked against it. Thread-safe and picklable.

    `field` describes what `run` gives. `dtype` and `channels_first` say the same to whoever finishes
    `run_deferred`. In both, `keys[i]` is the only source of row i's random draws. `cached` changes
    no pixel.
    """

    def __init__(self, field: UnischemaField, steps: Step | Iterable[Step]) -> None:
        self.steps = _checked_steps(field, steps)
        self._source = field
        fixed = [isinstance(step, GeometryStep) and not step.is_random for step in self.steps]
        self._fixed_steps = [*fixed, False].index(False)
        size = field.shape[:2]
        for step in self.steps:
            if isinstance(step, GeometryStep):
                size = step.output_size(size)
        self._pixel_shape = (*size, *field.shape[2:])
        colour = [step for step in self.steps if isinstance(step, ColourStep)]
        self._has_colour, self.mixes_channels = bool(colour), any(step.mixes_channels for step in colour)
        output = self.steps[-1] if self.steps and isinstance(self.steps[-1], Output) else Output()
        self.dtype = np.dtype(output.dtype or (np.float32 if self._has_colour else field.dtype))
        self.channels_first = bool(output.channels_first)
        self.field = field._replace(
            numpy_dtype=self.dtype, shape=self._laid_out(self._pixel_shape), codec=None
        )

    @property
    def cache_key(self) -> str:
        """Names the pixels after the leading steps that are not random. It is the same in every process."""
        source, steps = self._source, self.steps[: self._fixed_steps]
        return f"pixels {_PIXELS_VERSION} {source.dtype} {source.shape} {codec_for(source)} {steps}"

    def run(
        self, column: pa.Array, keys: np.ndarray, share: Share = work_alone, cached: CachedRows | None = None
    ) -> np.ndarray:
        """The column as a batch holds it. Raises `CellError` for a bad image."""

        def render(present: pa.Array, rows: Any) -> np.ndarray:
            rendered = self._render(present, keys[rows], share, cached and cached.select(rows))
            return self.finish(*rendered, share)

        return around_nulls(column, render)

    def run_deferred(
        self, column: pa.Array, keys: np.ndarray, share: Share = work_alone, cached: CachedRows | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """As `run`, but leaves colour, dtype and layout to the caller, such as a GPU.

        Gives uint8 pixels with the channels last and, if there are colour steps, float32 matrices of shape
        (rows, channels, channels + 1). A pixel becomes `matrix[:, :-1] @ pixel + matrix[:, -1]`.
        """
        channels = with_channels(self._pixel_shape)[2]
        matrices = np.zeros((len(column), channels, channels + 1), np.float32) if self._has_colour else None

        def render(present: pa.Array, rows: Any) -> np.ndarray:
            pixels, found = self._render(present, keys[rows], share, cached and cached.select(rows))
            if matrices is not None:
                matrices[rows] = found
            return pixels

        return around_nulls(column, render), matrices

    def finish(
        self, pixels: np.ndarray, matrices: np.ndarray | None, share: Share = work_alone
    ) -> np.ndarray:
        """Do on the CPU what `run_deferred` left, for images that are not null."""
        if matrices is None and self.dtype == self._source.dtype and not self.channels_first:
            return pixels
        colours = (
            fold_colour([], len(pixels), with_channels(self._pixel_shape)[2])
            if matrices is None
            else matrices
        )
        if pixels.dtype == object:
            out = objects(
                [allocate(self._laid_out(image.shape), self.dtype) for image in pixels], len(pixels)
            )
        else:
            out = allocate((len(pixels), *self._laid_out(pixels.shape[1:])), self.dtype)

        def convert(images: np.ndarray, colour: np.ndarray, target: np.ndarray) -> None:
            shape = len(images), *with_channels(images.shape[1:])
            apply_colour(images.reshape(shape), colour, self.channels_first, target)

        def work(start: int, stop: int) -> None:
            if pixels.dtype != object:
                return convert(pixels[start:stop], colours[start:stop], out[start:stop])
            for row in range(start, stop):
                convert(pixels[row][None], colours[row][None], out[row])
            return None

        if len(pixels):
            share(work, len(pixels))
        return out

    def _laid_out(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (with_channels(shape)[2], *shape[:2]) if self.channels_first else shape

    def _cells(self, column: pa.Array, share: Share) -> ImageCells:
        codec = codec_for(self._source)
        if isinstance(codec, CompressedImageCodec):
            return ImageCells.of_files(self._source, column)
        cells = ImageCells.of_arrays(self._source, codec.decode_column(self._source, column, share))
        refuse(cells.shapes.min(axis=1) < 1, lambda _: "the image is empty")
        return cells

    def _render(
        self, column: pa.Array, keys: np.ndarray, share: Share, cached: CachedRows | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        cells = self._cells(column, share)
        plan, colour = self._plan(cells.shapes[:, :2], np.asarray(keys, np.uint64), seals=bool(cached))
        stages = plan.finish()
        needs_means = stages is not None and any(step.needs_mean for step, _, _ in colour)
        means = np.empty((*stages.shape[:2], 4)) if stages is not None and needs_means else None
        shapes = np.column_stack([plan.sizes, cells.shapes[:, 2]])
        pixels, memory, starts = new_batch(self._pixel_shape, shapes, cells.dtype)
        cached = cached and cached._replace(fixed_stages=plan.sealed)
        cells.render_into(memory, starts, share, stages, means, cached)
        if not colour:
            return pixels, None
        channels = with_channels(self._pixel_shape)[2]
        measured = [
            (step, draws, None if means is None else means[:, at, :channels]) for step, draws, at in colour
        ]
        return pixels, fold_colour(measured, len(column), channels)

    def _plan(
        self, sizes: np.ndarray, keys: np.ndarray, seals: bool
    ) -> tuple[StagePlan, list[tuple[ColourStep, Draws, int]]]:
        """The geometry, and each colour step with its draws and the stage whose mean colour it needs."""
        plan = StagePlan(sizes)
        colour: list[tuple[ColourStep, Draws, int]] = []
        random_steps = 0
        for number, step in enumerate(self.steps, 1):
            draws = Draws(keys, random_steps)
            random_steps += step.is_random
            if isinstance(step, GeometryStep):
                step.plan(plan, draws)
            elif isinstance(step, ColourStep):
                if not colour:
                    plan.padded[:] = False
                colour.append((step, draws, plan.measure() if step.needs_mean else 0))
            if seals and number == self._fixed_steps:
                plan.seal()
        if colour:
            refuse(plan.padded, lambda _: "a crop pads this image after a colour step. Put the crop first")
        return plan, colour


def _checked_steps(field: UnischemaField, given: Step | Iterable[Step]) -> tuple[Step, ...]:
    steps = tuple(given) if isinstance(given, Iterable) else (given,)
    where = f"augment[{field.name!r}]"
    for step in steps:
        if not isinstance(step, GeometryStep | ColourStep | Output):
            raise TypeError(
                f"{where}: {step!r} is not a step of unischema_io.augment. "
                "Use transform_spec for a function of your own"
            )
    channels = with_channels(field.shape)[2] if len(field.shape) in (2, 3) else 0
    is_image = channels in (1, 2, 3, 4) and field.dtype == np.uint8
    if not is_image and (steps or channels == 0):
        raise ValueError(
            f"{where}: the field is {field.dtype_name} of shape {field.shape}, but steps take uint8 images "
            "of shape (height, width), or (height, width, channels) with a stated 1 to 4 channels"
        )
    after_colour = False
    for place, step in enumerate(steps, 1):
        if isinstance(step, Output) and place < len(steps):
            raise ValueError(f"{where}: Output must be the last step")
        if isinstance(step, RandomCrop) and after_colour and np.any(step.padding):
            raise ValueError(f"{where}: a RandomCrop with padding must come before the colour steps")
        if (isinstance(step, ColourStep) and not step.takes(channels)) or (
            isinstance(step, RandomCrop) and np.size(step.fill) not in (1, channels)
        ):
            raise ValueError(f"{where}: {step!r} does not fit an image with {channels} channel(s)")
        after_colour |= isinstance(step, ColourStep)
    return steps
