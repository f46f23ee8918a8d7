"""HTML without scripts or outside resources, in which every name and value is text."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np

from unischema_io.inspection import wording
from unischema_io.inspection.pictures import is_picture, thumbnail
from unischema_io.inspection.values import brief
from unischema_io.messages import number_text, printable, size_text

_MOST_COLUMNS = 30


def report_html(report: dict[str, Any]) -> str:
    """A report of `inspect_dataset` as the text of one HTML page, which has no script and loads nothing."""
    return _templates().get_template("report.html").render(report=report, say=wording)


def rows_html(title: str, rows: Sequence[Any], note: str = "") -> str:
    """A table for a notebook. A row is a dict, or any other example."""
    records = [row if isinstance(row, Mapping) else {"value": row} for row in rows]
    names = list(dict.fromkeys(name for record in records for name in record))
    shown = names[:_MOST_COLUMNS]
    cells = [[_cell(record.get(name)) for name in shown] for record in records]
    template = _templates().get_template("rows.html")
    return template.render(title=title, names=shown, more=len(names) - len(shown), rows=cells, note=note)


def _cell(value: Any) -> dict[str, str]:
    is_image = isinstance(value, np.ndarray) and is_picture(value.dtype, value.shape)
    return {"text": brief(value, 80), "url": thumbnail(value) if is_image else ""}


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "templates"),
        autoescape=True,
        finalize=lambda value: printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"size": size_text, "number": number_text, "brief": brief}
    return templates
