"""What may be added to a dataset."""

from unischema_io.errors import SchemaError
from unischema_io.inference import merge_schemas, schema_difference
from unischema_io.schema import Unischema
from unischema_io.storage.commits import Description


def schema_after_append(
    stored: Description, schema: Unischema, added: Description, url: str, *, late: bool = False
) -> Unischema:
    """The dataset's schema once rows of `schema` are added. Raises if they do not fit.

    `late` is for a job that has written its files: it may lack nullable fields that others have added meanwhile.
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
