"""What in a report will hurt training, and what to do about it."""

from collections.abc import Iterator
from typing import Any

from unischema_io.messages import counted, size_text

_HUGE_GROUP, _TINY_GROUP, _TINY_FILE = 128 << 20, 128 << 10, 1 << 20
_MANY = 64
_CLUSTERED, _IMBALANCED = 0.5, 20
_REWRITE = "unischema-io convert SRC DST"


def advise(report: dict[str, Any]) -> list[dict[str, str]]:
    found = [*_on_layout(report), *_on_order(report)]
    found += [each for column in report["columns"] for each in _on_column(column, report["rows"])]
    return [{"code": code, "problem": problem, "remedy": remedy} for code, problem, remedy in found]


def _on_layout(report: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    groups, files = report["row_groups"], report["files"]
    if groups["bytes"]["max"] > _HUGE_GROUP:
        yield (
            "huge-row-groups",
            f"Row groups are huge: up to {size_text(groups['bytes']['max'])}.",
            f"They shuffle poorly, and a shard or a resume reads their beginning again. Rewrite: {_REWRITE}",
        )
    elif files >= 16 * _MANY and report["bytes"] / files < _TINY_FILE:
        yield (
            "small-files",
            f"There are {files:,} small files, of {size_text(report['bytes'] / files)} on average.",
            f"Each costs a request or a seek in every epoch. Pack them: {_REWRITE} --shuffle",
        )
    elif (
        report["format"] != "images" and groups["count"] >= _MANY and groups["bytes"]["median"] < _TINY_GROUP
    ):
        yield (
            "tiny-row-groups",
            f"Row groups are tiny: {size_text(groups['bytes']['median'])} in the median.",
            f"Opening one then costs more than reading it. Rewrite, with few or no partitions: {_REWRITE}",
        )
    if bad := report["bad_rows"]:
        yield (
            "bad-rows",
            f"{counted(bad['count'], 'row')} of those read cannot be parsed, such as {bad['first']}.",
            f"Readers raise there. Leave them out: {_REWRITE} --skip-bad-rows",
        )


def _on_order(report: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    labels = [column for column in report["columns"] if column["is_label"]]
    for column in labels or [column for column in report["columns"] if "values" in column]:
        if column.get("clustering", 0) > _CLUSTERED and column["kind"] != "time":
            yield (
                "sorted-by-label" if labels else "sorted",
                f"Rows are sorted or grouped by {column['name']!r}.",
                "A shuffle mixes only the row groups in its window, so a batch may see few of its values. "
                f"Mix them once: {_REWRITE} --shuffle",
            )
            break
    for column in labels:
        counts = [count for _, count in column.get("values", ())]
        # A sample of sorted rows meets some classes only at the edge of a row group.
        is_telling = "values" not in column["estimates"] or column.get("clustering", 0) <= _CLUSTERED
        if counts and is_telling and counts[0] >= _IMBALANCED * counts[-1]:
            yield (
                "imbalanced",
                f"The commonest class of {column['name']!r} has about {counts[0] / counts[-1]:,.0f} times "
                "the rows of the rarest.",
                "Weight the loss, or mix readers of the classes with WeightedSamplingReader.",
            )
            break


def _on_column(column: dict[str, Any], rows: int) -> Iterator[tuple[str, str, str]]:
    name, about = repr(column["name"]), "about " * ("bytes" in column["estimates"])
    if column["problem"]:
        yield (
            "bad-cells",
            f"A cell of {name} cannot be decoded: {column['problem'].rstrip('.')}.",
            "Find it with: unischema-io verify --read URL",
        )
    if unfit := column.get("nans", 0) + column.get("infinities", 0):
        yield (
            "not-finite",
            f"{name} has {about}{counted(unfit, 'NaN or infinite value')}.",
            "One is enough to make a loss NaN. Replace them in a transform, or filter the rows.",
        )
    if column["nulls"] and (column["is_label"] or column["kind"] in ("number", "array", "image")):
        share = f"{column['nulls'] / rows:.2%}"
        yield (
            "nulls",
            f"{name} is null in {'about ' * ('nulls' in column['estimates'])}{share} of the rows.",
            f"Tensors hold no nulls. Read with fill_nulls, or drop the rows: {_REWRITE} --not-null FIELD",
        )
