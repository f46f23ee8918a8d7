"""MXNet's two image iterators, with their arguments, on our decoder."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import mxnet as mx
import numpy as np

from unischema_io.arguments import check_choice, whole_number
from unischema_io.errors import DatasetError
from unischema_io.readers import augment
from unischema_io.readers.adapter import batch_form
from unischema_io.readers.blocks import Block, Deferred
from unischema_io.readers.mxnet.arrays import Rows, as_ndarray, cast, full_batches, mxnet_dtype
from unischema_io.readers.mxnet.augmenters import as_steps, finish_on, run_augmenters
from unischema_io.readers.mxnet.image_sources import ImageSource, Labels, open_images, shard_options
from unischema_io.readers.mxnet.iterator import ReaderIter

_AUGMENTER_OPTIONS = list(inspect.signature(augment.mxnet_steps).parameters)[1:]
_MOOT = "round_batch", "prefetch_buffer", "verbose", "ctx", "shuffle_chunk_size", "shuffle_chunk_seed"


class ImageIter(ReaderIter):
    """`mx.image.ImageIter`, decoded ahead on threads. It takes `CreateAugmenter`'s options and a reader's.

    The parts of `num_parts` cover every row and take the same number of steps. No `.idx` is needed.

    Args:
        path_imgrec: A `.rec` file, or any source of a reader, such as one of our datasets.
        aug_list: Our steps or MXNet's augmenters. With one that we lack, MXNet runs them all, image by image.
        pb_format: The records are `RecordUnit` messages.
        gpu_ctxs: Contexts that share the colour steps. The images then lie on the first.
        image_field, label_field: The fields to read, where a dataset has other names.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: Any = None,
        path_imglist: Any = None,
        path_root: Any = None,
        path_imgidx: Any = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        *,
        pb_format: bool = False,
        gpu_ctxs: Sequence[mx.Context] | mx.Context | None = None,
        image_field: str = "image",
        label_field: str = "label",
        **options: Any,
    ) -> None:
        check_choice("last_batch_handle", last_batch_handle, ("pad", "discard", "roll_over"))
        self.data_shape, self.label_width = tuple(data_shape), whole_number("label_width", label_width, 1)
        self.last_batch_handle = last_batch_handle
        self._contexts = [gpu_ctxs] if isinstance(gpu_ctxs, mx.Context) else list(gpu_ctxs or ())
        self._carried: Rows | None = None
        steps, self._augmenters = _steps(self.data_shape, aug_list, options)
        # With batches of one row, parts can only stay in step by a batch of filler.
        last_batch = "drop" if last_batch_handle == "discard" else "pad" if batch_size == 1 else "keep"
        options = {"last_batch": last_batch, **shard_options(part_index, num_parts), **options}
        options.pop("prefetch_num", None)  # The engine reads as far ahead as `memory_limit` allows.
        if pb_format:
            options["format"] = "mxnet-pb"
        source = ImageSource(
            path_imgrec, path_imgidx, path_imglist, imglist, path_root, image_field, label_field
        )
        reader, labels = open_images(source, self.data_shape[0], steps, {"shuffle": shuffle, **options})
        field = reader.schema.fields[image_field]
        if steps is not None and field.shape != self.data_shape:
            raise ValueError(
                f"The images come in the shape {field.shape}, but data_shape is {self.data_shape}. "
                "It is (channels, height, width)."
            )
        label_dtype = mxnet_dtype(label_field, np.dtype(np.float32), dtype)
        convert = _MakeBatches(batch_size, image_field, labels, self.label_width, label_dtype)
        form = batch_form(reader, convert, batch_size, bool(self._contexts) and field.dtype == np.float32)
        pixels = np.float32 if steps is None else field.dtype.type
        label_shape = (batch_size, label_width) if label_width > 1 else (batch_size,)
        super().__init__(
            reader,
            form,
            [mx.io.DataDesc(data_name, (batch_size, *self.data_shape), pixels)],
            [mx.io.DataDesc(label_name, label_shape, label_dtype.type)],
        )

    def hard_reset(self) -> None:
        """As `reset`, but forget the rows that `roll_over` has kept."""
        self._carried = None
        self.reset()

    def state_dict(self, steps_consumed: int | None = None) -> dict[str, Any]:
        """The position as JSON. Behind other prefetching, say how many batches of this pass were used."""
        if self.last_batch_handle == "roll_over":
            raise ValueError('A state cannot hold the rows that roll over. Pass last_batch_handle="pad".')
        return super().state_dict(steps_consumed)

    def _arranged(self, batches: Iterator[Rows]) -> Iterator[Rows]:
        return self._rolled(batches) if self.last_batch_handle == "roll_over" else _wrapped(batches)

    def _rolled(self, batches: Iterator[Rows]) -> Iterator[Rows]:
        size, carried = self.batch_size, self._carried
        for step, batch in enumerate(batches):
            rows = batch.select(slice(size - batch.padding))
            if carried is not None and len(carried.ids):
                arrays = [np.concatenate(pair) for pair in zip(carried.arrays, rows.arrays, strict=True)]
                rows = Rows(arrays, np.concatenate([carried.ids, rows.ids]), 0)
            is_full = len(rows.ids) >= size
            carried = rows.select(slice(size, None)) if is_full else rows
            if step:  # A look at the first batch changes nothing.
                self._carried = carried
            if is_full:
                yield rows.select(slice(size))
        self._carried = carried

    def _ndarrays(self, rows: Rows) -> list[mx.nd.NDArray]:
        images, *matrices, labels = rows.arrays
        if self._augmenters is not None:
            return [run_augmenters(self._augmenters, images, self.data_shape), as_ndarray(labels)]
        data = as_ndarray(images)
        if matrices:
            data = finish_on(self._contexts, data, as_ndarray(*matrices))
        return [data.as_in_context(self._contexts[0]) if self._contexts else data, as_ndarray(labels)]


