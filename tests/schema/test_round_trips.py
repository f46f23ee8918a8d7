"""Random schemas survive JSON, and their rows survive encoding, Parquet and decoding."""

import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from strategies import assert_same_column, random_dataset

from unischema_io.codecs import codec_for
from unischema_io.inference import infer_schema
from unischema_io.schema import Unischema
from unischema_io.writing.evolution import schema_difference

SEEDS = range(150)


def encode(schema, rows):
    columns = [
        codec_for(f).encode_column(f, [row[name] for row in rows]) for name, f in schema.fields.items()
    ]
    assert [column.type for column in columns] == schema.as_arrow_schema().types
    for column in columns:
        column.validate(full=True)
    return pa.table(columns, schema.as_arrow_schema())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_schema_survives_json_and_pickle(seed):
    schema, _ = random_dataset(seed, count=0)
    for copy in (Unischema.from_json(schema.to_json()), pickle.loads(pickle.dumps(schema))):
        assert copy == schema
        assert copy.fields == schema.fields
        assert copy.as_arrow_schema() == schema.as_arrow_schema()
        assert repr(copy) == repr(schema)
        assert schema_difference(schema, copy) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_survive_parquet_and_slicing(seed):
    schema, rows = random_dataset(seed, count=14)
    file = io.BytesIO()
    pq.write_table(encode(schema, rows), file)
    table = pq.ParquetFile(file).read()
    assert table.schema == schema.as_arrow_schema()
    for name, field in schema.fields.items():
        column = table[name].combine_chunks()
        for part in (slice(None), slice(3, 11), slice(5, 5), slice(13, None)):
            decoded = codec_for(field).decode_column(field, column[part])
            assert_same_column(decoded, [row[name] for row in rows[part]])
            if None not in field.shape:
                assert (decoded.dtype, decoded.shape[1:]) == (field.dtype, field.shape)


@pytest.mark.parametrize("seed", SEEDS)
def test_decoded_and_stored_columns_encode_to_the_same_values(seed):
    schema, rows = random_dataset(seed, count=8)
    table = encode(schema, rows)
    for name, field in schema.fields.items():
        codec, stored = codec_for(field), table[name].chunk(0)
        inputs = [stored] if 0 in field.shape else [stored, codec.decode_column(field, stored)]
        for values in inputs:
            again = codec.decode_column(field, codec.encode_column(field, values))
            assert_same_column(again, [row[name] for row in rows])


def large(kind):
    if pa.types.is_list(kind):
        return pa.large_list(large(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([part.with_type(large(part.type)) for part in kind])
    return {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(kind, kind)


@pytest.mark.parametrize("seed", range(50))
def test_large_types_decode_alike(seed):
    schema, rows = random_dataset(seed, count=8)
    for field, column in zip(schema.fields.values(), encode(schema, rows).columns, strict=True):
        decoded = codec_for(field).decode_column(field, column.chunk(0).cast(large(column.type))[1:])
        assert_same_column(decoded, [row[field.name] for row in rows[1:]])


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize("seed", range(75))
def test_an_inferred_schema_stores_its_sample(seed, complete):
    _, rows = random_dataset(seed, count=12)
    schema = Unischema.from_json(infer_schema(rows, complete=complete).to_json())
    table = encode(schema, rows)
    for name, field in schema.fields.items():
        cells = [row[name] for row in rows]
        if not any(np.size(cell) for cell in cells if cell is not None) or isinstance(
            next(c for c in cells if c is not None), dict
        ):
            continue  # Nothing shows the type, or a map may be taken for a struct.
        decoded = codec_for(field).decode_column(field, table[name].chunk(0))
        filled = [index for index, cell in enumerate(cells) if np.size(cell)]  # An empty list has no shape.
        assert_same_column(decoded[filled], [cells[index] for index in filled])
