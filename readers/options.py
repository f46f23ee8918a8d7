"""The options of both readers, defined and checked once."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from unischema_io.arguments import check_choice, did_you_mean, whole_number
from unischema_io.readers.image_sizing import with_sizing_steps

# The options that say where a source is, and which of its versions. An open catalog has settled them.
WHERE = ("format", "format_options", "storage_options", "filesystem", "version")


@dataclass(frozen=True, repr=False)  # No repr, since storage_options may hold secrets.
class ReaderOptions:
    """The keywords of `make_reader` and `make_batch_reader`. docs/reading.md describes each."""

    # What
    schema_fields: Any = None
    predicate: Any = None
    filters: Any = None
    rowgroup_selector: Any = None
    skip_rows: int = 0
    max_rows: int | None = None
    sample_ratio: float | None = None
    # Where
    format: str | None = None
    format_options: Mapping[str, Any] | None = None
    storage_options: Mapping[str, Any] | None = None
    filesystem: Any = None
    version: int | None = None
    # Order
    shuffle: bool | Literal["row-groups", "global"] = True
    seed: int | None = 0
    num_epochs: int | None = 1
    # Ranks
    cur_shard: int | Literal["auto"] | None = None
    shard_count: int | None = None
    last_batch: Literal["keep", "drop", "pad"] = "keep"
    reshard_each_epoch: bool = True
    # Values
    decode: bool = True
    with_row_id: bool | str = False
    augment: Mapping[str, Sequence[Any]] | None = None
    transform_spec: Any = None
    fill_nulls: Any = None
    pad: Mapping[str, Any] | None = None
    on_bad_rows: Literal["raise", "skip"] = "raise"
    # Resources
    reader_pool_type: Literal["thread", "process", "dummy"] = "thread"
    workers_count: int | None = None
    memory_limit: int = 2 * 2**30
    # Cache
    cache_type: Literal["memory", "local-disk"] | None = None
    cache_location: str | os.PathLike[str] | None = None
    cache_size_limit: int | None = None
    cache_decoded: bool = False

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "ReaderOptions":
        known = [field.name for field in fields(cls)]
        for name in keywords.keys() - known:
            if name == "batch_size":
                raise TypeError("make_reader yields rows and takes no batch_size. Use make_batch_reader.")
            raise TypeError(f"Unknown option {name!r}. {did_you_mean(name, [*known, 'batch_size'])}")
        return cls(**with_sizing_steps(keywords))

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        for name, least in _WHOLE_NUMBERS.items():
            value = getattr(self, name)
            if value is not None or name in ("skip_rows", "memory_limit"):
                object.__setattr__(self, name, whole_number(name, value, least))
        if isinstance(self.schema_fields, Iterator):  # Each twin of the reader looks at them again.
            object.__setattr__(self, "schema_fields", list(self.schema_fields))
        if self.sample_ratio is not None and not 0 < self.sample_ratio <= 1:
            raise ValueError(f"sample_ratio must be above 0 and at most 1, but is {self.sample_ratio!r}.")
        for name in ("augment", "pad"):
            if not isinstance(getattr(self, name), Mapping | None):
                raise TypeError(f"{name} must be a dict whose keys are field names.")
        if self.augment and not self.decode:
            raise ValueError("augment works on decoded images, so it cannot go with decode=False.")
        self._settle_cache()

    def _settle_cache(self) -> None:
        if self.cache_location is not None:
            if self.cache_type == "memory":
                raise ValueError(
                    'A memory cache has no cache_location. Drop it, or pass cache_type="local-disk".'
                )
            if not isinstance(self.cache_location, str | os.PathLike) or "://" in str(self.cache_location):
                raise ValueError("cache_location must be the path of a local folder.")
            object.__setattr__(self, "cache_type", "local-disk")
        if self.shuffle == "global":
            if not self.reshard_each_epoch:
                raise ValueError(
                    'shuffle="global" deals rows anew in each epoch. Drop reshard_each_epoch=False.'
                )
            object.__setattr__(self, "cache_type", self.cache_type or "memory")
        for name in ("cache_decoded", "cache_size_limit"):
            if getattr(self, name) and not self.cache_type:
                raise ValueError(
                    f'{name} needs a cache. Pass cache_type="local-disk" or cache_type="memory".'
                )
        if self.cache_decoded and not self.decode:
            raise ValueError("cache_decoded keeps decoded images, so it cannot go with decode=False.")


_CHOICES = {
    "shuffle": (True, False, "row-groups", "global"),
    "last_batch": ("keep", "drop", "pad"),
    "on_bad_rows": ("raise", "skip"),
    "reader_pool_type": ("thread", "process", "dummy"),
    "cache_type": (None, "memory", "local-disk"),
}
_WHOLE_NUMBERS = {
    "skip_rows": 0,
    "max_rows": 0,
    "seed": None,
    "num_epochs": 1,
    "shard_count": 1,
    "workers_count": 1,
    "memory_limit": 2**20,
    "cache_size_limit": 1,
}
