"""Batches of examples that suit each other, such as sequences of similar length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from unischema_io.datasets.stages.base import Stage

Key = Callable[[Any], Any] | str


class DynamicBucket:
    """A batch that is being filled. A subclass says in `assess` which examples may join."""

    def __init__(self, init_example: Any, batch_size: int) -> None:
        self.data, self.batch_size = [init_example], batch_size

    def is_completed(self) -> bool:
        """Whether the batch is ready."""
        return len(self.data) >= self.batch_size

    def assess(self, example: Any) -> bool:
        """Whether the example may join."""
        raise NotImplementedError

    def maybe_append(self, example: Any) -> bool:
        """Add the example if it may join, and say whether it did."""
        if not self.assess(example):
            return False
        self._append(example)
        return True

    def _append(self, example: Any) -> None:
        self.data.append(example)


class DynamicTimeSeriesBucket(DynamicBucket):
    """Keeps the share of padding, and the size of the padded batch, within bounds."""

    def __init__(
        self,
        init_example: Any,
        batch_size: int,
        len_key: Key,
        max_padding_rate: float,
        max_total_size: int | None = None,
    ) -> None:
        super().__init__(init_example, batch_size)
        if not 0 <= max_padding_rate <= 1:
            raise ValueError(f"max_padding_rate must be from 0 to 1, but is {max_padding_rate!r}.")
        self._length, self._least_share = _getter(len_key), 1 - max_padding_rate
        self._most = float("inf") if max_total_size is None else max_total_size
        self._shortest = self._longest = self._length(init_example)

    def is_completed(self) -> bool:
        count = len(self.data)
        return count >= self.batch_size or (count + 1) * self._longest > self._most

    def assess(self, example: Any) -> bool:
        length, share = self._length(example), self._least_share
        fits = length >= self._longest * share and self._shortest >= length * share
        return fits and (len(self.data) + 1) * length <= self._most

    def _append(self, example: Any) -> None:
        self.data.append(example)
        length = self._length(example)
        if length < self._shortest:
            self._shortest = length
        elif length > self._longest:
            self._longest = length


@dataclass(eq=False, repr=False)
class Buckets(Stage):
    open_bucket: Callable[[Any], DynamicBucket]
    expiration: int | None
    most_waiting: int | None
    drop_incomplete: bool
    sort_key: Key | None
    reverse_sort: bool
    indexable, size = False, None

    def __str__(self) -> str:
        return "DynamicBucketDataset()"

    def __iter__(self) -> Iterator[list[Any]]:
        key = None if self.sort_key is None else _getter(self.sort_key)
        for bucket in self._closed():
            if not self.drop_incomplete or bucket.is_completed():
                yield sorted(bucket.data, key=key, reverse=self.reverse_sort) if key else bucket.data

    def _closed(self) -> Iterator[DynamicBucket]:
        opened: list[tuple[int, DynamicBucket]] = []  # Oldest first, each with its first example's number.
        expiration, most, emitted = self.expiration, self.most_waiting, 0
        for number, example in enumerate(self.input):
            for entry in opened:
                if entry[1].maybe_append(example):
                    break
            else:
                opened.append(entry := (number, self.open_bucket(example)))
            if entry[1].is_completed():
                opened.remove(entry)
                emitted += len(entry[1].data)
                yield entry[1]
            while opened and (
                (expiration is not None and number - opened[0][0] >= expiration)
                or (most is not None and number + 1 - emitted > most)
            ):
                emitted += len(opened[0][1].data)
                yield opened.pop(0)[1]
        yield from (bucket for _, bucket in opened)


def _getter(key: Key) -> Callable[[Any], Any]:
    return key if callable(key) else itemgetter(key)
