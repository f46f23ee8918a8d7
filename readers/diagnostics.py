"""Counts what a reader does, so that a user can see what holds it up."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# In pipeline order. "wait" is the consumer's time, and the others are summed over the workers.
STAGES = ("select", "read", "shuffle", "decode", "transform", "convert")


class Diagnostics:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds = dict.fromkeys((*STAGES, "wait"), 0.0)
        self._counts = Counter(
            dict.fromkeys(("row_groups_pruned", "rows_skipped", "cache_hits", "cache_misses"), 0)
            | dict.fromkeys(("decoded_cache_hits", "decoded_cache_misses"), 0)
        )
        self._fills: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            with self._lock:
                self._seconds[stage] += time.perf_counter() - started

    def count(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[name] += amount

    def sample_queue(self, name: str, ready: int, size: int) -> None:
        """Note how much of a queue's work was done by the time that it was needed."""
        with self._lock:
            self._fills[name][0] += ready / size
            self._fills[name][1] += 1

    def report(self) -> dict[str, Any]:
        with self._lock:
            return {
                "seconds": dict(self._seconds),
                "slowest_stage": max(STAGES, key=self._seconds.__getitem__),
                "queue_fill": {name: total / samples for name, (total, samples) in self._fills.items()},
                **self._counts,
            }
