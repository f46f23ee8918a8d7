import datetime
import io
import json
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from unischema_io import (
    CheckpointError,
    CompressedImageCodec,
    NGram,
    SchemaError,
    TimestampError,
    TransformError,
    TransformSpec,
    Unischema,
    UnischemaField,
    augment,
    col,
    make_batch_reader,
    make_reader,
    write_dataset,
)

PAIRS = NGram({0: ["id"], 1: ["id", "x"]}, 1, "id")


def model(series, length, threshold, overlap):
    """The ids of each window, from lists of (id, timestamp)."""
    windows = []
    for rows in series:
        last_end = None
        for start in range(len(rows) - length + 1):
            ids, stamps = zip(*rows[start : start + length], strict=True)
            is_close = all(b - a <= threshold for a, b in pairwise(stamps))
            if is_close and (overlap or last_end is None or stamps[0] > last_end):
                windows.append(ids)
                last_end = stamps[-1]
    return windows


def ids_of(items):
    return [
        window
        for item in items
        for window in zip(*(np.atleast_1d(record.id).tolist() for record in item.values()), strict=True)
    ]


@pytest.mark.parametrize("seed", range(36))
def test_windows_match_the_model_over_shards_and_resuming(tmp_path, seed):
    random = np.random.default_rng(seed)
    length, threshold, first = (int(random.integers(*ends)) for ends in [(1, 6), (1, 4), (-2, 2)])
    overlap, within, filtered = (random.random(3) < [0.6, 0.25, 0.5]).tolist()
    series, total = [], 0
    for file in range(random.integers(1, 4)):
        count, group = int(random.integers(1, 70)), int(random.integers(1, 20))
        ids, stamps = np.arange(total, total := total + count), np.cumsum(random.integers(0, 4, count)) - 9
        table = pa.table({"id": ids, "t": stamps, "keep": random.random(count) < (0.8 if filtered else 1)})
        pq.write_table(table, tmp_path / f"{file}.parquet", row_group_size=group)
        step = group if within else count
        parts = [table.slice(at, step).to_pylist() for at in range(0, count, step)]
        series += [[(row["id"], row["t"]) for row in part if row["keep"]] for part in parts]
    expected = model(series, length, threshold, overlap)
    ngram = NGram({first + at: ["id"] for at in range(length)}, threshold, "t", overlap, within)
    options = {"schema_fields": ngram, "predicate": col("keep") == True}  # noqa: E712

    with make_reader(tmp_path, shuffle=False, **options) as reader:
        assert len(reader) == len(expected)
        assert ids_of(reader) == expected
    if len(expected) < 12:
        return
    found, options["shuffle"] = [], "global" if seed % 5 == 0 else True
    for rank in range(2):
        with make_batch_reader(tmp_path, 2, cur_shard=rank, shard_count=2, **options) as reader:
            found += ids_of([next(reader), next(reader)])
            state = json.loads(json.dumps(reader.state_dict()))
    for rank in range(3):
        with make_reader(tmp_path, cur_shard=rank, shard_count=3, **options) as reader:
            reader.load_state_dict(state)
            found += ids_of(reader)
    assert sorted(found) == expected


@pytest.mark.parametrize("overlap", [True, False])
def test_a_row_group_larger_than_the_memory_limit_streams(tmp_path, overlap):
    stamps = np.cumsum(np.random.default_rng(0).choice([0, 1, 5], 100_000, p=[0.1, 0.8, 0.1]))
    pq.write_table(pa.table({"id": np.arange(len(stamps)), "t": stamps}), tmp_path / "a.parquet")
    ngram = NGram({at: ["id"] for at in range(3)}, 1, "t", overlap)
    with make_batch_reader(
        tmp_path, 4096, schema_fields=ngram, memory_limit=2**20, max_rows=90_000
    ) as reader:
        assert sorted(ids_of(reader)) == model([list(enumerate(stamps[:90_000].tolist()))], 3, 1, overlap)


def test_within_row_groups_gives_petastorms_windows(corpus):
    folder = corpus / "petastorm" / "timeseries"
    files = sorted((folder / "dataset").glob("*.parquet"))
    for case in json.loads((folder / "expected.json").read_text())["ngrams"]:
        fields = {int(offset): names for offset, names in case["fields"].items()}
        ngram = NGram(
            fields, case["delta_threshold"], "ts", case["timestamp_overlap"], within_row_groups=True
        )
        with make_reader(files, schema_fields=ngram, shuffle=False) as reader:
            found = [{str(at): row.id if row else None for at, row in item.items()} for item in reader]
        assert found == case["windows"]


def test_the_layout_loses_no_window_and_offsets_have_their_own_fields(numbers):
    ngram = NGram({-1: ["i."], 1: ["tokens", "maybe"]}, 1, "id")
    options = {"pad": {"tokens": -1}, "fill_nulls": {"maybe": 0}, "with_row_id": True, "shuffle": False}
    with make_batch_reader(numbers, 60, schema_fields=ngram, last_batch="pad", **options) as reader:
        first, last = reader
        for offset, record in first.items():
            assert record._fields == tuple(reader.ngram.get_schema_at_timestep(reader.schema, offset).fields)
    assert first[-1]._fields == ("id", "row_id") and first[0] == ()
    assert first[1].tokens[:2].tolist() == [[0, 1, -1], [0, 1, 2]] and first[1].maybe[5] == 0
    assert (first[1].row_id[0], last[1]._padding, last[-1].id[37]) == (2, 22, 97)
    assert (ngram.length, ngram.fields[-1], reader.ngram.get_field_names_at_timestep(0)) == (3, ["i."], [])


