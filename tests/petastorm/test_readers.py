"""The mirror's readers: Petastorm's arguments and defaults, without its faults."""

import datetime
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tables import ids_alone, write_files

import unischema_io as uio
from unischema_io.petastorm import TransformSpec, make_batch_reader, make_reader
from unischema_io.petastorm.etl import dataset_metadata
from unischema_io.petastorm.etl.dataset_metadata import infer_or_load_unischema
from unischema_io.petastorm.etl.petastorm_generate_metadata import generate_petastorm_metadata
from unischema_io.petastorm.etl.rowgroup_indexing import get_row_group_indexes
from unischema_io.petastorm.fs_utils import FilesystemResolver, get_filesystem_and_path_or_paths
from unischema_io.petastorm.generator import generate_datapoint
from unischema_io.petastorm.local_disk_cache import LocalDiskCache
from unischema_io.petastorm.predicates import in_lambda, in_reduce, in_set
from unischema_io.petastorm.utils import DecodeFieldError, decode_row
from unischema_io.petastorm.weighted_sampling_reader import WeightedSamplingReader

ALL = list(range(40))


def ids(reader):
    with reader:
        return [int(n) for item in reader for n in np.ravel(item.id)]


def test_row_groups_are_shuffled_anew_in_each_epoch_and_their_rows_are_not(shelves):
    groups = np.reshape(ids(make_reader(shelves, seed=0, num_epochs=8)), (8, 4, 10))
    assert (np.diff(groups) == 1).all() and (np.sort(groups[:, :, 0]) == [0, 10, 20, 30]).all()
    assert len({tuple(epoch[:, 0]) for epoch in groups}) > 3
    assert ids(make_reader(shelves, None, "dummy", 1, False, 50, 0, num_epochs=8)) == groups.ravel().tolist()
    assert ids(make_batch_reader(shelves, None, "thread", 3, 50, 0, num_epochs=8)) == groups.ravel().tolist()
    assert len({tuple(ids(make_reader(shelves, ["id"]))) for _ in range(12)}) > 1


@pytest.mark.parametrize("options", [{"shuffle_rows": True}, {"shuffle_row_drop_partitions": 2}])
def test_rows_are_mixed_on_request(shelves, options):
    order = ids(make_reader(shelves, seed=1, **options))
    assert sorted(order) == ALL and (np.diff(order) == 1).sum() < 10


def test_a_row_group_shuffle_resumes_on_other_ranks(shelves):
    def opened(rank, count):
        return uio.make_reader(shelves, shuffle="row-groups", cur_shard=rank, shard_count=count)

    before = [opened(rank, 2) for rank in range(2)]
    seen = [row.id for reader in before for row in islice(reader, 7)]
    for rank in range(3):
        after = opened(rank, 3)
        after.load_state_dict(before[0].state_dict())
        seen += ids(after)
    assert sorted(seen) == ALL


@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
@pytest.mark.parametrize("count", [3, 8, 50])
def test_shards_are_even_and_disjoint_whatever_seeds_the_ranks_have(shelves, make, count):
    shares = [
        ids(make(shelves, ["id"], seed=rank, cur_shard=rank, shard_count=count)) for rank in range(count)
    ]
    assert sorted(n for share in shares for n in share) == ALL
    assert np.ptp(list(map(len, shares))) <= 1


def test_shard_seed_deals_the_rows_anew(shelves):
    def share(**options):
        return frozenset(ids(make_reader(shelves, ["id"], cur_shard=0, shard_count=2, **options)))

    assert len({share(seed=seed, num_epochs=3) for seed in range(6)}) == 1
    assert len({share(shard_seed=seed) for seed in range(6)}) > 1


def test_the_life_of_a_reader(shelves):
    reader = make_reader(shelves.as_uri())
    assert (reader.batched_output, reader.is_batched_reader, reader.ngram, reader.num_epochs) == (
        False,
        False,
        None,
        1,
    )
    assert type(reader.next().shelf) is np.str_ and reader.diagnostics["output_queue_size"] >= 0
    reader.reset()
    with ThreadPoolExecutor(10) as pool:
        assert sorted(pool.map(lambda _: next(reader).id, ALL)) == ALL
    assert not reader.last_row_consumed and not list(reader) and reader.last_row_consumed
    reader.reset()
    assert not reader.last_row_consumed and len(list(reader)) == 40 and not reader.stopped
    reader.stop()
    reader.join()
    assert reader.stopped
    with pytest.raises(RuntimeError):
        next(reader)


