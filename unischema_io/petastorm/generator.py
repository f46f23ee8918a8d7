"""Random rows for a schema."""

from decimal import Decimal
from typing import Any

import numpy as np

from unischema_io.schema import Unischema

LIST_SIZE = 13


def generate_datapoint(schema: Unischema) -> dict[str, Any]:
    """A row from NumPy's global generator. Each free dimension has `LIST_SIZE` items."""
    row = {}
    for name, field in schema.fields.items():
        shape, dtype = [LIST_SIZE if size is None else size for size in field.shape], field.dtype
        if dtype.kind in "iu":
            values = np.random.randint(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)
        elif dtype.kind in "fc":
            values = np.random.random(shape).astype(dtype)
        else:
            values = np.random.randint(0, 2 if dtype.kind == "b" else 10, shape)
            if field.numpy_dtype is Decimal:
                values = np.vectorize(Decimal, [object])(values.astype(object))
            else:
                values = values.astype(field.numpy_dtype if dtype.kind == "O" else dtype)
        row[name] = values[()]
    return row
