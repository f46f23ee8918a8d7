"""The loader: the reader's own workers make the tensors and send them to the device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import torch

from unischema_io.readers.adapter import Adapter, as_reader, batch_form
from unischema_io.readers.blocks import Block
from unischema_io.readers.pytorch.device import Shipment, finish_images, map_tensors
from unischema_io.readers.pytorch.tensors import as_dicts, as_row_dicts, with_padding
from unischema_io.readers.readable import Readable

Collate = Callable[[list[dict[str, Any]]], Any]


class DataLoader(Adapter):
    """Yields a reader's batches as dicts of tensors. Each pass is a new epoch.

    Text, decimals and structs come as lists, ragged cells as lists of tensors, and sparse fields as CSR.

    Args:
        batch_size: Replaces the reader's own. A row reader's is 1.
        collate_fn: Makes a batch from a list of rows, each a dict of NumPy values. It runs on the workers.
        device: Where the tensors should be. They are copied ahead of their use, and images are given their
            colour steps, dtype and layout there.
    """

    batch_sampler = None  # Lightning expects one wherever there is a `sampler`.

    def __init__(
        self,
        reader: Readable,
        batch_size: int | None = None,
        collate_fn: Collate | None = None,
        device: torch.device | str | int | None = None,
    ) -> None:
        target = _resolve(device)
        self._ships = target is not None
        defers_colour = self._ships and collate_fn is None
        stream = torch.cuda.Stream(target) if target is not None and target.type == "cuda" else None
        convert = MakeBatches(pads(reader), collate_fn, target, stream)
        form = batch_form(reader, convert, batch_size, defers_colour)
        super().__init__(reader, form._replace(only_cuts=collate_fn is None and not self._ships))

    def __iter__(self) -> Iterator[Any]:
        items = super().__iter__()
        return map(self._receive, items) if self._ships else items

    @property
    def sampler(self) -> "EpochSetter":
        """For `loader.sampler.set_epoch(epoch)`, which Lightning and loops written for DDP call."""
        return EpochSetter(self)

    def _receive(self, item: Any) -> Any:
        if isinstance(item, dict):  # An NGram's window. An offset without fields has nothing to receive.
            return {offset: part and self._receive(part) for offset, part in item.items()}
        batch, shipment = item
        shipment.receive()
        if self.form.defers_colour:
            finish_images(batch)
        return batch


@dataclass(frozen=True)
class EpochSetter:
    loader: DataLoader

    def set_epoch(self, number: int) -> None:
        """A trainer's epoch is a pass, with `num_epochs` of the reader's. An endless one only goes on."""
        reader = self.loader.reader
        if reader.options.num_epochs is not None or number > getattr(reader, "epoch", reader.first_epoch):
            self.loader.set_epoch(number * (reader.options.num_epochs or 1))


@dataclass(frozen=True)
class MakeBatches:
    """A `Convert`. With a device, each batch comes with its `Shipment`."""

    pads: bool
    collate_fn: Collate | None = None
    device: torch.device | None = None
    stream: torch.cuda.Stream | None = None

    def __call__(self, block: Block) -> list[Any]:
        if self.collate_fn is not None:
            return [self._collated(self.collate_fn, step) for step in block.steps()]
        if self.device is None:
            with torch.inference_mode(False):  # The consumer's thread may be in that mode only for now.
                return self._marked(as_dicts(block), block)
        shipment = Shipment(self.device, self.stream)
        return list(zip(self._marked(as_dicts(block, shipment.pack), block), repeat(shipment)))

    def _collated(self, collate_fn: Collate, step: Block) -> Any:
        rows = as_row_dicts(replace(step, sizes=[1] * step.sizes[0]))
        [batch] = self._marked([collate_fn(rows)], step)
        if self.device is None:
            return batch
        shipment = Shipment(self.device, self.stream)
        return map_tensors(shipment.send, batch), shipment

    def _marked(self, batches: list[Any], block: Block) -> list[Any]:
        if not self.pads:
            return batches
        return list(map(with_padding, batches, [*repeat(0, len(batches) - 1), block.padding]))


def pads(reader: Readable) -> bool:
    return as_reader(reader).options.last_batch == "pad"


def _resolve(device: torch.device | str | int | None) -> torch.device | None:
    """The device with its index, which a worker thread could not ask for. None where nothing need move."""
    if device is None or torch.device(device).type == "cpu":
        return None
    return torch.empty(0, device=device).device
