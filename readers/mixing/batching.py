"""Makes an adapter's batch out of rows that came from different readers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unischema_io.readers.blocks import Block, Form
from unischema_io.readers.ngram.finishing import convert_windows
from unischema_io.readers.readable import Readable
from unischema_io.readers.shaping import PadRagged
from unischema_io.readers.transforms.conforming import conform
from unischema_io.schema import Unischema


def batch_of(rows: Sequence[Any], reader: Readable, form: Form) -> Any:
    """One item of this form."""
    ngram = reader.ngram
    if ngram is None:
        return form.convert(_block(rows, reader.schema, reader, form))[0]
    blocks = {
        at: [_block([row[at] for row in rows], ngram.get_schema_at_timestep(reader.schema, at), reader, form)]
        for at in ngram.fields
    }
    return convert_windows(form.convert, ngram, blocks)[0]


def _block(rows: Sequence[Any], schema: Unischema, reader: Readable, form: Form) -> Block:
    # Each row was padded alone, so the batch is padded again. The lengths are already right.
    pad = {name: value for name, value in (reader.options.pad or {}).items() if name in schema.fields}
    lengths = {f"{name}_length" for name in pad}
    names = tuple(schema.fields)
    cells = zip(*(row if row._fields == names else map(row.__getitem__, names) for row in rows), strict=True)
    columns = {name: conform(schema.fields[name], list(own)) for name, own in zip(names, cells, strict=True)}
    block = Block(columns, [len(rows)], np.full(len(rows), -1), reader.first_epoch)
    if pad:
        unpadded = Unischema(schema.name, (f for name, f in schema.fields.items() if name not in lengths))
        padded = PadRagged(unpadded, pad)(block).columns
        columns.update({name: padded[name] for name in pad})
    missing = (form.batch_size or 1) - len(rows)
    return block.padded(missing, False) if missing and reader.options.last_batch == "pad" else block
