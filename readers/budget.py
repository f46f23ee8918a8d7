"""How `memory_limit` is divided."""

from dataclasses import dataclass

_MB = 2**20


@dataclass(frozen=True)
class Budget:
    """Two windows take a quarter, decoded batches a quarter, and open streams up to half."""

    limit: int

    @property
    def window_bytes(self) -> int:
        return self.limit // 8

    @property
    def prefetch_bytes(self) -> int:
        return self.limit // 4

    @property
    def mask_bytes(self) -> int:
        return self.limit // 16

    def stream_bytes(self, columns: int) -> int:
        """What an open stream holds: for each column a page and a dictionary, and a batch of rows."""
        return min(4 * _MB + columns * 3 * _MB // 2, self.limit // 2)

    def batch_rows(self, columns: int, rows: int, size: int) -> int:
        """How many rows to read at a time from a piece whose columns take `size` bytes."""
        stream = self.stream_bytes(columns)
        return max(1, rows if size <= stream else rows * (stream // 6) // size)
