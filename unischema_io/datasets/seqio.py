"""A build as the source of a `seqio.Task`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from unischema_io.datasets.builds.building import build_dataset
from unischema_io.datasets.builds.built import Build
from unischema_io.datasets.builds.config import load_config
from unischema_io.extras import require

seqio: Any = require("seqio", "seqio")


class BuildDataSource(seqio.DataSource):
    """`config` is a Build, or what `build_dataset` takes, which then runs on first use.

    `splits` lists the splits to offer, or maps names to slices: `{"validation": "train[90%:]"}`.
    """

    def __init__(
        self,
        config: Any,
        preprocessor: Any = None,
        splits: Mapping[str, str] | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        self._config, self._preprocessor, self._options = config, preprocessor, options
        names = splits or (config if isinstance(config, Build) else load_config(config).splits)
        self._slices = dict(splits) if isinstance(splits, Mapping) else {name: name for name in names}
        super().__init__(splits=list(self._slices), performs_internal_shuffling=True)

    @cached_property
    def build(self) -> Build:
        """The build that is read."""
        config = self._config
        return (
            config
            if isinstance(config, Build)
            else build_dataset(config, self._preprocessor, **self._options)
        )

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def list_shards(self, split: str) -> Sequence[str]:
        return [self._slices.get(split, split)]

    def num_input_examples(self, split: str) -> int:
        return len(self.build[self._slices.get(split, split)])

    def get_dataset(
        self, split: str = "train", shuffle: bool = True, seed: Any = None, shard_info: Any = None, **_: Any
    ) -> Any:
        """Dicts of tensors. A shard has the same rows in every epoch, so hosts need not agree on a seed."""
        rows = self.build[self._slices.get(split, split)]
        if shard_info is not None:
            rows = rows[shard_info.index :: shard_info.num_shards]
        dataset = rows.to_tf(shuffle=bool(shuffle), seed=None if seed is None else int(seed))
        return dataset.map(lambda row: row._asdict())
