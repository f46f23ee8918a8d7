"""While a `materialize_dataset` block is open, PySpark's writes go through it.

No setting of Spark's holds back the deleting that begins an overwrite, so the methods that lead there are
replaced. A write of Parquet to the block's folder becomes part of its job, and other overwrites are refused.
"""

from __future__ import annotations

import inspect
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, partialmethod
from typing import Any

from pyspark.sql import SparkSession

from unischema_io.errors import DatasetError
from unischema_io.spark_jobs.overwrites import Block
from unischema_io.spark_jobs.spark_session import hadoop_path, is_connect
from unischema_io.spark_jobs.staging import append_staged
from unischema_io.storage.folder import claimed_prefix
from unischema_io.storage.paths import lies_in, without_secrets

_WRITES = ("save", "parquet", "csv", "json", "orc", "text", "xml", "insertInto", "saveAsTable")
_BASENAME = "mapreduce.output.basename"
_INSERT_OVERWRITE = re.compile(r"\binsert(?:\s|--[^\n]*\n|/\*.*?\*/)+overwrite\b", re.IGNORECASE | re.DOTALL)

_lock = threading.Lock()
_open_blocks: list[Block] = []
_own_methods: dict[tuple[type, str], Callable[..., Any]] = {}  # Spark's, by class and name.


@contextmanager
def writing_through(block: Block, spark: SparkSession) -> Iterator[None]:
    stand_ins: dict[tuple[Any, str], Callable[..., Any]] = {(type(spark), "sql"): _sql}
    writer_type = type(spark.range(0).write)
    stand_ins |= {(writer_type, name): _write for name in _WRITES if hasattr(writer_type, name)}
    with _lock:
        _open_blocks.append(block)
        for (kind, name), stand_in in stand_ins.items():
            own = _own_methods.setdefault((kind, name), getattr(kind, name))
            setattr(kind, name, partialmethod(stand_in, own))
    try:
        yield
    finally:
        with _lock:
            _open_blocks.remove(block)
            while _own_methods and not _open_blocks:
                (kind, name), own = _own_methods.popitem()
                setattr(kind, name, own)


def _sql(spark: SparkSession, own: Callable[..., Any], /, sqlQuery: str, *args: Any, **keywords: Any) -> Any:
    if _INSERT_OVERWRITE.search(sqlQuery):
        _refuse_unknown_target("INSERT OVERWRITE")
    return own(spark, sqlQuery, *args, **keywords)


def _write(writer: Any, own: Callable[..., None], /, *args: Any, **keywords: Any) -> None:
    call = inspect.signature(own).bind(writer, *args, **keywords)
    given, name = call.arguments, own.__name__
    told = _told(writer)
    for key, value in {**given.get("options", {}), **given}.items():
        if value is not None:
            told[key.lower()] = value
    mode = {True: "overwrite", False: "append"}.get(told.get("overwrite", ""), str(told["mode"]).lower())
    if name in ("insertInto", "saveAsTable"):
        if mode == "overwrite":
            _refuse_unknown_target(f"An overwrite by {name}")
    elif "path" in told and (found := _target(writer._spark, told["path"])):
        block, path, url = found
        is_parquet = "parquet" in (told["format"] if name == "save" else name).lower()
        if is_parquet and lies_in(path, block.folder.root):
            given.pop("mode", None)
            is_dynamic = str(told["partitionoverwritemode"]).lower() == "dynamic"
            return _write_in(block, path, url, mode, is_dynamic, partial(_write_to, own, call), writer)
        if mode == "overwrite" and block.earlier:
            raise _would_delete(block, f"An overwrite of {without_secrets(url)} by {name}")
    return own(writer, *args, **keywords)


def _write_to(own: Callable[..., None], call: inspect.BoundArguments, url: str) -> None:
    if call.arguments.get("path") is not None:
        call.arguments["path"] = url
        return own(*call.args, **call.kwargs)
    writer = call.args[0]
    before = _told(writer).get("path", url)
    writer.option("path", url)
    try:
        return own(*call.args, **call.kwargs)
    finally:
        writer.option("path", before)