def test_the_torch_loader_batches_windows(numbers):
    from unischema_io.readers.pytorch import DataLoader

    with DataLoader(make_reader(numbers, schema_fields=PAIRS), batch_size=33) as loader:
        found = list(loader)
    assert len(found) == 3 and all((item[1]["id"] - item[0]["id"] == 1).all() for item in found)


@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
def test_a_transform_sees_every_field_and_spoils_no_other_offset(numbers, make):
    def change(data):
        data["id"] *= 10
        return {**data, "sum": data["id"] + data["x"]}

    spec = TransformSpec(change, [("sum", np.float64, ())])
    with make(numbers, schema_fields=PAIRS, transform_spec=spec, shuffle=False) as reader:
        found = list(reader)
    assert ids_of(found) == [(10 * i, 10 * i + 10) for i in range(99)]
    assert (found[0][0]._fields, np.ravel(found[0][1]["sum"])[0]) == (("id", "sum"), 10.5)


def test_a_transform_may_not_drop_rows_of_a_window(numbers):
    with (
        make_batch_reader(numbers, schema_fields=PAIRS, transform_spec=TransformSpec(lambda df: df[1:])) as r,
        pytest.raises(TransformError, match="keep the rows"),
    ):
        next(r)


def test_a_bad_row_takes_its_windows_along_and_images_are_augmented(tmp_path):
    def picture(value):
        Image.fromarray(np.full((8, 8, 3), value, np.uint8)).save(data := io.BytesIO(), "png")
        png = data.getvalue()
        return png[:41] + bytes(8) + png[49:] if value == 4 else png

    image = UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec())
    schema = Unischema("s", [UnischemaField("id", np.int64), image])
    write_dataset([{"id": i, "image": picture(i)} for i in range(9)], tmp_path / "data", schema)
    options = {
        "schema_fields": NGram({0: ["id", "image"], 1: ["id"], 2: ["id", "image"]}, 1, "id"),
        "augment": {"image": [augment.CenterCrop(2)]},
        "on_bad_rows": "skip",
        "shuffle": False,
    }
    with make_batch_reader(tmp_path / "data", 3, **options) as reader:
        found = list(reader)
    assert [item[0].id.tolist() for item in found] == [[0, 1], [3, 5], [6]]
    assert found[1][2].image.shape == (2, 2, 2, 3) and found[1][2].image[:, 0, 0, 0].tolist() == [5, 7]
    with make_reader(tmp_path / "data", **options) as reader:
        assert [item[0].id for item in reader] == [0, 1, 3, 5, 6]


@pytest.mark.parametrize(
    ("stamps", "threshold"),
    [
        (np.array([-(2**63), 2**63 - 3, 2**63 - 2]), 1),
        (np.array([-128, 126, 127], np.int8), 1.5),
        (np.array([0, 2**63, 2**63 + 1], np.uint64), 1),
        (np.array([0, 1, 1.25], np.float32), 0.25),
        (np.array([-5, 60_000, 61_000], "M8[ms]"), datetime.timedelta(seconds=1)),
    ],
)
def test_gaps_are_exact_in_every_type(tmp_path, stamps, threshold):
    pq.write_table(pa.table({"id": [0, 1, 2], "t": stamps}), tmp_path / "a.parquet")
    with make_reader(tmp_path, schema_fields=NGram({0: ["id"], 1: ["id"]}, threshold, "t")) as reader:
        assert ids_of(reader) == [(1, 2)]


@pytest.mark.parametrize(("third", "reason"), [(1, "goes back from 2 to 1"), (None, "is null")])
def test_bad_timestamps_are_located(tmp_path, third, reason):
    pq.write_table(pa.table({"t": [1, 2, third]}), tmp_path / "a.parquet", row_group_size=2)
    with (
        make_reader(tmp_path, schema_fields=NGram({0: ["t"], 1: ["t"]}, 1, "t")) as reader,
        pytest.raises(TimestampError, match=f"a.parquet, row group 1, row 0 it {reason}"),
    ):
        next(reader)


def test_a_state_belongs_to_its_ngram(numbers):
    state = make_reader(numbers, schema_fields=PAIRS).state_dict()
    for other in [None, NGram(PAIRS.fields, 2, "id"), NGram(PAIRS.fields, 1, "id", timestamp_overlap=False)]:
        with pytest.raises(CheckpointError, match="NGram"):
            make_reader(numbers, schema_fields=other).load_state_dict(state)


def test_bad_arguments(numbers):
    for arguments in [({}, 1, "t"), ({0: "a"}, 1, "t"), ({0: ["a"]}, -1, "t"), ({0: ["a"]}, None, "t")]:
        with pytest.raises(ValueError, match="must"):
            NGram(*arguments)
    with pytest.raises(SchemaError, match="one number or time"):
        make_reader(numbers, schema_fields=NGram({0: ["id"]}, 1, "name"))


@pytest.mark.parametrize("as_rows", [False, True])
def test_the_writers_own_cuts_lose_no_window(tmp_path, monkeypatch, as_rows):
    monkeypatch.setattr("unischema_io.writing.files.FILE_BYTES", 4000)
    monkeypatch.setattr("unischema_io.writing.local._RANGE_BYTES", 12_000)
    for ids in (np.arange(2000), np.arange(2000, 2100)):
        data = ({"id": each, "x": each} for each in ids) if as_rows else {"id": ids, "x": ids}
        write_dataset(data, tmp_path, mode="append", row_group_size_mb=0.002)
    assert len(list(tmp_path.glob("*.parquet"))) > 4
    windows = [(window[0].id, window[1].id) for window in make_reader(tmp_path, schema_fields=PAIRS)]
    assert sorted(windows) == [(start, start + 1) for start in range(2099) if start != 1999]