class ImageRecordIter(ImageIter):
    """`mx.io.ImageRecordIter`, without rotation, shear, scale ranges, HSL jitter and `mean_img`.

    The last batch is always made up with the epoch's first rows, and every epoch has every row.
    """

    def __init__(
        self,
        path_imgrec: Any,
        data_shape: Sequence[int],
        batch_size: int,
        *,
        resize: int = -1,
        pad: int = 0,
        fill_value: int = 255,
        rand_crop: bool = False,
        random_resized_crop: bool = False,
        min_random_area: float = 1,
        max_random_area: float = 1,
        min_aspect_ratio: float | None = None,
        max_aspect_ratio: float = 0,
        mirror: bool = False,
        rand_mirror: bool = False,
        scale: float = 1,
        inter_method: int = 1,
        dtype: Any = "float32",
        preprocess_threads: int | None = None,
        **options: Any,
    ) -> None:
        options = {name: value for name, value in options.items() if name not in _MOOT}
        size, resampling = data_shape[1:], augment.opencv_resampling(inter_method)
        steps: list[augment.Step] = [augment.Resize(resize, **resampling)] if resize > 0 else []
        if pad and (random_resized_crop or not rand_crop):
            raise ValueError("pad needs rand_crop=True, without random_resized_crop.")
        if random_resized_crop:
            ratios = (
                (min_aspect_ratio, max_aspect_ratio)
                if min_aspect_ratio
                else (1 - max_aspect_ratio, 1 + max_aspect_ratio)
            )
            steps.append(
                augment.RandomAreaCrop(size, (min_random_area, max_random_area), ratios, **resampling)
            )
        elif (min_random_area, max_random_area, min_aspect_ratio, max_aspect_ratio) != (1, 1, None, 0):
            raise ValueError("Ranges of area and aspect ratio need random_resized_crop=True.")
        elif pad:
            steps.append(augment.RandomCrop(size, padding=pad, fill=fill_value))
        else:
            steps.append(
                (augment.RandomCropOrZoom if rand_crop else augment.CenterCropOrZoom)(size, **resampling)
            )
        if mirror or rand_mirror:
            steps.append(augment.RandomHorizontalFlip(1 if mirror else 0.5))
        mean = np.array([options.pop(f"mean_{channel}", 0) for channel in "rgb"])[: data_shape[0]]
        std = np.array([options.pop(f"std_{channel}", 1) for channel in "rgb"])[: data_shape[0]] / scale
        jitter = {
            name: options.pop(name, 0) for name in ("brightness", "contrast", "saturation", "pca_noise")
        }
        if mean.any() or (std != 1).any():
            jitter.update(mean=mean.tolist(), std=std.tolist())
        _, *colour, _ = augment.mxnet_steps(data_shape, **jitter)
        steps += [*colour, augment.Output(dtype, channels_first=True)]
        options.setdefault("workers_count", preprocess_threads)
        super().__init__(batch_size, data_shape, path_imgrec=path_imgrec, aug_list=steps, **options)


