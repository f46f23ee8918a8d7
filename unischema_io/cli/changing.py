"""The commands that write or delete."""

import os
import pkgutil
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import unischema_io
from unischema_io.cli import options
from unischema_io.cli.output import show, table
from unischema_io.messages import counted, printable, size_text

_DATA_DIR = click.option("--data-dir", metavar="URL", help="The folder that holds the builds.")


@click.command(short_help="Copy a source into a dataset of any writable format.")
@click.argument("src")
@click.argument("dst")
@click.option(
    "--to",
    metavar="NAME",
    help="parquet, recordio-protobuf, mxnet-recordio, mxnet-pb or tfrecord. By default what DST's extension "
    "names, else parquet.",
)
@click.option(
    "--mode",
    type=click.Choice(["error", "append", "overwrite", "ignore"]),
    default="error",
    help="What to do if DST holds data.",
)
@options.columns
@options.fields("--not-null", help="Leave out the rows in which this field is null.")
@click.option("--skip-bad-rows", is_flag=True, help="Leave out, with a warning, what cannot be read.")
@options.fields("--partition-by", help="Make a FIELD=value folder for each value.")
@options.count(
    "--partition-count", default=1, help="Cut the rows into N equal runs, each with its own files."
)
@click.option("--shuffle", is_flag=True, help="Mix the rows across the whole source.")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Make the shuffle repeatable.")
@click.option("--row-group-size-mb", type=float, metavar="MB", help="In memory. By default 4 or more.")
@click.option("--compression", default="auto", metavar="NAME", help="Such as zstd, gzip or none.")
@options.count("--resize", help="Scale the short side of each image to N pixels.")
@click.option("--center-crop", is_flag=True, help="Cut each image to its central square.")
@click.option("--encoding", type=click.Choice(["jpeg", "png"]), help="Encode each image anew like this.")
@click.option("--quality", type=click.IntRange(0, 100), metavar="N", help="Encode as JPEG of this quality.")
@click.option("--root", metavar="URL", help="Where the paths of a .lst start. By default in its folder.")
@options.source
@options.pairs("--source-storage-option", "source_storage", help="For SRC, if it needs others than DST.")
@options.as_json
def convert(src: str, dst: str, to: str | None, root: str | None, as_json: bool, **given: Any) -> None:
    """Copy SRC into the dataset folder DST. Images are not encoded again unless an option asks for it.

    SRC is in any readable format, a folder of images with a subfolder for each class, or an MXNet .lst.

    \b
      unischema-io convert 'logs/*.csv.gz' s3://bucket/clicks --shuffle
      unischema-io convert photos/ train.rec --resize 256 --quality 90
      unischema-io convert old new -c id -c 'feature_.*' --not-null label
    """
    images = {name: given.pop(name) for name in ("resize", "center_crop", "encoding", "quality")}
    where = {name: given.pop(name) for name in ("format", "format_options")}
    where["storage_options"] = given.pop("source_storage") or given["storage_options"]
    done = unischema_io.convert_dataset(
        src,
        dst,
        format=to,
        images=unischema_io.Recoding(**images),
        image_root=root,
        source_options=where,
        **given,
    )
    unchanged = f"{done.url} holds data already, and was left as it is."
    show(asdict(done), as_json, [f"Wrote {_added(done)}." if done.version else unchanged])


@click.command(short_help="Build a versioned dataset from a config, or reuse it.")
@click.argument("config", required=False)
@click.option(
    "--preprocessor", multiple=True, metavar="MODULE:FUNCTION", help="Pass each example through this."
)
@_DATA_DIR
@click.option("--version", metavar="X.Y.Z", help="Build this version instead of the config's.")
@click.option("--rebuild", is_flag=True, help="Replace the build of this version.")
@click.option("--engine", type=click.Choice(["local", "spark", "dask"]), help="Instead of the config's.")
@click.option("--list", "lists", is_flag=True, help="Only list the builds that there are.")
@options.storage
@options.as_json
def build(
    config: str | None, preprocessor: tuple[str, ...], lists: bool, as_json: bool, **given: Any
) -> None:
    """Build the dataset that CONFIG, a JSON or YAML file, describes. A build that is up to date is reused.

    \b
      unischema-io build reviews.yaml --preprocessor cleaning:strip_tags
      unischema-io build --list
    """
    if lists == bool(config):
        raise click.UsageError("Give either CONFIG or --list.")
    if not config:
        builds = unischema_io.list_builds(given["data_dir"], given["storage_options"])
        lines = table([each.name, _splits(each), each.url] for each in builds)
        show(list(map(_build_report, builds)), as_json, lines or ["There are no builds."])
        return
    if preprocessor:
        sys.path.append(os.getcwd())
    done = unischema_io.build_dataset(config, list(preprocessor) or None, **given)
    line = f"{'Reused' if done.was_reused else 'Built'} {done.name} at {done.url}: {_splits(done)}."
    show(_build_report(done) | {"was_reused": done.was_reused}, as_json, [line])


