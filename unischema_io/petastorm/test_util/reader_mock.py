"""A reader of made-up rows."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from unischema_io.readers.blocks import Form, as_rows
from unischema_io.readers.closing import Closing
from unischema_io.readers.mixing.batching import batch_of
from unischema_io.readers.options import ReaderOptions
from unischema_io.schema import Unischema


class ReaderMock(Closing, Iterator[Any]):
    """Yields `schema_data_generator(schema)` as named tuples, without end. Loaders take it as a reader."""

    ngram = None
    batched_output = last_row_consumed = False
    form, options = Form(as_rows, batched=False), ReaderOptions(num_epochs=None, shard_count=1)
    cur_shard, shard_count = 0, 1
    epoch = first_epoch = steps_consumed = 0  # It has no position to go back to.

    def __init__(
        self,
        schema: Unischema,
        schema_data_generator: Callable[[Unischema], Mapping[str, Any]],
        ngram: None = None,
    ) -> None:
        if ngram is not None:
            raise ValueError("ReaderMock makes single rows, so it takes no NGram.")
        self.schema, self.schema_data_generator = schema, schema_data_generator

    def fetch(self) -> Any:
        """A new row."""
        return self.schema.make_namedtuple(**self.schema_data_generator(self.schema))

    def __next__(self) -> Any:
        return self.fetch()

    next = __next__

    def take(self: Any, form: Form | None = None) -> Any:
        """For adapters: the next item, in their form."""
        if form is None or form is self.form:
            return self.fetch()
        rows = [self.fetch() for _ in range(form.batch_size or 1)]
        rows = [row._make(cell[()] if isinstance(cell, np.ndarray) else cell for cell in row) for row in rows]
        return batch_of(rows, self, form)

    def count(self, form: Form, whole: bool = False, rank: int | None = None) -> int:
        """For adapters."""
        raise TypeError("A mock reader has no length.")

    def close(self, *_: object) -> None:
        """There is nothing to end, wait for or prepare."""

    stop = join = reset = converted = close


def schema_data_generator_example(schema: Unischema) -> dict[str, Any]:
    """A row of zeros. Each free dimension has 10 items."""
    return {
        name: Decimal("0.0")
        if field.numpy_dtype is Decimal
        else np.zeros([10 if size is None else size for size in field.shape], field.numpy_dtype)
        for name, field in schema.fields.items()
    }