def test_bad_arguments_raise_what_programs_catch(shelves):
    for url in (None, 123, [], [None]):
        with pytest.raises(ValueError, match="must be a string"):
            make_batch_reader(url)
    for options in (
        {"cur_shard": 0},
        {"shard_count": 1},
        {"cur_shard": 2, "shard_count": 2},
        {"cache_type": "x"},
    ):
        with pytest.raises(ValueError):
            make_reader(shelves, **options)
    with pytest.raises(RuntimeError, match="No fields matching"):
        make_reader(shelves, ["absent"])
    assert next(make_reader(shelves, ["odd", "absent", "i."]))._fields == ("odd", "id")


def test_batches_are_not_decoded_and_keep_nulls_and_types(shelves, tmp_path):
    batch = next(make_batch_reader(shelves / "shelf=9"))
    assert batch.image[0].startswith(b"\x89PNG") and batch.shelf.dtype == "U1"
    assert batch.note.tolist()[1:3] == [None, "fragile"] and batch.day[0] == datetime.date(2020, 1, 2)
    table = {"big": [2**62 + 1, None], "ragged": [[1], [2, 3]], "even": [[1], [2]], "text": ["a\0", "b"]}
    pq.write_table(pa.table(table | {"far": [datetime.datetime(3000, 1, 1)] * 2}), tmp_path / "a.parquet")
    [batch] = make_batch_reader(tmp_path / "a.parquet")
    assert {name: [np.asarray(x, object).tolist() for x in batch[name].tolist()] for name in table} == table
    assert batch.even.shape == (2, 1) and batch.far[0] == np.datetime64("3000-01-01")


@pytest.mark.parametrize(
    "predicate",
    [
        in_lambda(["id"], lambda ids: ids.isin([3, 25])),
        in_lambda(
            ["id", "shelf"], lambda ids, shelves: ~(shelves == "9") & ((ids == 3) | (ids == 25) | (ids == 15))
        ),
        in_lambda(["id"], lambda one: one in {3, 25}),
        in_set([3, 25], "id"),
        in_reduce(
            [in_lambda(["id"], lambda ids, n=n: ids.isin([n])) for n in (3, 25)], lambda m: m[0] | m[1]
        ),
        in_reduce([in_set([3], "id"), in_set([25], "id")], sum),
    ],
)
def test_a_batch_predicate_may_be_written_for_pandas_or_for_rows(shelves, predicate):
    assert sorted(ids(make_batch_reader(shelves, ["id"], predicate=predicate))) == [3, 25]


def test_a_batch_transform_gets_a_frame(shelves):
    spec = TransformSpec(lambda batch: batch[batch["odd"]], selected_fields=["id"])
    assert sorted(ids(make_batch_reader(shelves, transform_spec=spec))) == ALL[1::2]


@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
def test_an_undeclared_change_of_numbers_warns_and_any_other_raises(shelves, make):
    def run(change, edits=None):
        def func(item):
            item["id"] = change(item["id"])
            return item

        return next(
            make(shelves, ["id"], shuffle_row_groups=False, transform_spec=TransformSpec(func, edits))
        ).id

    with pytest.warns(UserWarning, match=r"\('id', np.float32, \(\), False\)"):
        found = run(lambda values: values.astype(np.float32))
    assert found.dtype == np.float32 and np.ravel(found)[0] == 20
    with pytest.raises(uio.TransformError, match="field 'id'"):
        run(lambda values: values.astype(str))
    with pytest.raises(uio.TransformError, match="field 'id'"):
        run(lambda values: values / 3, [("id", np.int32, (), False)])


def test_the_process_pool(shelves):
    spec = TransformSpec(lambda row: {"id": row["id"] + 1})
    assert sorted(ids(make_reader(shelves, ["id"], "process", 1, transform_spec=spec))) == list(range(1, 41))