@click.command(short_help="Adopt other tools' files in place, and index row groups.")
@click.argument("url")
@click.option(
    "--schema",
    metavar="SCHEMA",
    help="What the files hold: a .json file from Unischema.to_json(), or MODULE:NAME of a Unischema.",
)
@options.fields("--by", help="Index row groups by this field's values, under the field's name.")
@options.fields("--not-null", help="Index the row groups where it has a value, as FIELD_not_null.")
@options.format
@options.storage
@options.as_json
def index(
    url: str, schema: str | None, by: tuple[str, ...], not_null: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """Make the manifest of the folder URL match its files, or give it its first. No data file is changed.

    It adopts what Spark, Petastorm or another tool wrote. --by and --not-null replace all row-group indexes.
    """
    done = unischema_io.index_dataset(url, _load_schema(schema) if schema else None, **given)
    lines = [f"Took in {_added(done)}." if done.version else f"The manifest of {done.url} is up to date."]
    indexers: list[Any] = [unischema_io.SingleFieldIndexer(name, name) for name in by]
    indexers += [unischema_io.FieldNotNullIndexer(f"{name}_not_null", name) for name in not_null]
    built = {}
    if indexers:
        built = unischema_io.build_rowgroup_index(url, indexers, storage_options=given["storage_options"])
    lines += [f"Built the index {name!r}." for name in built]
    show(asdict(done) | {"indexes": list(built)}, as_json, lines)


@click.command(short_help="Delete a dataset or a build, and no one else's files.")
@click.argument("url")
@click.option("--build", "is_build", is_flag=True, help="URL is a build's name:version, or its config.")
@_DATA_DIR
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, which it does on a terminal.")
@options.storage
@options.as_json
def remove(
    url: str, is_build: bool, data_dir: str | None, yes: bool, storage_options: Any, as_json: bool
) -> None:
    """Delete what unischema-io wrote in the folder URL. Other files stay, adopted ones too.

    \b
      unischema-io remove s3://bucket/clicks
      unischema-io remove --build reviews:1.0.0
    """
    from unischema_io.storage.paths import without_secrets

    if data_dir and not is_build:
        raise click.UsageError("--data-dir goes with --build.")
    shown = without_secrets(url)
    if not yes and sys.stdin.isatty():
        click.confirm(printable(f"Delete {shown}?"), abort=True, err=True)
    if is_build:
        report = {"build": shown, "kept": unischema_io.remove_build(url, data_dir, storage_options)}
    else:
        report = asdict(unischema_io.remove_dataset(url, storage_options))
    lines = [f"Removed {shown}."]
    if kept := report["kept"]:
        lines.append(f"Kept {counted(len(kept), 'file')} that unischema-io did not write, such as {kept[0]}.")
    show(report, as_json, lines)


def _load_schema(name: str) -> Any:
    if name.endswith(".json"):
        return unischema_io.Unischema.from_json(Path(name).read_bytes())
    sys.path.append(os.getcwd())
    if not isinstance(schema := pkgutil.resolve_name(name), unischema_io.Unischema):
        raise TypeError(f"{name} is a {type(schema).__name__}, not a Unischema.")
    return schema


def _added(done: Any) -> str:
    files = f"{counted(done.num_files, 'file')}, {size_text(done.num_bytes)}"
    return f"{counted(done.num_rows, 'row')} ({files}) as version {done.version} of {done.url}"


def _splits(build: Any) -> str:
    return ", ".join(f"{name} {counted(rows, 'row')}" for name, rows in build.num_rows.items())


def _build_report(build: Any) -> dict[str, Any]:
    return {"name": build.name, "url": build.url, "num_rows": dict(build.num_rows)}


COMMANDS = convert, build, index, remove
