"""Prints docs/api.md, from the source's signatures and docstrings. It imports none of the frameworks."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
MODULES = [
    "unischema_io",
    "unischema_io.readers.augment",
    "unischema_io.readers.pytorch",
    "unischema_io.readers.tensorflow",
    "unischema_io.readers.mxnet",
    "unischema_io.spark_jobs",
    "unischema_io.datasets",
    "unischema_io.formats",
]
# Their members are for the engine, unless a class says otherwise in a docstring of its own.
ENGINE_BASES = ("unischema_io.codecs.", "unischema_io.readers.images.", "unischema_io.predicates.")
# Users are given these, and never call their constructors.
RETURNED = {"Build", "Dataset", "Reader", "ReaderDataset", "ReaderIter", "SparkDatasetConverter"}
HEAD = """# API reference

`make docs` writes this page from the docstrings. The readers' options are in [reading](reading.md#options),
and the mirrors of Petastorm and PyCarbon in [migration](migration.md).
"""


def page() -> Iterator[str]:
    package = griffe.load("unischema_io", search_paths=[ROOT], allow_inspection=False)
    seen = set()
    yield HEAD
    yield " · ".join(f"[`{module}`](#{module.replace('.', '')})" for module in MODULES) + "\n"
    for path in MODULES:
        module = package.modules_collection[path]
        yield f"## {path}\n"
        for name in sorted(map(str, module.exports), key=str.lower):
            item = module[name].final_target if module[name].is_alias else module[name]
            if not item.is_module and item.path not in seen:
                seen.add(item.path)
                yield f"### {name}\n\n`{signature(item)}`\n\n{prose(item)}\n"
                if item.is_class and (lines := list(members(item))):
                    yield "\n".join(lines) + "\n"


def members(kind: griffe.Class) -> Iterator[str]:
    for name, member in sorted(kind.all_members.items()):
        member = member.final_target if member.is_alias else member
        is_for_engine = member.parent is not kind and member.path.startswith(ENGINE_BASES)
        if member.docstring and not (name.startswith("_") or is_for_engine):
            text = " ".join(prose(member).split())
            if not text.startswith(("For adapters", "For subclasses", "For copying", "For `write_dataset`")):
                yield f"- `.{signature(member)}`: {text}"


def signature(item: griffe.Object) -> str:
    if item.is_attribute:
        return item.name
    if item.is_class and (item.name in RETURNED or not item.parameters):
        if "__new__" not in item.members:
            bases = ", ".join(map(str, item.bases)) if item.name.endswith(("Error", "Exception")) else ""
            return f"class {item.name}" + (f"({bases})" if bases else "")
        parameters = item["__new__"].parameters
    else:
        parameters = item.parameters
    parts = []
    for each in parameters:
        kind = each.kind.name
        if kind == "keyword_only" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if kind.startswith("var_"):
            parts.append(("*" if kind == "var_positional" else "**") + each.name)
        elif each.name not in ("self", "cls"):
            parts.append(each.name if each.default is None else f"{each.name}={each.default}")
    return f"{item.name}({', '.join(parts)})"


def prose(item: griffe.Object) -> str:
    """Arguments become a list. Indented examples are left to the other pages, where tests run them."""
    if not item.docstring:
        raise SystemExit(f"{item.path} is public, and needs a docstring.")
    paragraphs = []
    for paragraph in item.docstring.value.split("\n\n"):
        if paragraph.startswith(("Args:", "Raises:")):
            entries = paragraph.removeprefix("Args:\n").replace("Raises:\n", "Raises:\n\n")
            entries = re.sub(r"^ {4}([\w*, ]+):", r"- `\1`:", entries, flags=re.MULTILINE)
            paragraphs.append(re.sub(r"\n {4,}", " ", entries))
        elif not paragraph.startswith("    "):
            paragraphs.append(paragraph)
    return re.sub(r"docs/([\w-]+\.md)", r"[docs/\1](\1)", "\n\n".join(paragraphs))


if __name__ == "__main__":
    print(*page(), sep="\n", end="")
