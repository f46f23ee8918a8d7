"""The promises of a read, over every format."""

import json
import pickle
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path

import pytest
from format_samples import RECORD_FORMATS, file_of, png, write_records

from unischema_io import col, formats, make_batch_reader, make_reader
from unischema_io.formats import scanning

ROWS, CUTS = 203, [0, 90, 91, 203]
PLAIN = ["parquet", "csv", "csv.gz", "jsonl", "text", "images", "carbondata", *RECORD_FORMATS, "tfrecord.gz"]
EVERY = list(range(ROWS))


@dataclass
class Sample:
    folder: Path
    format: str

    @property
    def key(self):
        return {"text": "value", "images": "path"}.get(self.format, "id")

    def number(self, cell):
        return int(cell[-8:-4] if self.format == "images" else cell)

    def below(self, number):
        return col(self.key) < {"text": f"{number:04}", "images": f"a/{number:04}"}.get(self.format, number)

    def open(self, source=None, batch_size=16, **options):
        format = self.format if self.format == "mxnet-pb" else None  # Its extension is that of image records.
        return make_batch_reader(source or self.folder, batch_size, **{"format": format, **options})

    def batches(self, reader):
        return [[self.number(cell) for cell in batch[self.key]] for batch in reader]

    def ids(self, source=None, **options):
        with self.open(source, **options) as reader:
            return flat(self.batches(reader))


def flat(batches):
    return list(chain.from_iterable(batches))


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanning, "SPAN_BYTES", 256)
        yield
    scanning.forget_scans()


@pytest.fixture(scope="module", params=[*PLAIN, *(f"{name} dataset" for name in RECORD_FORMATS)])
def sample(request, tmp_path_factory):
    folder, (name, *is_dataset) = tmp_path_factory.mktemp("rows"), request.param.split()
    if name == "images":
        for number in EVERY:
            (path := folder / "ab"[number >= 100] / f"{number:04}.png").parent.mkdir(exist_ok=True)
            path.write_bytes(png(number))
    for part, (start, stop) in enumerate(pairwise(CUTS if name != "images" else [])):
        if is_dataset:
            write_records(name, EVERY[start:stop], folder, mode="append")
        else:
            extension, content = file_of(name, EVERY[start:stop], tmp_path_factory.mktemp("work"))
            (folder / f"{part}{extension}").write_bytes(content)
    return Sample(folder, name.removesuffix(".gz"))


def test_no_format_is_left_out():
    assert set(formats._READERS) <= set(PLAIN)


def test_stored_order_and_row_ids(sample):
    format = sample.format if sample.format == "mxnet-pb" else None
    with make_reader(sample.folder, format=format, shuffle=False, with_row_id=True) as reader:
        assert len(reader) == ROWS
        assert [(sample.number(row[sample.key]), row.row_id) for row in reader] == [(n, n) for n in EVERY]


@pytest.mark.parametrize("kept", [ROWS, 70])
def test_each_row_once_and_equal_steps(sample, kept):
    predicate = None if kept == ROWS else sample.below(kept)
    readers = [sample.open(cur_shard=rank, shard_count=3, predicate=predicate) for rank in range(3)]
    lengths, ranks = list(map(len, readers)), list(map(sample.batches, readers))
    assert lengths == list(map(len, ranks)) == lengths[:1] * 3
    assert sorted(flat(map(flat, ranks))) == EVERY[:kept]


def test_order_follows_seed_and_epoch_alone(sample):
    two = sample.ids(seed=1, num_epochs=2)
    assert sorted(two[:ROWS]) == sorted(two[ROWS:]) == EVERY
    assert len({tuple(each) for each in (two[:ROWS], two[ROWS:], sample.ids(seed=2), EVERY)}) == 4
    scanning.forget_scans()
    assert sample.ids(seed=1, num_epochs=2, reader_pool_type="dummy") == two
    assert sample.ids(seed=1, num_epochs=2, workers_count=5) == two


def test_resume_on_the_same_and_on_another_layout(sample):
    readers = [sample.open(cur_shard=rank, shard_count=2) for rank in range(2)]
    seen = flat(flat(sample.batches(islice(reader, 2))) for reader in readers)
    state = json.loads(json.dumps(readers[0].state_dict()))
    assert readers[1].state_dict() == state

    def resumed(**layout):
        reader = sample.open(**layout)
        reader.load_state_dict(state)
        return sample.batches(reader)

    assert resumed(cur_shard=1, shard_count=2) == sample.batches(readers[1])
    rest = flat(flat(resumed(cur_shard=rank, shard_count=3, batch_size=7)) for rank in range(3))
    assert sorted(seen + rest) == EVERY
    readers[0].close()


def test_a_cache_changes_nothing_and_spares_the_store(sample, tmp_path):
    expected = sample.ids()
    assert sample.ids(cache_location=tmp_path) == expected
    scanning.forget_scans()
    with sample.open(cache_location=tmp_path) as reader:
        assert flat(sample.batches(reader)) == expected
        assert reader.diagnostics["cache_misses"] == 0 < reader.diagnostics["cache_hits"]
    assert sorted(sample.ids(shuffle="global")) == EVERY


def test_a_catalog_travels(sample):
    catalog = sample.open().engine.catalog
    parts = [catalog.subset(range(first, len(catalog.rows), 2)) for first in range(2)]
    assert sorted(flat(sample.ids(pickle.loads(pickle.dumps(part))) for part in parts)) == EVERY


def test_bytes_in_memory(sample):
    files = sorted(each for each in sample.folder.glob("[!_]*/*" if sample.format == "images" else "*.*"))
    contents = [each.read_bytes() for each in files if each.suffix != ".idx"]
    with sample.open(contents, format=sample.format, batch_size=ROWS) as reader:
        (batch,) = reader
    found = batch.image if sample.format == "images" else batch[sample.key]
    assert sorted(int(cell[0, 0, 0] if sample.format == "images" else cell) for cell in found) == EVERY


def test_s3_gives_the_same_order(sample, s3):
    s3.fs.put(f"{sample.folder}/", s3.url, recursive=True)
    assert sample.ids(s3.url, storage_options=s3.options) == sample.ids()


def test_the_torch_adapter(sample):
    from unischema_io.readers.pytorch import DataLoader

    open_ids = partial(sample.open, schema_fields=[sample.key], with_row_id=True)
    with DataLoader(open_ids()) as loader:
        first, second = ([batch["row_id"].tolist() for batch in loader] for _ in range(2))
        assert len(loader) == len(first)
    assert flat(first + second) == sample.ids(num_epochs=2)
