"""Parquet that decodes to far more than it stores. tests/damage/test_limits.py has the hostile files."""

import io

import duckdb
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from crafted_parquet import delta_file, dictionary_file, list_file
from format_samples import parquet_of

from unischema_io import DecodeError, make_batch_reader, make_reader
from unischema_io._native import longest_entry, survey_pages
from unischema_io.formats.opening import open_catalog
from unischema_io.formats.parquet import expansion
from unischema_io.formats.parquet.footer import Footer

LONG, RANDOM = "x" * 10_000, np.random.default_rng(0)
OF_DELTAS = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}


def written(cells, **options):
    return parquet_of(pa.table({"x": cells}), **options)


def often_long():
    return [LONG if n < 0.5 else str(n) for n in RANDOM.random(4000)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: written([LONG] * 2000, **OF_DELTAS),
        lambda: written(often_long()),
        lambda: written([[cell] * 2 for cell in often_long()]),
        lambda: written(["x" * 100] * 200_000 + [LONG] * 2000, row_group_size=200_000),
        lambda: dictionary_file(LONG.encode(), 5000),
        lambda: dictionary_file(LONG.encode(), 5000, says={9: 4, 11: 0}),  # As older Spark writes it.
    ],
)
def test_a_long_string_that_repeats_is_known_before_it_is_read(make):
    content = make()
    file = pq.ParquetFile(io.BytesIO(content))
    sizes = [file.read_row_group(number).nbytes for number in range(file.num_row_groups)]
    assert (open_catalog(content).bytes >= sizes).all()


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("is_tiny", [False, True])
def test_hidden_bytes_are_refused_until_they_are_allowed(tmp_path, is_remote, is_tiny):
    entry = bytes(10**5) if is_tiny else RANDOM.bytes(10**5)
    with fsspec.open(url := f"{'memory:/' * is_remote}{tmp_path}/a.parquet", "wb") as file:
        file.write(dictionary_file(entry, 100, says={6: 20}))
    with pytest.raises(DecodeError, match=r"a\.parquet, row group 0 .* max_hidden_bytes"):
        list(make_reader(url, format_options={"max_hidden_bytes": 9 * 10**6}))
    rows = make_reader(url, format_options={"max_hidden_bytes": 11 * 10**6}, num_epochs=2)
    assert [row.x for row in rows] == [entry] * 200


@pytest.mark.parametrize(
    "options",
    [{"compression": name} for name in ("none", "snappy", "gzip", "brotli", "zstd", "lz4")]
    + [OF_DELTAS, {"data_page_version": "2.0"}],
)
@pytest.mark.parametrize("is_categorical", [False, True])
def test_batches_are_as_small_as_the_longest_string_needs(monkeypatch, options, is_categorical):
    monkeypatch.setattr(expansion, "_WORST_BATCH_BYTES", 10 * len(LONG))
    monkeypatch.setattr(expansion, "_JOINED_BYTES", len(LONG))
    cells = [LONG, None, *map(str, range(98))]
    is_categorical &= options is not OF_DELTAS
    content = written(pa.array(cells).dictionary_encode() if is_categorical else cells, **options)
    catalog = open_catalog(content, format_options={"max_hidden_bytes": 0})
    batches = list(catalog.read(0, catalog.schema.as_arrow_schema(), 100))
    assert list(map(len, batches)) == ([9, 91] if options is OF_DELTAS else [10, 90])
    assert pa.Table.from_batches(batches)["x"].to_pylist() == cells


def test_pages_add_up_to_their_chunk_in_other_writers_files(corpus):
    count = 0
    for path in corpus.rglob("*.parquet"):
        try:
            pq.ParquetFile(path).read()
            catalog = open_catalog(path, format_options={"max_hidden_bytes": 0})
        except Exception:
            continue
        footer, read = Footer(catalog.store, catalog.files[0], None, True), pa.OSFile(str(path)).read_at
        for chunk in (
            chunk for number in range(len(catalog.rows)) for chunk in footer.varying_chunks(number)
        ):
            assert chunk.pages(read).values == chunk.num_values
            count += 1
    assert count > 10


def test_the_crafted_files_are_valid():
    files = {delta_file(2): [b"a", b"aa"], list_file(2): [[0, 0]], dictionary_file(b"b", 2): [b"b", b"b"]}
    for content, cells in files.items():
        assert [
            np.asarray(cell).tolist() for cell in next(make_batch_reader(content, shuffle=False)).x
        ] == cells


def test_any_bytes_may_be_taken_for_pages():
    content = written(["a", "bc"] * 9, compression="none")[4:120]
    for _ in range(3000):
        mutant = np.frombuffer(content, np.uint8).copy()
        mutant[RANDOM.integers(len(mutant), size=2)] = RANDOM.integers(256, size=2)
        assert min(survey_pages(pa.BufferReader(mutant).read_at, 0, len(mutant))) >= 0
        assert longest_entry(mutant) <= len(mutant)


@pytest.mark.parametrize(
    "text", ["repeat('p', 300)", "repeat('p', 6000)", "if(range % 2, repeat('p', 3000), (range % 300)::text)"]
)
def test_a_prompt_that_repeats_in_many_small_row_groups_hides_nothing(tmp_path, text):
    rows = f"select range as id, {text} as prompt from range(6144)"
    duckdb.sql(rows).to_parquet(str(tmp_path / "a.parquet"), row_group_size=2048)
    reader = make_batch_reader(tmp_path, format_options={"max_hidden_bytes": 0})
    assert sum(len(batch.prompt) for batch in reader) == 6144


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("kind", ["list", "large", "struct", "keys", "categories", "overflowing"])
def test_one_long_word_in_a_long_list_hides_nothing(tmp_path, is_remote, kind):
    words = pa.array([LONG * 2, "a" if kind == "keys" else None, *map(str, range(20_000))])
    words = words.cast(pa.large_string()) if kind == "large" else words
    items = {"struct": pa.StructArray.from_arrays([words, words], ["a", "b"])}
    items["categories"] = words.dictionary_encode().cast(pa.dictionary(pa.int16(), pa.string()))
    cells = pa.ListArray.from_arrays([0, len(words)], items.get(kind, words))
    cells = pa.MapArray.from_arrays(cells.offsets, words, words) if kind == "keys" else cells
    with fsspec.open(url := f"{'memory:/' * is_remote}{tmp_path}/a.parquet", "wb") as file:
        file.write(written(cells, dictionary_pagesize_limit=10**5 if kind == "overflowing" else None))
    catalog = open_catalog(url, format_options={"max_hidden_bytes": 0})
    [batch] = catalog.read(0, catalog.schema.as_arrow_schema(), 1)
    assert batch["x"].to_pylist() == cells.to_pylist()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_long_lists_of_words_that_share_prefixes_hide_nothing(version, compression):
    random = np.random.default_rng(1)
    words = [str(number) * (1 + number % 3) for number in random.integers(0, 10**4, 100_000)]
    cells = [None, [], *(words[first : first + 5000] for first in range(0, len(words), 5000)), ["p" * 99] * 2]
    content = written(cells, compression=compression, data_page_version=version, **OF_DELTAS)
    catalog = open_catalog(content, format_options={"max_hidden_bytes": 0})
    batches = catalog.read(0, catalog.schema.as_arrow_schema(), len(cells))
    assert pa.Table.from_batches(batches)["x"].to_pylist() == cells
    [chunk] = Footer(catalog.store, catalog.files[0], None, True).varying_chunks(0)
    assert chunk.longest_prefix(pa.BufferReader(content).read_at) == 99