@dataclass(frozen=True)
class _MakeBatches:
    """A `Convert`. Its arrays are the images, any deferred colour matrices, and the labels."""

    size: int
    image_field: str
    labels: Labels
    label_width: int
    label_dtype: np.dtype

    def __call__(self, block: Block) -> list[Rows]:
        images = block.columns[self.image_field]
        if np.ma.is_masked(images):
            raise DatasetError(
                f"Field {self.image_field!r} has nulls. Give a predicate that leaves them out."
            )
        matrices = [column for key, column in block.columns.items() if isinstance(key, Deferred)]
        labels = cast("label", _first_labels(self.labels(block), self.label_width), self.label_dtype)
        return full_batches(block, [images, *matrices, labels], self.size)


def _first_labels(labels: np.ndarray, width: int) -> np.ndarray:
    if labels.dtype == object:
        fewest = min((0 if cell is None else np.size(cell) for cell in labels.tolist()), default=width)
        labels = np.array([np.ravel(cell)[:fewest] for cell in labels.tolist()]).reshape(len(labels), fewest)
    labels = labels[:, None] if labels.ndim == 1 else labels
    if labels.shape[1] < width:
        raise DatasetError(f"label_width is {width}, but an image has {labels.shape[1]} labels.")
    return labels[:, :width] if width > 1 else labels[:, 0]


def _steps(shape: Sequence[int], aug_list: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    """Either our steps or the augmenters that MXNet must run. Takes `CreateAugmenter`'s out of `options`."""
    settings = {name: options.pop(name) for name in _AUGMENTER_OPTIONS if name in options}
    if aug_list is None:
        return augment.mxnet_steps(shape, **settings), None
    steps = as_steps(aug_list)
    if steps is None and any(isinstance(each, augment.Step) for each in aug_list):
        raise TypeError("aug_list has an augmenter that only MXNet can run, so it cannot hold our steps too.")
    if steps is None:
        return None, list(aug_list)
    dtype = None
    if steps and isinstance(last := steps[-1], augment.Output):
        steps, dtype = steps[:-1], last.dtype
    return [*steps, augment.Output(dtype or "float32", channels_first=True)], None


def _wrapped(batches: Iterator[Rows]) -> Iterator[Rows]:
    """The batches with the first rows of the pass as their filler, as in MXNet."""
    first = None
    for batch in batches:
        size = len(batch.ids)
        if first is None and batch.padding < size:
            first = batch.select(np.arange(size - batch.padding))  # A copy, since the batch may be changed.
        if first is not None and batch.padding:
            filler = first.select(np.arange(batch.padding) % len(first.ids))
            for array, rows in zip([*batch.arrays, batch.ids], [*filler.arrays, filler.ids], strict=True):
                array[size - batch.padding :] = rows
        yield batch
