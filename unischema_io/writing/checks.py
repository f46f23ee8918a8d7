"""Whether a write may go ahead: what is at the destination, and whether the new rows fit it."""

import pyarrow as pa

from unischema_io.errors import INDEX, DatasetError, SchemaError
from unischema_io.formats import writer_for
from unischema_io.schema import Unischema
from unischema_io.storage.commits import Commit, Description
from unischema_io.storage.folder import DatasetFolder, is_note
from unischema_io.storage.listing import describe_paths
from unischema_io.storage.manifest import Manifest
from unischema_io.storage.partitions import check_partition_field
from unischema_io.writing.evolution import merge_schemas, schema_difference
from unischema_io.writing.task import WriteTask


class DatasetExistsError(DatasetError, FileExistsError):
    """The destination of a write with `mode="error"` holds data."""


def is_free(folder: DatasetFolder, mode: str, head: Commit | None) -> bool:
    """Whether a job may start a dataset here. Raises unless `mode` asks to do nothing instead."""
    if mode == "overwrite" or not (head and head.description):
        tree = folder.store.walk(folder.root)
        if [file.path for file in tree.files] == [folder.root]:
            raise DatasetError(f"{folder.url} is a file, and a dataset is a folder. Choose another name.")
        others = [file.path for file in folder.split_by_owner(tree.files)[1]]
        if mode in ("append", "overwrite"):
            entries = Manifest(folder, head, head.description).entries if head and head.description else ()
            if foreign := [path for path in others if not is_note(path, entries)]:
                remedy = f"take them in with {INDEX}" if mode == "append" else "delete them yourself"
                raise DatasetError(
                    f"Cannot {mode} at {folder.url}: it holds files that another tool wrote, which "
                    f"unischema-io never deletes or hides ({describe_paths(folder.store, foreign)}). "
                    f"Choose another folder, or {remedy}."
                )
            return True
        if not others:
            return True
    if mode == "ignore":
        return False
    raise already_exists(folder)


def already_exists(folder: DatasetFolder) -> DatasetError:
    return DatasetExistsError(
        f'{folder.url} already exists and holds data. Pass mode="append" or '
        'mode="overwrite", or choose another folder.'
    )


def ended(folder: DatasetFolder) -> DatasetError:
    return DatasetError(
        f"This write to {folder.url} is over: it has finished or failed, or an overwrite or a repair "
        "has stopped it. No row of this attempt was added."
    )


def check_row_group_size(row_group_size_mb: float | None) -> None:
    if row_group_size_mb is not None and not 0 < row_group_size_mb <= 1024:
        raise ValueError(f"row_group_size_mb must be above 0 and at most 1024, not {row_group_size_mb}")


def check_layout(task: WriteTask) -> None:
    """Fail now rather than on an executor."""
    fields = task.schema.fields
    for name in task.partition_by:
        if name not in fields or task.partition_by.count(name) > 1:
            raise SchemaError(
                f"partition_by takes each of {list(fields)} at most once, and got {list(task.partition_by)}"
            )
        check_partition_field(fields[name])
    if len(task.partition_by) == len(fields):
        raise SchemaError("partition_by must leave at least one field for the files to hold")
    try:
        writer_for(task.format)(pa.BufferOutputStream(), task.file_schema, task.compression).finish()
    except pa.ArrowException as error:
        raise ValueError(
            f"Cannot write {task.format} with compression={task.compression!r}: {error}"
        ) from None


def schema_after_append(
    stored: Description, schema: Unischema, added: Description, url: str, *, late: bool = False
) -> Unischema:
    """The dataset's schema once rows of `schema` are added. Raises if they do not fit.

    `late` is for a job that has written its files: it may lack nullable fields that others have
    added meanwhile.
    """
    old = Unischema.from_json(stored.schema)
    gained = [field for name, field in schema.fields.items() if name not in old.fields and field.nullable]
    lacking = [
        field for name, field in old.fields.items() if late and name not in schema.fields and field.nullable
    ]
    before = Unischema(old.name, [*old.fields.values(), *gained])
    after = Unischema(schema.name, [*schema.fields.values(), *lacking])
    lines = schema_difference(before, after)
    lines += [
        f"{name!r} is not nullable in the dataset"
        for name, field in old.fields.items()
        if not field.nullable and name in schema.fields and schema.fields[name].nullable
    ]
    if stored.format != added.format:
        lines.append(f"the dataset's format is {stored.format!r}, not {added.format!r}")
    if stored.partition_by != added.partition_by:
        lines.append(
            f"the dataset is partitioned by {list(stored.partition_by)}, not by {list(added.partition_by)}"
        )
    if lines:
        raise SchemaError(
            f"Cannot append to {url}. An append may add nullable fields, and must otherwise match:\n  "
            + "\n  ".join(lines)
        )
    return merge_schemas(before, after)
