"""Petastorm's mix of readers."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from unischema_io.readers import mixing
from unischema_io.readers.blocks import Form


class WeightedSamplingReader(mixing.WeightedSamplingReader):
    """Without `seed`, NumPy's global generator draws one. Ranks share one, so that they end together."""

    def __init__(
        self, readers: Iterable[Any], probabilities: Iterable[float], seed: int | None = None
    ) -> None:
        readers = list(readers)
        if seed is None:
            seed = 0 if any(reader.shard_count > 1 for reader in readers) else np.random.randint(2**31)
        super().__init__(readers, probabilities, seed)
        self.last_row_consumed = False

    def __next__(self, form: Form | None = None) -> Any:
        try:
            return super().__next__(form)
        except StopIteration:
            self.last_row_consumed = True
            raise

    def next(self) -> Any:
        """The next row or batch."""
        return next(self)

    def reset(self) -> None:
        super().reset()
        self.last_row_consumed = False

    def stop(self) -> None:
        """Stop every reader."""
        self.close()

    def join(self) -> None:
        """Nothing is left to wait for once `stop` has returned."""

    def mix_rows(self) -> None:
        """For loaders with a shuffling queue."""
        for reader in self.readers:
            mix_rows(reader)


def mix_rows(reader: Any) -> None:
    """Do the job of a shuffling queue. A reader of `unischema_io` itself has its own `shuffle`."""
    if hasattr(reader, "mix_rows"):
        reader.mix_rows()
