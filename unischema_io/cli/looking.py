"""The commands that look at a dataset."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import unischema_io
from unischema_io.cli import options
from unischema_io.cli.output import show, table
from unischema_io.messages import counted, shortened, size_text

_LISTED = 10
_THUMBNAILS = 24
_FAULTS = {
    "unfinished_jobs": "Jobs that have died or are still running. If they are dead, --repair clears them:",
    "leftovers": "Files in no use, which --repair removes:",
    "missing": "Missing files. Restore them, or accept the loss with `unischema-io index`:",
    "changed": "Changed or damaged files. Restore them:",
    "foreign": "Files that another tool added. Move them away, or take them in with `unischema-io index`:",
}


@click.command(short_help="Show schema, sizes, statistics and what will hurt training.")
@click.argument("url")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write a self-contained page with histograms, class balance and thumbnails.",
)
@click.option("--full", is_flag=True, help="Read every row of a large dataset, not a sample.")
@click.option("--label", metavar="FIELD", help="The field with the class, if its name does not tell.")
@options.columns
@options.source
@options.as_json
def inspect(url: str, html: Path | None, as_json: bool, **given: Any) -> None:
    """Show the schema, sizes, partitions and column statistics of URL, and what will hurt training.

    Memory stays bounded. A large dataset is sampled, and estimates are marked with ~ or ≥.
    """
    if html and html.is_file() and html.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(
            f"--html would replace {html}, which is no page. Give a name that ends in .html."
        )
    report = unischema_io.inspect_dataset(url, thumbnails=_THUMBNAILS if html else 0, **given)
    if html:
        html.write_text(unischema_io.report_html(report), "utf-8")
        del report["thumbnails"]
    show(report, as_json, _report_lines(report))


@click.command(short_help="Print the first rows.")
@click.argument("url")
@click.option("-n", "--rows", type=click.IntRange(min=0), metavar="N", default=10, help="How many.")
@options.columns
@options.source
@options.as_json
def head(url: str, rows: int, columns: tuple[str, ...], as_json: bool, **where: Any) -> None:
    """Print the first rows of URL, decoded. --json gives whole values, and of an image its shape."""
    from unischema_io.codecs.image import image_fields
    from unischema_io.inspection.reading import first_rows
    from unischema_io.inspection.values import brief, jsonable

    schema, found = first_rows(url, rows, schema_fields=columns or None, **where)
    if as_json:
        for row in found:
            row.update(
                {n: {"shape": row[n].shape} for n in image_fields(schema.fields) if row[n] is not None}
            )
        show(jsonable(found), True, ())
        return
    lines = table([list(schema.fields), *([brief(value) for value in row.values()] for row in found)])
    if found and sys.stdout.isatty() and max(map(len, lines)) > shutil.get_terminal_size().columns:
        blocks = ([*([name, brief(value, 60)] for name, value in row.items()), ["", ""]] for row in found)
        lines = table(pair for block in blocks for pair in block)[:-1]
    show(None, False, lines)


@click.command(short_help="Check a dataset's files, and clear away what dead jobs left.")
@click.argument("url")
@click.option("--repair", is_flag=True, help="Remove what unfinished jobs left. A running write then fails.")
@click.option("--read", is_flag=True, help="Also read and decode every row. This works on any source.")
@options.source
@options.as_json
def verify(url: str, as_json: bool, **given: Any) -> None:
    """Compare the folder URL with its manifest. The exit code is 3 if a fault remains."""
    from unischema_io.inspection.reading import check_dataset

    report = check_dataset(url, **given)
    lines = [f"Removed {counted(len(report['removed']), 'file')}."] if report.get("removed") else []
    for name, title in _FAULTS.items():
        if report.get(name):
            lines += [title, *_some(report[name])]
    if "unreadable" in report:
        lines.append(f"Reading failed: {report['unreadable']}")
    if "rows_read" in report:
        lines.append(f"Read {counted(report['rows_read'], 'row')}.")
    show(report, as_json, [*lines, f"{report['url']} {'is sound' if report['ok'] else 'has faults'}."])
    if not report["ok"]:
        sys.exit(3)


@click.command(short_help="Measure how fast a dataset reads, and name the slowest stage.")
@click.argument("url")
@options.count("-b", "--batch-size", default=256, help="The rows of a batch.")
@click.option("--by-row", is_flag=True, help="Read single rows instead of batches.")
@click.option("--seconds", type=click.FloatRange(min=0), metavar="S", default=5.0, help="How long to read.")
@options.count("--crop", help="Take a random resized crop of N pixels from each image.")
@click.option("--shuffle/--no-shuffle", default=True, help="Whether to mix the rows.")
@options.count("-w", "--workers", "workers_count", help="By default one for each core.")
@click.option(
    "--pool",
    "reader_pool_type",
    type=click.Choice(["thread", "process", "dummy"]),
    default="thread",
    help="The kind of worker.",
)
@click.option("--cache", "cache_type", type=click.Choice(["memory", "local-disk"]), help="Read through one.")
@options.columns
@options.source
@options.as_json
def bench(url: str, batch_size: int, by_row: bool, columns: Any, as_json: bool, **given: Any) -> None:
    """Read URL as training would, for as many epochs as fit the time, and say what holds it up."""
    from unischema_io.inspection.measuring import measure_dataset

    report = measure_dataset(url, None if by_row else batch_size, schema_fields=columns or None, **given)
    stages = [
        [f"  {n}", f"{share:.0%}", "#" * round(30 * share)] for n, share in report["busy"].items() if share
    ]
    lines = [
        f"{report['rows_per_second']:,.0f} rows/s, reading {size_text(report['bytes_per_second'])}/s",
        f"{counted(report['rows'], 'row')} ({report['epochs']:,.2f} epochs) in {report['seconds']:.1f} s",
        f"First item after {report['first_batch_seconds']:.2f} s, on {counted(report['workers'], 'worker')}",
        "",
        "How busy each stage kept its threads:",
        *table(stages, right=[1]),
        "",
        f"The slowest stage is {report['slowest_stage']}. If training needs more than this rate:",
        *(f"  - {remedy}" for remedy in report["advice"]),
    ]
    show(report, as_json, lines)


def _some(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    return [f"  {line}" for line in lines[:_LISTED] + more]


def _report_lines(report: dict[str, Any]) -> Iterator[str]:
    from unischema_io.inspection import wording

    yield report["url"] + (f", version {report['version']}" if report["version"] else "")
    files = f"{counted(report['files'], 'file')} of {report['format']}"
    yield f"{counted(report['rows'], 'row')}, {size_text(report['bytes'])} in {files}"
    yield wording.row_groups_text(report)
    rows = [["field", "type", "nulls", "distinct", "in memory", "values"]]
    for column in report["columns"]:
        figures = [wording.figure(column, name) for name in ("nulls", "distinct", "bytes")]
        details = ", ".join(f"{name} {text}" for name, text in wording.details(column))
        rows.append([column["name"], wording.type_text(column), *figures, details])
    yield from ["", *table(rows, right=[2, 3, 4]), wording.estimates_text(report)]
    for column in report["columns"]:
        if column["is_label"] and "values" in column:
            mark = "~" * ("values" in column["estimates"])
            classes = [[shortened(str(value), 40), f"{mark}{count:,}"] for value, count in column["values"]]
            yield from ["", f"Rows by {column['name']}:", *_some(table(classes, right=[1]))]
    if partitions := report["partitions"]:
        rows = [
            [wording.partition_text(p), counted(p["rows"], "row"), size_text(p["bytes"])] for p in partitions
        ]
        yield from ["", f"{counted(len(partitions), 'partition')}:", *_some(table(rows, right=[1, 2]))]
    for index in report["indexes"]:
        yield f"Index {index['name']!r} on {index['field']!r}: {counted(len(index['values']), 'value')}"
    yield from ["", "What will hurt training:" if report["advice"] else "Nothing here should hurt training."]
    for each in report["advice"]:
        yield from [f"  - {each['problem']}", f"    {each['remedy']}"]


COMMANDS = inspect, head, verify, bench