def test_the_cache_takes_a_predicate_and_deletes_only_its_own_when_asked(shelves, tmp_path):
    folder = tmp_path / "cache"
    folder.mkdir()
    (folder / "mine").touch()
    options = {"cache_type": "local-disk", "cache_location": str(folder), "cache_size_limit": 10**7}
    options |= {"cache_row_size_estimate": 100, "predicate": in_set([3], "id")}
    assert ids(make_reader(shelves, **options)) == [3] and list(folder.rglob("*.entry"))
    reader = make_reader(shelves, **options, cache_extra_settings={"cleanup": True})
    assert ids(reader) == [3] and reader.diagnostics["cache_hits"]
    assert ids(make_reader(shelves, **options | {"cache_type": "null"})) and list(folder.iterdir()) == [
        folder / "mine"
    ]

    cache = LocalDiskCache(str(folder), 10**6, 100)
    assert [cache.get(key, lambda value=value: value) for key, value in [("a", 1), ("a", 2), ("b", 3)]] == [
        1,
        1,
        3,
    ]
    cache.cleanup()
    assert list(folder.iterdir()) == [folder / "mine"]


def test_mixing(shelves):
    readers = [
        make_reader(shelves / name, num_epochs=epochs) for name, epochs in [("shelf=8", None), ("shelf=9", 5)]
    ]
    mixed = WeightedSamplingReader(readers, [3, 1], seed=1)
    shelves_seen = [mixed.next().shelf, *(row.shelf for row in mixed)]
    assert shelves_seen.count("9") == 50 and 100 < shelves_seen.count("8") < 220 and mixed.last_row_consumed
    mixed.stop()
    mixed.join()
    assert all(reader.stopped for reader in readers)


def test_metadata_functions(shelves, tmp_path):
    resolver = FilesystemResolver(shelves.as_uri())
    dataset = pq.ParquetDataset(resolver.get_dataset_path(), filesystem=resolver.filesystem_factory()())
    schema = dataset_metadata.get_schema(dataset)
    assert (
        schema == dataset_metadata.get_schema_from_dataset_url(shelves.as_uri()) and schema.name == "Shelves"
    )
    assert [group.partition_keys[0][1] for group in dataset_metadata.load_row_groups(dataset)] == [
        "10",
        "11",
        "8",
        "9",
    ]
    assert get_row_group_indexes(make_reader(shelves).dataset)["by_id"].get_row_group_indexes(5) == {2}

    stored = pq.read_table(shelves / "shelf=9").to_pylist()[0]
    assert decode_row(stored, schema)["vector"].tolist() == [10, 10.5, -10]
    with pytest.raises(DecodeFieldError, match="'image'"):
        decode_row({"image": b"no picture"}, schema)
    assert (
        generate_datapoint(schema)["tags"].shape == (13,)
        and generate_datapoint(schema)["count"].dtype == "u2"
    )

    (tmp_path / "plain").mkdir()
    pq.write_table(pa.table({"id": [1]}), tmp_path / "plain" / "a.parquet")
    with pytest.raises(dataset_metadata.PetastormMetadataError):
        dataset_metadata.get_schema_from_dataset_url(tmp_path / "plain")
    generate_petastorm_metadata(None, tmp_path / "plain")
    assert list(dataset_metadata.get_schema_from_dataset_url(tmp_path / "plain").fields) == ["id"]


def test_a_schema_is_inferred_from_a_readers_dataset(tmp_path):
    pq.write_table(pa.table({"id": pa.array([1], pa.int16())}), tmp_path / "a.parquet")
    with make_batch_reader(tmp_path) as reader:
        assert uio.Unischema.from_arrow_schema(parquet_dataset=reader.dataset).id.numpy_dtype is np.int16


@pytest.mark.parametrize("shuffle_row_groups", [True, False])
def test_a_batch_is_one_row_group(tmp_path, shuffle_row_groups):
    write_files(tmp_path, [[4, 10], [16, 0, 1]], ids_alone)
    groups = [list(range(start, stop)) for start, stop in [(0, 4), (4, 14), (14, 30), (30, 31)]]
    with make_batch_reader(
        f"file://{tmp_path}", shuffle_row_groups=shuffle_row_groups, num_epochs=2
    ) as reader:
        assert len(reader) == 8
        assert sorted(batch.id.tolist() for batch in reader) == sorted(groups * 2)


def test_from_a_url_to_an_inferred_schema(tmp_path):
    pq.write_table(pa.table({"id": [1]}), tmp_path / "plain.parquet")
    filesystem, path = get_filesystem_and_path_or_paths(tmp_path.as_uri())
    assert get_filesystem_and_path_or_paths([tmp_path.as_uri()])[1] == [path] == [str(tmp_path)]
    assert list(infer_or_load_unischema(pq.ParquetDataset(path, filesystem=filesystem)).fields) == ["id"]
