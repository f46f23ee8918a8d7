"""Options that several commands take."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from unischema_io.cli.failures import SECRETS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _parse_pairs(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any] | None:
    if not pairs:
        return None
    from unischema_io.storage.requests import SECRET_OPTION

    options: dict[str, Any] = {}
    if "storage" in str(param.name):
        ctx.meta.setdefault(SECRETS, {})[param.name] = options
    for pair in pairs:
        path, equals, text = pair.partition("=")
        if not (path and equals):
            raise click.BadParameter("it takes NAME=VALUE.")  # What was given may be a secret.
        *parents, name = path.split(".")
        value: Any = text
        with suppress(ValueError):
            value = json.loads(text)
        if "storage" in str(param.name) and SECRET_OPTION.search(name) and type(value) in (int, float):
            value = text
        inner = options
        for parent in parents:
            inner = inner.setdefault(parent, {})
        inner[name] = value
    return options


def pairs(*names: str, help: str) -> Decorator:
    return click.option(*names, multiple=True, metavar="NAME=VALUE", callback=_parse_pairs, help=help)


def fields(*names: str, help: str) -> Decorator:
    return click.option(*names, multiple=True, metavar="FIELD", help=f"{help} Repeat it for more.")


def count(*names: str, **settings: Any) -> Decorator:
    return click.option(*names, type=click.IntRange(min=1), metavar="N", **settings)


storage = pairs(
    "-s",
    "--storage-option",
    "storage_options",
    help="For fsspec, such as endpoint_url=URL or anon=true. A value is JSON or text, and dots nest names.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
columns = fields("-c", "--column", "columns", help="Take only this field, by name or regular expression.")
format = click.option(
    "-f",
    "--format",
    metavar="NAME",
    help="The source's format, where neither a manifest nor an extension tells it: parquet, "
    "recordio-protobuf, mxnet-recordio, mxnet-pb, tfrecord, csv, jsonl, text, images or carbondata.",
)
_format_options = pairs(
    "-o", "--format-option", "format_options", help="For the source's format, such as 'delimiter=;'."
)


def source(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the readers' `format`, `format_options` and `storage_options`."""
    return format(_format_options(storage(command)))
