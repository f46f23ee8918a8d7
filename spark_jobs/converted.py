"""A DataFrame's copy on disk, as trainers use it. It needs no Spark."""

import atexit
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar

from unischema_io.errors import DatasetError
from unischema_io.readers.reader import Reader, open_reader
from unischema_io.schema import Unischema
from unischema_io.storage.folder import DatasetFolder
from unischema_io.writing.removing import remove_folder


@dataclass(eq=False)
class SparkDatasetConverter:
    """What `make_spark_converter` returns. Pickled, it works wherever `cache_dir_url` can be read."""

    PARENT_CACHE_DIR_URL_CONF: ClassVar[str] = "spark.unischema.converter.parentCacheDirUrl"

    cache_dir_url: str
    file_urls: Sequence[str] = field(repr=False)
    dataset_size: int
    schema: Unischema  # Array columns whose cells all have one shape have that shape here.
    folder: DatasetFolder = field(repr=False)
    opening: Mapping[str, Any] = field(repr=False)  # It may hold secrets.
    _is_deleted: bool = field(default=False, init=False, repr=False)

    def __len__(self) -> int:
        return self.dataset_size

    def __bool__(self) -> bool:
        return True

    def make_batch_reader(self, batch_size: int | None = 32, **options: Any) -> Reader:
        """NumPy batches, for one epoch unless `num_epochs` says otherwise. It takes the reader's options."""
        if not self.exists():
            raise DatasetError(
                f"The copy at {self.cache_dir_url} was deleted. Call make_spark_converter again."
            )
        chosen = options.pop("schema_fields", None)
        fields = (self.schema if chosen is None else self.schema.create_schema_view(chosen)).fields
        return open_reader(
            batch_size=batch_size, schema_fields=list(fields.values()), **{**self.opening, **options}
        )

    def make_torch_dataloader(self, batch_size: int = 32, device: Any = None, **options: Any) -> Any:
        """A `DataLoader` over `make_batch_reader(batch_size, **options)`, with or without `with`."""
        from unischema_io.readers.pytorch import DataLoader

        return DataLoader(self.make_batch_reader(batch_size, **options), device=device)

    @contextmanager
    def make_tf_dataset(self, batch_size: int = 32, **options: Any) -> Iterator[Any]:
        """For `with`: a `tf.data.Dataset` over `make_batch_reader(batch_size, **options)`."""
        adapter = import_module("unischema_io.readers.tensorflow")
        with self.make_batch_reader(batch_size, **options) as reader:
            yield adapter.make_tf_dataset(reader)

    def exists(self) -> bool:
        """Whether the copy is still there."""
        return not self._is_deleted and self.folder.latest_version() > 0

    def delete(self) -> None:
        """Remove the copy now, for everyone who shares it. Otherwise that happens when its maker exits."""
        with suppress(DatasetError):  # Someone who shares it was quicker.
            remove_folder(self.folder)
        self._is_deleted = True

    def delete_at_exit(self) -> None:
        """Have this process, and none that is forked from it, remove the copy when it ends."""
        atexit.register(self._delete_if_made_by, os.getpid())

    def _delete_if_made_by(self, process: int) -> None:
        if self._is_deleted or os.getpid() != process:
            return
        try:
            if self.folder.store.is_local:
                self.delete()
            else:  # A remote store needs thread pools, which Python has shut down by now.
                program = "import pickle, sys; pickle.load(sys.stdin.buffer).delete()"
                subprocess.run(
                    [sys.executable, "-c", program], input=pickle.dumps(self), check=True, timeout=120
                )
        except (OSError, subprocess.SubprocessError) as error:
            logging.getLogger("unischema_io").warning("Could not remove %s: %s", self.cache_dir_url, error)
