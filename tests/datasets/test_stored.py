"""Pipelines over stored rows."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from strategies import assert_same_cell, random_dataset

from unischema_io import (
    CompressedImageCodec,
    DatasetError,
    DecodeError,
    SchemaError,
    SingleFieldIndexer,
    SingleIndexSelector,
    Unischema,
    UnischemaField,
    augment,
    build_rowgroup_index,
    col,
    new,
    open_dataset,
    write_dataset,
)

ROWS = 6000


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("stored") / "rows", np.arange(ROWS)
    x = np.random.default_rng(0).random((ROWS, 64), np.float32)
    columns = {"id": ids, "name": [f"n{i}" for i in ids], "label": ids % 10, "x": x}
    write_dataset(columns, folder, row_group_size_mb=0.1)
    return folder


def ids_of(rows):
    return [int(row["id"]) for row in rows]


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds,
        lambda ds: ds[100:5000:3],
        lambda ds: ds[::-1],
        lambda ds: ds[:0],
        lambda ds: ds[[5, 5, -1, 0]],
        lambda ds: ds.shuffle(rng=1),
        lambda ds: ds[np.arange(3000) // 2],
        lambda ds: ds[4000:].concatenate(ds[:2000], ds[:2000]),
        lambda ds: ds[:500].intersperse(ds[3000:]).shard(2, 1),
        lambda ds: ds.batch(7)[::2].prefetch(2, 4).unbatch(),
    ],
)
@pytest.mark.parametrize("options", [{}, {"memory_limit": 2**20, "cache_type": "memory"}])
def test_views_are_those_of_a_list(url, view, options):
    ds, expected = view(open_dataset(url, **options)), list(view(new(list(range(ROWS)))))
    assert ids_of(ds) == expected
    if ds.indexable:
        assert ds.to_numpy()["name"].tolist() == [f"n{i}" for i in expected]
        assert ids_of(ds.filter(col("label") == 5)) == [i for i in expected if i % 10 == 5]
        assert sorted(ids_of(ds.reader(shuffle=True))) == sorted(expected)


@pytest.mark.parametrize("seed", range(8))
def test_any_schema_comes_back_and_can_be_written(tmp_path, seed):
    schema, rows = random_dataset(seed, 20)
    write_dataset(rows, tmp_path / "a", schema)
    write_dataset(open_dataset(tmp_path / "a")[::-1], tmp_path / "b")
    ds = open_dataset(tmp_path / "b")[::-1]
    for found, expected in zip([*ds, ds[3]], [*rows, rows[3]], strict=True):
        for name in schema.fields:
            assert_same_cell(found[name], expected[name])


def test_filters_and_columns_are_pushed_down(url):
    def bytes_for(change):
        ds = open_dataset(url)
        return list(change(ds)), ds._stage.catalog.store.bytes_read

    _, whole = bytes_for(lambda ds: ds)
    rows, size = bytes_for(lambda ds: ds.shuffle(True).filter(col("id") < 50))
    assert sorted(ids_of(rows)) == list(range(50))
    assert size < whole / 5
    rows, size = bytes_for(lambda ds: ds.filter(col("label") == 1).select("id"))
    assert rows == [{"id": i} for i in range(1, ROWS, 10)]
    assert size < whole / 5
    assert bytes_for(lambda ds: ds.shuffle().map(len).catch())[1] < whole * 1.1
    with pytest.raises(SchemaError, match="label"):
        open_dataset(url).filter(col("lable") == 1)


def test_keys_and_copies(url):
    ds = open_dataset(url, key="name", schema_fields=["id", "x"])
    before = ds["n7"]["x"].copy()
    ds["n7"]["x"][:] = 0
    next(iter(ds[7:]))["x"][:] = 0
    assert (pickle.loads(pickle.dumps(ds))["n7"]["x"] == before).all()
    assert (ds[7]["x"] == before).all()
    assert ds.filter(col("id") > 5997).keys() == ("n5998", "n5999")
    with pytest.raises(DatasetError, match="comes twice"):
        open_dataset(url, key="label")["3"]


def test_torch(url):
    import torch

    ds = open_dataset(url)[:100].map(lambda row: {**row, "id": -row["id"]})
    batches = list(torch.utils.data.DataLoader(ds, batch_size=32, shuffle=True, num_workers=2))
    assert sorted(torch.cat([batch["id"] for batch in batches]).tolist()) == list(range(-99, 1))
    assert next(iter(open_dataset(url)[[9, 2]].to_torch(2)))["id"].tolist() == [9, 2]


def test_a_views_reader_shards_and_resumes(url):
    view = open_dataset(url).filter(col("label") < 5)
    seen = []
    for rank in range(2):
        first, second = (view.reader(64, shuffle=True, cur_shard=rank, shard_count=2) for _ in range(2))
        seen += next(first).id.tolist()
        second.load_state_dict(first.state_dict())
        seen += [i for batch in second for i in batch.id.tolist()]
    assert sorted(seen) == ids_of(view)


def test_writing_keeps_jpegs_and_takes_mapped_rows(tmp_path):
    schema = Unischema("s", [UnischemaField("image", np.uint8, (8, 8, 3), CompressedImageCodec("jpeg"))])
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    write_dataset({"image": images}, tmp_path / "a", schema)
    ds = open_dataset(tmp_path / "a")
    write_dataset(ds[1:], tmp_path / "b")
    assert list(open_dataset(tmp_path / "b", decode=False)) == list(
        open_dataset(tmp_path / "a", decode=False)[1:]
    )
    write_dataset(ds.map(lambda row: {"height": len(row["image"])}), tmp_path / "c")
    assert open_dataset(tmp_path / "c").to_pandas()["height"].tolist() == [8] * 4


def test_catch_drops_only_the_bad_line(tmp_path):
    lines = [f'{{"id": {i}}}' if i != 1500 else "{" for i in range(3000)]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    ds = open_dataset(tmp_path / "rows.jsonl")
    with pytest.raises(DecodeError, match="line 1501"):
        list(ds)
    assert ids_of(ds.catch(DecodeError)) == [i for i in range(3000) if i != 1500]


def test_a_selector_gives_a_view(tmp_path):
    for first in (0, 3, 6):
        write_dataset({"id": np.arange(first, first + 3)}, tmp_path / "d", mode="append")
    build_rowgroup_index(tmp_path / "d", [SingleFieldIndexer("id", "id")])
    selector = SingleIndexSelector("id", [4, 8])
    chosen = open_dataset(tmp_path / "d", rowgroup_selector=selector, predicate=col("id") != 5)
    assert (len(chosen), chosen[0]["id"], [row["id"] for row in chosen]) == (5, 3, [3, 4, 6, 7, 8])
    for name, value in {"rowgroup_selector": selector, "version": 1}.items():
        with pytest.raises(TypeError, match=f"takes no {name}"):
            chosen.reader(**{name: value})


def test_a_disk_cache_tells_the_seeds_of_an_augmentation_apart(tmp_path):
    write_dataset({"image": np.arange(256, dtype=np.uint8).reshape(1, 16, 16)}, tmp_path / "d")
    for seed in range(3):
        crops = open_dataset(tmp_path / "d", augment={"image": [augment.RandomCrop(1)]}, seed=seed)
        cached = crops.diskcache(tmp_path / "cache", reuse=True, clear=False)
        assert cached[0]["image"] == crops[0]["image"]


def test_fields_may_be_named_by_an_iterator(tmp_path):
    write_dataset({"id": [1], "other": [2]}, tmp_path / "d")
    assert list(open_dataset(tmp_path / "d", schema_fields=iter(["id"]))) == [{"id": 1}]


def test_single_rows_are_those_of_a_pass_and_share_nothing(tmp_path):
    cells = [None, [], [1, None], [2, 3]] * 700
    numbers = [None if i % 3 else i for i in range(len(cells))]
    write_dataset(
        {"list": cells, "n": numbers, "x": np.ones((len(cells), 4))}, tmp_path, row_group_size_mb=0.02
    )
    ds = open_dataset(tmp_path)
    for position, row in enumerate(ds):
        found = ds[position]
        assert repr(found) == repr(row)
        found["x"][:] = 7
    assert ds[5]["x"].tolist() == [1] * 4


def test_a_single_row_is_read_though_its_neighbour_is_bad(tmp_path):
    text = pa.array([b"good", b"\xff"]).view(pa.string())
    pq.write_table(pa.table({"text": text}), tmp_path / "a.parquet")
    ds = open_dataset(tmp_path)
    assert ds[0] == {"text": "good"}
    with pytest.raises(DecodeError, match="row 1"):
        ds[1]
