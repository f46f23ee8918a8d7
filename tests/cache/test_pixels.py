import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from caching import bytes_in, entries_in, flip, ids_of, read
from images.pictures import encoded, noise

from unischema_io import CompressedImageCodec, Unischema, UnischemaField, augment, col, write_dataset
from unischema_io.errors import DecodeError
from unischema_io.readers.images import ImagePipeline

ROWS = 30
RANDOM = [augment.RandomResizedCrop(8), augment.RandomHorizontalFlip()]


def write_images(folder, codec="jpeg", nullable=False):
    random = np.random.default_rng(0)
    image = UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec(codec), nullable)
    rows = [
        {
            "id": i,
            "image": None if nullable and i % 4 == 0 else random.integers(0, 256, (20, 16 + i, 3), "u1"),
        }
        for i in range(ROWS)
    ]
    write_dataset(
        rows, folder, Unischema("photos", [UnischemaField("id", np.int64, ()), image]), progress=False
    )
    return folder


@pytest.fixture
def images(tmp_path):
    return write_images(tmp_path / "images")


@pytest.fixture
def decoded(tmp_path):
    return {"cache_location": tmp_path / "cache", "cache_decoded": True}


def counts(found):
    return found["decoded_cache_hits"], found["decoded_cache_misses"]


def pixel_entry(folder):
    return max(entries_in(folder), key=lambda entry: entry.stat().st_size)


@pytest.mark.parametrize(("codec", "nullable"), [("jpeg", False), ("png", True)])
@pytest.mark.parametrize(
    "steps",
    [
        None,
        RANDOM,
        [augment.Resize(12), augment.RandomCrop(8), augment.Normalize([0.5] * 3, [0.2] * 3)],
        [augment.Resize(12), augment.CenterCrop(8)],
    ],
)
def test_pixels_are_the_same_from_an_empty_partial_and_full_cache(tmp_path, decoded, codec, nullable, steps):
    images = write_images(tmp_path / "images", codec, nullable)
    options = {"augment": steps and {"image": steps}, "batch_size": 16}
    for seed, rows in enumerate([11, ROWS, ROWS]):
        batches, found = read(images, seed=seed, max_rows=rows, **options, **decoded)
        assert batches == read(images, seed=seed, max_rows=rows, **options)[0]
    assert counts(found) == (22 if nullable else ROWS, 0)


def test_only_selected_rows_are_decoded_and_only_the_fixed_steps_are_in_the_key(images, decoded):
    assert counts(read(images, predicate=col("id") < 5, **decoded)[1]) == (0, 5)
    assert counts(read(images, augment={"image": RANDOM}, **decoded)[1]) == (5, ROWS - 5)
    for size in (10, 12):
        assert counts(read(images, augment={"image": [augment.Resize(size)]}, **decoded)[1]) == (0, ROWS)


@pytest.mark.parametrize("damage", ["pixel", "slot", "cut", "empty"])
def test_damaged_pixels_are_decoded_again(images, decoded, tmp_path, damage):
    expected = read(images, **decoded)[0]
    read(images, **decoded)
    entry = pixel_entry(tmp_path)
    if damage in ("pixel", "slot"):
        flip(entry, 4096 + 5 if damage == "pixel" else 33)  # The first image follows one block of slots.
    else:
        entry.write_bytes(entry.read_bytes()[: 30_000 * (damage == "cut")])
    batches, found = read(images, **decoded)
    assert batches == expected
    assert counts(found)[1] > 0
    assert counts(read(images, **decoded)[1]) == (ROWS, 0)


@pytest.mark.parametrize("regrows", [False, True])
def test_cutting_the_entry_while_it_is_read_costs_speed_alone(
    images, decoded, tmp_path, monkeypatch, regrows
):
    options = {"augment": {"image": RANDOM}, "reader_pool_type": "dummy", **decoded}
    expected, _ = read(images, **options)
    read(images, **options)  # Its rows are now trusted.
    entry, run = pixel_entry(tmp_path), ImagePipeline.run

    def cut_and_run(*arguments):
        monkeypatch.undo()
        size = entry.stat().st_size
        os.truncate(entry, 8192)
        os.truncate(entry, size if regrows else 8192)
        return run(*arguments)

    monkeypatch.setattr(ImagePipeline, "run", cut_and_run)
    batches, found = read(images, **options)
    assert batches == expected
    assert counts(found)[1] > ROWS / 2


def test_a_small_cache_holds_some_images(images, decoded, tmp_path):
    options = {"batch_size": 1, "reader_pool_type": "dummy", "cache_size_limit": 90_000, **decoded}
    read(images, **options)
    batches, found = read(images, **options)
    assert batches == read(images, 1)[0]
    assert min(counts(found)) > 0
    assert bytes_in(tmp_path / "cache") <= 90_000


def test_a_damaged_image_is_named_or_skipped_in_every_epoch(images, decoded, tmp_path):
    table = pq.read_table(next(images.glob("*.parquet")))
    files = table["image"].to_pylist()
    files[7], files[20] = b"not an image", files[20][:-150]
    broken = tmp_path / "broken.parquet"
    pq.write_table(table.set_column(1, table.field(1), pa.array(files)), broken)
    for _ in range(2):
        with pytest.raises(DecodeError, match=r"broken\.parquet, row group 0, row 7, field 'image'"):
            read(broken, shuffle=False, **decoded)
        batches, found = read(broken, on_bad_rows="skip", **decoded)
        assert batches == read(broken, on_bad_rows="skip")[0]
        assert (set(range(ROWS)) - set(ids_of(batches)), found["rows_skipped"]) == ({7, 20}, 2)


def test_damage_outside_the_crop_skips_the_same_rows_as_without_a_cache(tmp_path, decoded):
    field = UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("jpeg"))
    spoilt = encoded(noise(160, 16, 3), "jpeg")[:-200] + b"\xff\xd9"
    schema = Unischema("photos", [UnischemaField("id", np.int64, ()), field])
    write_dataset(
        ({"id": i, "image": spoilt} for i in range(ROWS)), tmp_path / "data", schema, progress=False
    )
    options = {"augment": {"image": augment.RandomCrop(16)}, "on_bad_rows": "skip"}
    batches, found = read(tmp_path / "data", **options, **decoded)
    assert batches == read(tmp_path / "data", **options)[0]
    assert 0 < found["rows_skipped"] < ROWS


def test_it_goes_with_a_global_shuffle(images):
    options = {
        "shuffle": "global",
        "num_epochs": 2,
        "augment": {"image": RANDOM},
        "reader_pool_type": "dummy",
    }
    batches, found = read(images, cache_decoded=True, **options)
    assert batches == read(images, **options)[0]
    assert counts(found) == (ROWS, ROWS)
