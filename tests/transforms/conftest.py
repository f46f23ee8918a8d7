import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(scope="session")
def numbers(tmp_path_factory):
    """A hundred rows in ten row groups. `maybe` is null in every seventh."""
    path = tmp_path_factory.mktemp("numbers") / "numbers.parquet"
    ids = np.arange(100)
    columns = {
        "id": ids,
        "x": (ids / 2).astype(np.float32),
        "name": [f"n{i}" for i in ids],
        "maybe": [None if i % 7 == 0 else 2**60 + i for i in range(100)],
        "tokens": [list(range(i % 4)) for i in ids],
    }
    table = pa.table(columns)
    schema = pa.schema([column.with_nullable(column.name == "maybe") for column in table.schema])
    pq.write_table(table.cast(schema), path, row_group_size=10)
    return path
