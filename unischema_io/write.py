"""The front door for writing."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from unischema_io.errors import EncodeError
from unischema_io.schema import Unischema
from unischema_io.storage.store import Location, open_store
from unischema_io.writing.job import WriteJob
from unischema_io.writing.local import LocalEngine
from unischema_io.writing.task import PartitionResult, WriteSummary, WriteTask


class Engine(Protocol):
    """Runs `write_partition` wherever the data is."""

    def infer_schema(self) -> Unischema: ...

    def run(
        self, task: WriteTask, *, shuffle: bool, seed: int | None, progress: bool | None
    ) -> list[PartitionResult]: ...


def write_dataset(
    data: Any,
    url: Location,
    schema: Unischema | None = None,
    *,
    format: str = "parquet",
    mode: str = "error",
    partition_by: str | Sequence[str] = (),
    shuffle: bool = False,
    seed: int | None = None,
    row_group_size_mb: float | None = None,
    compression: str | None = "auto",
    storage_options: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> WriteSummary:
    """Check `data` against a schema and write it as a dataset. Readers see all of it or none of it.

        write_dataset({"id": np.arange(100), "x": np.ones((100, 8), np.float32)}, "data/points")

    Args:
        data: an iterable of dicts, a dict of arrays, a pandas frame, anything with an Arrow stream, a reader,
            a Spark DataFrame or RDD, or a Dask DataFrame or Bag. Spark and Dask write on their executors.
        url: a folder, as a path or any fsspec URL.
        schema: without one, an append uses the dataset's and any other write infers one.
        format: the format of the files.
        mode: what to do if there is data already: "error", "append", "overwrite" or "ignore".
        partition_by: fields whose values become `field=value` folders. An append keeps the dataset's.
        shuffle: whether to mix the rows across the whole input. Otherwise their order is kept.
        seed: makes the shuffle repeatable.
        row_group_size_mb: the size of a row group in memory. The default is 4, and more for many columns.
        compression: "auto" chooses for each column. Else a Parquet codec such as "zstd", or None.
        storage_options: passed to fsspec, such as an S3 endpoint and keys. They are never stored.
        progress: whether to show a progress bar. By default there is one on a terminal.

    Raises:
        EncodeError: a value would not come back unchanged. It names the field and the row.
        SchemaError: an append does not fit the dataset.
        DatasetError: `mode` does not allow what is at `url`.
    """
    if schema is not None and not isinstance(schema, Unischema):
        raise TypeError(f"schema must be a Unischema or None, not a {type(schema).__name__}")
    engine = _engine_for(data)
    job = WriteJob.begin(
        url,
        engine.infer_schema if schema is None else schema,
        format=format,
        mode=mode,
        partition_by=partition_by,
        row_group_size_mb=row_group_size_mb,
        compression=compression,
        storage_options=storage_options,
    )
    if job is None:
        store, root = open_store(url, storage_options)
        return WriteSummary(store.url(root))
    try:
        results = engine.run(job.task, shuffle=shuffle, seed=seed, progress=progress)
        return job.commit(results, retried=not isinstance(engine, LocalEngine))
    except BaseException as error:
        job.abort()
        if isinstance(error, EncodeError) and schema is None and "Pass a schema" not in str(error):
            origin = "the dataset's or an inferred one" if mode == "append" else "an inferred one"
            error.args = (f"{str(error).rstrip('.')}. Pass a schema to choose the fields: this is {origin}.",)
        raise


def _engine_for(data: Any) -> Engine:
    packages = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if "pyspark" in packages:
        from unischema_io.spark_jobs.spark import SparkEngine

        return SparkEngine(data)
    if packages & {"dask", "dask_expr"}:
        from unischema_io.spark_jobs.dask import DaskEngine

        return DaskEngine(data)
    return data if isinstance(data, LocalEngine) else LocalEngine(data)
