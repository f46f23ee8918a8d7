"""Sends a block to a device in one copy, and finishes its images there."""

from collections.abc import Callable, MutableMapping
from copy import copy
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from unischema_io.readers.blocks import Deferred

_ALIGNMENT = 256  # What CUDA's own allocations have, and some kernels count on.


class Shipment:
    """Tensors on their way to a device. With CUDA they are pinned, and copied on `stream` meanwhile."""

    def __init__(self, device: torch.device, stream: torch.cuda.Stream | None = None) -> None:
        self._device, self._stream = device, stream
        self._in_flight: list[torch.Tensor] = []

    def pack(self, arrays: list[np.ndarray]) -> list[torch.Tensor]:
        """Send the arrays in one buffer, and give a tensor for each."""
        *starts, size = accumulate((-(-each.nbytes // _ALIGNMENT) * _ALIGNMENT for each in arrays), initial=0)
        packed = torch.empty(size or 1, dtype=torch.uint8, device="cpu", pin_memory=self._stream is not None)
        memory = packed.numpy()
        for array, start in zip(arrays, starts, strict=True):
            np.ndarray(array.shape, array.dtype, memory, start)[...] = array
        storage = self.send(packed).untyped_storage()
        return [_tensor_in(storage, start, array) for array, start in zip(arrays, starts, strict=True)]

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor on the device. It may be used after `receive`."""
        if self._stream is None or tensor.layout != torch.strided or not tensor.is_cpu:
            return tensor.to(self._device)
        # A new thread is on device 0, and a stream's exit would go back there and give each rank a context.
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            # torch's allocator reuses pinned memory only once the copy out of it has ended.
            sent = tensor.pin_memory().to(self._device, non_blocking=True)
            self._arrival = self._stream.record_event()
        self._in_flight.append(sent)
        return sent

    def receive(self) -> None:
        """Have the caller's stream wait for the copies, and keep their memory from reuse while it works."""
        if self._in_flight:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(self._arrival)
            for tensor in self._in_flight:
                tensor.record_stream(stream)


def finish_images(batch: dict[Any, Any]) -> None:
    """Do what the workers left undone, on the device that holds the pixels."""
    for deferred in [key for key in batch if type(key) is Deferred]:
        batch[deferred.field] = _finished(batch[deferred.field], batch.pop(deferred), deferred)


def _finished(pixels: torch.Tensor, matrices: torch.Tensor, deferred: Deferred) -> torch.Tensor:
    dtype = _torch_dtype(deferred.dtype)
    if not matrices.shape[1] and dtype == pixels.dtype and not deferred.channels_first:
        return pixels
    images = pixels if pixels.ndim == 4 else pixels[..., None]
    images = images.permute(0, 3, 1, 2) if deferred.channels_first else images
    if matrices.shape[1]:
        # A sum of products, since TF32 and autocast would round a matrix product to three digits.
        spread = matrices[:, :, None, None] if deferred.channels_first else matrices[:, None, None]
        *weights, offset = spread.unbind(-1)
        axis = 1 if deferred.channels_first else 3
        planes = images.split(1, axis) if deferred.mixes_channels else (images,)
        if not deferred.mixes_channels:  # One pass over the pixels is enough.
            weights = [matrices.diagonal(0, 1, 2).reshape(offset.shape)]
        images = torch.empty(images.shape, dtype=torch.float32, device=pixels.device)
        for weight, plane in zip(weights, planes, strict=True):
            offset = torch.addcmul(offset, weight, plane, out=images)
        if dtype == torch.uint8:
            images.add_(0.5).clamp_(0, 255)
    images = images.to(dtype).contiguous()
    return images if deferred.channels_first else images.view(pixels.shape)


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """`value` with each tensor in its dicts, lists and tuples changed."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, MutableMapping):
        changed = copy(value)
        changed.update({key: map_tensors(change, item) for key, item in value.items()})
        return changed
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([map_tensors(change, item) for item in value])
    return value


def _tensor_in(storage: torch.UntypedStorage, start: int, like: np.ndarray) -> torch.Tensor:
    # Not a view, which would share its version count with the other columns.
    tensor = torch.empty(0, dtype=_torch_dtype(like.dtype), device=storage.device)
    return tensor.set_(storage, start // like.itemsize, like.shape, ())


@cache
def _torch_dtype(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype
