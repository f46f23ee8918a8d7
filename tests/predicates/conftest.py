import numpy as np
import pyarrow as pa
import pytest

from unischema_io.codecs import codec_for
from unischema_io.fields import UnischemaField
from unischema_io.predicates import Statistics, as_predicate
from unischema_io.schema import Unischema


class Sample:
    """Encoded columns. Each is given as (dtype, values), (dtype, values, codec) or (..., codec, shape)."""

    def __init__(self, **columns):
        fields, stored = [], {}
        for name, (dtype, values, *rest) in columns.items():
            codec, shape = [*rest, *(None, ())[len(rest) :]]
            field = UnischemaField(name, dtype, shape, codec, True)
            fields.append(field)
            stored[name] = codec_for(field).encode_column(field, values)
        self.schema, self.batch = Unischema("sample", fields), pa.record_batch(stored)

    def kept(self, predicate=None, filters=None):
        return np.flatnonzero(as_predicate(predicate, filters).bind(self.schema).mask(self.batch)).tolist()

    def prune(self, predicate, constant=()):
        """Each row stands for a piece of such rows. Gives a letter for each: none, some or all."""

        def statistics(name):
            column = self.batch.column(name)
            nulls = np.array(column.is_null().to_pylist()) * 10
            return Statistics(column, column, nulls, np.full(len(column), -1), name in constant)

        rows = np.full(self.batch.num_rows, 10)
        may_match, all_match = as_predicate(predicate).bind(self.schema).prune(rows, statistics)
        return "".join("nsa"[level] for level in may_match.astype(int) + all_match)


@pytest.fixture
def sample():
    return Sample
