"""Everything that happens to gathered rows before they are handed out: decoding, then each option's stage."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from unischema_io.readers.blocks import Block, Convert, Form, LateItems
from unischema_io.readers.decode import Decoder
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.pool import Pool
from unischema_io.readers.prefetch import Finished, Task
from unischema_io.readers.processes import Offload
from unischema_io.readers.shaping import FillNulls, PadRagged
from unischema_io.readers.transforms import Transform
from unischema_io.schema import Unischema


class Output(NamedTuple):
    """What the consumer of a pass wants."""

    convert: Convert
    for_rows: bool
    seed: int
    defers_colour: bool = False
    is_row_reader: bool = False  # Its transform gets rows, also where an adapter takes batches.
    only_cuts: bool = False

    @classmethod
    def of(cls, form: Form, seed: int, is_row_reader: bool) -> "Output":
        return cls(form.convert, not form.batched, seed, form.defers_colour, is_row_reader, form.only_cuts)


class Finisher:
    def __init__(
        self,
        stored: Unischema,
        options: ReaderOptions,
        describe_row: Callable[[int], str],
        diagnostics: Diagnostics,
        offload: Offload,
    ) -> None:
        self._diagnostics = diagnostics
        self._decoder = Decoder(stored, options, describe_row, diagnostics, offload)
        self.decoders = [(stored, self._decoder)]
        self.schema = self._decoder.schema
        self._transform = None
        if options.transform_spec is not None:
            self._transform = Transform(self.schema, options.transform_spec, describe_row, offload)
            self.schema = self._transform.schema
        self._block_stages: list[Callable[[Block], Block]] = []
        self._batch_stages: list[Callable[[Block], Block]] = []
        if options.fill_nulls is not None:
            self._add(self._block_stages, FillNulls(self.schema, options.fill_nulls))
        if options.pad:
            self._add(self._batch_stages, PadRagged(self.schema, options.pad))

    def finish(self, output: Output, batch: pa.RecordBatch, task: Task, pool: Pool) -> Finished:
        """An item for each step of the task, and the bytes that they hold."""
        blocks = self.shape(output, self.decode(output, batch, task, pool), task)
        size = sum(block.bytes for block in blocks)
        if output.only_cuts and len(blocks) == 1 and LateItems.suit(blocks[0], output.for_rows):
            return LateItems(blocks[0], output.convert), size
        with self._diagnostics.timing("convert"):
            return [item for block in blocks for item in output.convert(block)], size

    def decode(self, output: Output, batch: pa.RecordBatch, task: Task, pool: Pool) -> Block:
        # A transform may look at an image, which must then be finished first.
        defers = output.defers_colour and self._transform is None
        for_rows = output.for_rows or (
            output.is_row_reader and bool(self._transform and self._transform.calls)
        )
        with self._diagnostics.timing("decode"):
            return self._decoder.decode(
                batch, task.sizes, output.seed, task.epoch, pool.share, for_rows, defers
            )

    def shape(self, output: Output, block: Block, task: Task, keeps_rows: bool = False) -> list[Block]:
        """The block after each option's stage, perhaps in parts. `keeps_rows` refuses another row count."""
        with self._diagnostics.timing("transform"):
            blocks = [block]
            if self._transform is not None:
                blocks = self._transform(block, output.is_row_reader, output.for_rows, keeps_rows)
            for stage in self._block_stages:
                blocks = list(map(stage, blocks))
            if self._batch_stages:
                blocks = [step for part in blocks for step in part.steps()]
            for stage in self._batch_stages:
                blocks = list(map(stage, blocks))
            if task.repeats or task.borrowed:
                blocks = [blocks[0].padded(task.repeats, task.borrowed)]
            return blocks

    def _add(self, stages: list[Callable[[Block], Block]], stage: Any) -> None:
        stages.append(stage)
        self.schema = stage.schema
