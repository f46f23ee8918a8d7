"""Everything that happens to gathered rows before they are handed out: decoding, then each option's stage."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from unischema_io.readers.blocks import Block, Convert
from unischema_io.readers.decode import Decoder
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.pool import Pool
from unischema_io.readers.prefetch import Task
from unischema_io.readers.shaping import FillNulls, PadRagged
from unischema_io.schema import Unischema


class Output(NamedTuple):
    """What the consumer of a pass wants."""

    convert: Convert
    for_rows: bool
    seed: int
    defers_colour: bool = False


class Finisher:
    def __init__(
        self,
        stored: Unischema,
        options: ReaderOptions,
        describe_row: Callable[[int], str],
        diagnostics: Diagnostics,
    ) -> None:
        self._diagnostics = diagnostics
        self.decoder = Decoder(stored, options, describe_row, diagnostics)
        self.schema = self.decoder.schema
        self._block_stages: list[Callable[[Block], Block]] = []
        self._batch_stages: list[Callable[[Block], Block]] = []
        if options.fill_nulls is not None:
            self._add(self._block_stages, FillNulls(self.schema, options.fill_nulls))
        if options.pad:
            self._add(self._batch_stages, PadRagged(self.schema, options.pad))

    def finish(self, output: Output, batch: pa.RecordBatch, task: Task, pool: Pool) -> tuple[list[Any], int]:
        """An item for each step of the task, and the bytes that they hold."""
        defers = output.defers_colour and not self._needs_colour
        with self._diagnostics.timing("decode"):
            block = self.decoder.decode(
                batch, task.sizes, output.seed, task.epoch, pool.share, output.for_rows, defers
            )
        with self._diagnostics.timing("transform"):
            for stage in self._block_stages:
                block = stage(block)
            blocks = list(block.steps()) if self._batch_stages else [block]
            for stage in self._batch_stages:
                blocks = list(map(stage, blocks))
            if task.repeats or task.borrowed:
                blocks = [blocks[0].padded(task.repeats, task.borrowed)]
        with self._diagnostics.timing("convert"):
            items = [item for block in blocks for item in output.convert(block)]
            return items, sum(block.bytes for block in blocks)

    @property
    def _needs_colour(self) -> bool:
        """Whether a stage may look at an image, which must then be finished first."""
        stages = self._block_stages + self._batch_stages
        return not all(isinstance(stage, FillNulls | PadRagged) for stage in stages)

    def _add(self, stages: list[Callable[[Block], Block]], stage: Any) -> None:
        stages.append(stage)
        self.schema = stage.schema
