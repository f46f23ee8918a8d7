import json
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from format_samples import carbon_file, number_page

from unischema_io import DatasetError, DecodeError, make_reader


def as_json(value):
    if isinstance(value, np.datetime64):
        return str(value) if value.dtype == "M8[D]" else int(value.astype(np.int64))
    return str(value) if isinstance(value, Decimal) else np.asarray(value).tolist()


def columns(source, **options):
    rows = list(make_reader(source, shuffle=False, **options))
    return {name: [as_json(row[name]) for row in rows] for name in rows[0]._fields}


@pytest.fixture
def sample(corpus):
    return next((corpus / "carbondata/all_types").glob("*.carbondata")).read_bytes()


@pytest.mark.parametrize("name", ["all_types", "name_age", "string_arrays"])
def test_real_files(corpus, name):
    assert columns(corpus / "carbondata" / name) == json.loads(
        (corpus / f"carbondata/{name}.json").read_text()
    )


@pytest.mark.parametrize("width", [1, 2, 3, 4, 8])
def test_numbers_of_any_width_with_nulls(width):
    values = [-(2 ** (8 * width - 1)), None, 5, 2 ** (8 * width - 1) - 1]
    content = carbon_file([[number_page(values, width), number_page([1], 1)], [number_page([2], 1)]])
    assert columns(content, format="carbondata") == {"id": [*values, 1, 2]}


def test_numbers_that_miss_their_bounds_are_refused():
    page, _ = number_page([1, 300], 2)
    stored = pa.compress(struct.pack(">2h", 1, 300), "snappy", asbytes=True)
    with pytest.raises(DecodeError, match="does not decode to its own bounds"):
        columns(carbon_file([[(page, stored)]]), format="carbondata")


@pytest.mark.parametrize(
    ("change", "kind", "name"),
    [
        ({8: [9]}, 3, "the encoding RLE_INTEGRAL"),
        ({8: [13]}, 4, "the encoding ADAPTIVE_DELTA_FLOATING"),
        ({8: [7, 3]}, 3, "the encoding INVERTED_INDEX"),
        ({8: [99]}, 3, "encoding number 99"),
        ({1: {4: b"zstd"}}, 3, "the compressor 'zstd'"),
        ({}, 24, "the type FLOAT"),
        ({}, 21, "the type STRUCT"),
    ],
)
def test_what_is_not_confirmed_is_refused_by_name(change, kind, name):
    page, stored = number_page([1, 2], 1)
    with pytest.raises(DecodeError, match=f"column 'id'.* uses {name}"):
        columns(carbon_file([[(page | change, stored)]], kind), format="carbondata", on_bad_rows="skip")


def test_a_managed_table_is_refused(tmp_path, sample):
    (folder := tmp_path / "Fact/Part0/Segment_0").mkdir(parents=True)
    (folder / "part.carbondata").write_bytes(sample)
    with pytest.raises(DatasetError, match="managed"):
        make_reader(folder)


def test_damage_is_a_dataset_error(sample):
    for size in (0, 7, 1000, len(sample) - 1):
        with pytest.raises(DecodeError, match="<bytes 0>"):
            columns(sample[:size], format="carbondata")
    random, refused = np.random.default_rng(0), 0
    for place in random.integers(len(sample), size=150):
        damaged = bytearray(sample)
        damaged[place] ^= 1 << random.integers(8)
        try:
            assert len(list(make_reader(damaged, format="carbondata", reader_pool_type="dummy"))) == 10
        except DatasetError:
            refused += 1
    assert refused > 20


def test_a_page_may_hold_nan():
    page, _ = number_page([0, 0, 0], 8)
    stored = pa.compress(np.array([1.5, np.nan, -2]).tobytes(), "snappy", asbytes=True)
    meta = struct.pack(">h2sbbiibibddd", 2, b"id", 8, 4, -1, -1, 8, 0, 0, 1.5, -2, 0)
    content = carbon_file([[(page | {3: len(stored), 8: [6], 9: [meta]}, stored)]], kind=4)
    rows = make_reader(content, format="carbondata", shuffle=False)
    np.testing.assert_array_equal([row.id for row in rows], [1.5, np.nan, -2])
