"""What rows and batches hold: nulls, ragged cells, padding, and stored cells."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unischema_io import (
    SchemaError,
    Unischema,
    UnischemaField,
    col,
    make_batch_reader,
    make_reader,
    write_dataset,
)

TABLE = pa.table(
    {
        "big": [2**53 + 1, None, 3],
        "x": pa.array([0.5, None, np.nan], pa.float32()),
        "text": ["a", None, "None"],
        "flag": [True, None, False],
        "tokens": [[1, None], None, [2, 3, 4]],
        "pair": pa.array([[None, None], [1, 2], [3, None]], pa.list_(pa.int16(), 2)),
        "point": [{"x": 1}, None, {"x": None}],
        "tags": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int8())),
        "kind": pa.array(["u", None, "u"]).dictionary_encode(),
    }
)


@pytest.fixture
def file(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


def whole(file, **options):
    return next(make_batch_reader(file, 3, shuffle=False, **options))


def test_nulls_are_masked_in_a_batch_and_keep_the_dtype(file):
    batch = whole(file)
    assert (batch.big.dtype, batch.big.tolist()) == (np.int64, [2**53 + 1, None, 3])
    assert batch.x.mask.tolist() == [False, True, False] and np.isnan(batch.x.data[1:]).all()
    assert batch.text.tolist() == ["a", None, "None"]
    assert batch.flag.tolist() == [True, None, False]
    assert batch.point.tolist() == [{"x": 1}, None, {"x": None}]
    assert batch.tags.tolist() == [{"k": 1}, None, {}]
    assert batch.kind.tolist() == ["u", None, "u"]
    assert whole(file, predicate=col("big") > 3).big.tolist() == [2**53 + 1]


def test_a_null_is_none_in_a_row_and_null_items_are_masked(file):
    first, second, third = make_reader(file, shuffle=False)
    assert [name for name, value in second._asdict().items() if value is not None] == ["pair"]
    assert (type(first.big), type(first.x), type(first.text)) == (np.int64, np.float32, str)
    assert (first.tokens.tolist(), first.pair.tolist(), third.pair.tolist()) == (
        [1, None],
        [None, None],
        [3, None],
    )


def test_fill_nulls_by_field_or_for_all_numbers(file):
    batch = whole(file, fill_nulls={"big": -1, "text": "", "tokens": 9, "pair": 0})
    assert type(batch.big) is type(batch.text) is type(batch.pair) is np.ndarray
    assert (batch.big.tolist(), batch.text.tolist()) == ([2**53 + 1, -1, 3], ["a", "", "None"])
    assert [cell.tolist() for cell in batch.tokens] == [[1, 9], [], [2, 3, 4]]
    assert batch.pair.tolist() == [[0, 0], [1, 2], [3, 0]]
    row = list(make_reader(file, shuffle=False, fill_nulls=0))[1]
    assert (row.big, row.x, row.flag, row.text) == (0, 0, False, None) and type(row.x) is np.float32


def test_pad_gives_one_array_and_the_lengths(file):
    batch = whole(file, pad={"tokens": -1})
    assert batch.tokens.tolist() == [[1, None, -1], [-1, -1, -1], [2, 3, 4]]
    assert batch.tokens_length.tolist() == [2, None, 3]
    batch = whole(file, pad={"tokens": -1}, fill_nulls=0)
    assert type(batch.tokens) is np.ndarray and batch.tokens_length.tolist() == [2, 0, 3]


def test_each_batch_is_padded_to_its_own_longest_cell(tmp_path):
    schema = Unischema("frames", [UnischemaField("x", np.float32, (None, 2, None))])
    shapes = [(1, 2, 3), (2, 2, 1), (5, 2, 0), (1, 2, 1)]
    write_dataset([{"x": np.ones(shape, np.float32)} for shape in shapes], tmp_path, schema)
    first, second = make_batch_reader(tmp_path, 2, shuffle=False, pad={"x": 0})
    assert (first.x.shape, first.x.sum(), first.x_length.tolist()) == ((2, 2, 2, 3), 10, [[1, 3], [2, 1]])
    assert (second.x.shape, second.x.sum()) == ((2, 5, 2, 1), 2)


def test_a_padded_batch_repeats_real_rows(file):
    batch = next(make_batch_reader(file, 7, shuffle=False, last_batch="pad"))
    assert (batch.text.tolist(), batch._padding) == (["a", None, "None"] * 2 + ["a"], 4)


def test_decode_false_gives_the_stored_cells(tmp_path):
    vectors = np.arange(6, dtype=np.float32).reshape(3, 2)
    write_dataset({"vector": vectors}, tmp_path)
    assert whole(tmp_path, decode=False).vector.tolist() == [row.tobytes() for row in vectors]


def test_row_ids_survive_an_append(tmp_path):
    write_dataset({"id": np.arange(50)}, tmp_path)
    write_dataset({"id": np.arange(50, 80)}, tmp_path, mode="append")
    rows = list(make_reader(tmp_path, with_row_id="position", predicate=col("id") > 20))
    assert len(rows) == 59 and all(row.position == row.id for row in rows)


def test_diagnostics_count_the_work(tmp_path):
    pq.write_table(
        pa.table({"id": np.arange(100_000)}),
        tmp_path / "a.parquet",
        10_000,
        compression="none",
        use_dictionary=False,
    )
    reader = make_batch_reader(tmp_path, 100, predicate=col("id") >= 70_000)
    assert len(list(reader)) == 300
    report = reader.diagnostics
    assert report["row_groups_pruned"] == 7 and 240_000 < report["bytes_read"] < 400_000
    assert report["seconds"][report["slowest_stage"]] > 0
    assert all(0 <= fill <= 1 for fill in report["queue_fill"].values()) and len(report["queue_fill"]) == 2


def test_one_fill_value_need_not_fit_fields_without_nulls(tmp_path):
    write_dataset({"pixels": np.ones((2, 3), np.uint8), "label": [4, None]}, tmp_path)
    (batch,) = make_batch_reader(tmp_path, shuffle=False, fill_nulls=-1)
    assert batch.label.tolist() == [4, -1]
    with pytest.raises(SchemaError, match=r"gives \[1, 2\] for field 'label'"):
        make_reader(tmp_path, fill_nulls={"label": [1, 2]})


def test_pad_takes_lists_that_happen_to_have_one_length(tmp_path):
    write_dataset({"tokens": [[1, 2], None, [3, 4]]}, tmp_path)
    (batch,) = make_batch_reader(tmp_path, shuffle=False, pad={"tokens": 0})
    assert batch.tokens.tolist() == [[1, 2], [0, 0], [3, 4]]
    assert batch.tokens_length.tolist() == [2, None, 2]


def test_only_a_batch_with_a_null_is_masked(tmp_path):
    values = [None if number % 70 == 0 else number for number in range(3000)]
    write_dataset(pa.table({"x": values}), tmp_path)
    for number, batch in enumerate(make_batch_reader(tmp_path, 10, shuffle=False)):
        assert batch.x.tolist() == values[10 * number :][:10]
        assert np.ma.isMaskedArray(batch.x) == (number % 7 == 0)
