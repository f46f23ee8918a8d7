"""A report's figures in words, for the terminal and the page alike."""

from typing import Any

from unischema_io.messages import counted, number_text, size_text

_COUNTS = {
    "nans": "NaN",
    "infinities": "infinite",
    "empty": "empty",
    "whitespace": "blank",
    "null_like": "null-like",
    "numeric": "numeric",
}


def type_text(column: dict[str, Any]) -> str:
    shape = ", ".join("?" if size is None else str(size) for size in column["shape"])
    return column["dtype"] + (f"[{shape}]" if shape else "") + " image" * (column["kind"] == "image")


def figure(column: dict[str, Any], name: str) -> str:
    """An estimate is marked with ~, and a count that a sample can only understate with ≥."""
    if name not in column:
        return ""
    is_floor = name == "distinct" and "bytes" in column["estimates"]
    mark = "≥" if is_floor else "~" * (name in column["estimates"])
    return mark + (size_text if name == "bytes" else number_text)(column[name])


def details(column: dict[str, Any]) -> list[tuple[str, str]]:
    """The figures that only some kinds of column have, each with its name."""
    found = []
    length = "file bytes" if column["kind"] == "image" else "length"
    for title, prefix in {"range": "", "height": "height_", "width": "width_", length: "length_"}.items():
        if f"{prefix}min" in column:
            ends = dict.fromkeys(figure(column, prefix + end) for end in ("min", "max"))
            found.append((title, " to ".join(ends)))
    found += [(name, figure(column, name)) for name in ("mean", "median") if name in column]
    return found + [(title, figure(column, name)) for name, title in _COUNTS.items() if column.get(name)]


def row_groups_text(report: dict[str, Any]) -> str:
    groups = report["row_groups"]
    rows, sizes = groups["rows"], groups["bytes"]
    if groups["count"] == 1:
        return f"1 row group, which holds {size_text(sizes['max'])} in memory"
    return (
        f"{counted(groups['count'], 'row group')} of {rows['min']:,} to {rows['max']:,} rows; "
        f"the median holds {size_text(sizes['median'])} in memory, the largest {size_text(sizes['max'])}"
    )


def partition_text(partition: dict[str, Any]) -> str:
    return "/".join(f"{name}={'null' if v is None else v}" for name, v in partition["values"].items())


def estimates_text(report: dict[str, Any]) -> str:
    if seen := [column["rows_seen"] for column in report["columns"] if "bytes" in column["estimates"]]:
        rows = " to ".join(dict.fromkeys([f"{min(seen):,}", f"{max(seen):,}"]))
        return f"Figures with ~ or ≥ are estimates, from a sample of {rows} rows. --full reads every row."
    if any(column["estimates"] for column in report["columns"]):
        return "Every row was read. Figures with ~ are estimates all the same, which keeps memory bounded."
    return "Every row was read, and all figures are exact."