def _write_in(
    block: Block,
    path: str,
    url: str,
    mode: str,
    is_dynamic: bool,
    write_to: Callable[[str], None],
    writer: Any,
) -> None:
    spark, write = writer._spark, partial(write_to, url)
    if mode in ("append", "overwrite") and spark.version.startswith("3.") and not is_connect(spark):
        write = partial(append_staged, spark, block.job, url, write_to)
    if mode in ("append", "overwrite") or path != block.folder.root:
        block.register()
    # The files bear the job's name, so they are known as its own from the moment that they appear.
    writer.mode(mode).option(_BASENAME, claimed_prefix(block.job))
    try:
        if mode == "overwrite":
            writer.mode("append").option("mapreduce.fileoutputcommitter.marksuccessfuljobs", True)
            block.overwrite(path, is_dynamic, write)
        else:
            write()
    finally:
        writer.mode(mode).option(_BASENAME, "part")


def _told(writer: Any) -> dict[str, Any]:
    """The mode, format and options so far. A writer has no public way to tell them."""
    spark = writer._spark
    if is_connect(spark):
        mode, format, options = writer._write.mode or "error", writer._write.source, writer._write.options
    else:
        mode = _java_field(writer._jwrite, "curmode", "mode").name()  # Spark 4 has renamed it.
        format, found = (_java_field(writer._jwrite, name) for name in ("source", "extraOptions"))
        options = {key: found.apply(key) for key in ("path", "partitionOverwriteMode") if found.contains(key)}
    return {
        "partitionoverwritemode": spark.conf.get("spark.sql.sources.partitionOverwriteMode"),
        **{key.lower(): value for key, value in options.items()},
        "mode": mode,
        "format": format or spark.conf.get("spark.sql.sources.default"),
    }


def _java_field(instance: Any, *names: str) -> Any:
    kinds = instance.getClass(), instance.getClass().getSuperclass()
    field = next(field for kind in kinds for field in kind.getDeclaredFields() if field.getName() in names)
    field.setAccessible(True)
    return field.get(instance)


def _target(spark: Any, url: str) -> tuple[Block, str, str] | None:
    """The block that Spark's write to `url` touches, the path in its store, and the URL to give Spark.

    Of several, it is the innermost of this thread.
    """
    in_full = url if is_connect(spark) else _as_spark_takes(spark, url)
    for block in sorted(_open_blocks, key=lambda block: block.thread == threading.get_ident())[::-1]:
        if path := block.path_of(in_full):
            # A server of Spark Connect cannot be asked how it takes a bare path, so it gets none.
            is_unsure = is_connect(spark) and block.folder.store.is_local
            return block, path, f"file:{block.folder.store.resolve(url)}" if is_unsure else url
        if (path := block.path_of(url)) and lies_in(path, block.folder.root):
            raise DatasetError(
                f"Spark takes {without_secrets(url)} for {without_secrets(in_full)}, and materialize_dataset "
                f"for {block.folder.store.url(path)}. Give both a whole URL without escapes."
            )
    return None


def _as_spark_takes(spark: Any, url: str) -> str:
    """Hadoop goes by `fs.defaultFS` and the JVM's working folder, and reads `~` and `%` as they stand."""
    path = spark._jvm.org.apache.hadoop.fs.Path(url)
    if path.toUri().getScheme() is None:
        path = hadoop_path(spark, url)[1].makeQualified(path)
    return path.toUri().getPath() if path.toUri().getScheme() == "file" else path.toString()


def _refuse_unknown_target(what: str) -> None:
    """Only Spark's catalog knows where a table lies, so the block's own thread overwrites none."""
    for block in list(_open_blocks):
        if block.earlier and block.thread == threading.get_ident():
            raise _would_delete(block, what)


def _would_delete(block: Block, what: str) -> DatasetError:
    return DatasetError(
        f"{what} would delete before it writes, so a failure could lose the data at {block.folder.url}. "
        'Overwrite that with df.write.parquet(url, "overwrite"), and anything else outside the block.'
    )
