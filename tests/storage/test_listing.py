import shutil

import numpy as np
import pyarrow as pa
import pytest

from unischema_io import DatasetError, NoDataAvailableError, UnischemaField, write_dataset
from unischema_io.storage.listing import locate
from unischema_io.storage.partitions import infer_partition_field, partition_array

NAMES = ["a.parquet", "b[1].parquet", "k=1/c.parquet", "k=1/j=x%2Fy/d.parquet", "k=2/e.csv"]


def found(source, root, **options):
    listings = locate(source, **options)[1]
    return [file.path.removeprefix(f"{root}/") for listing in listings for file in listing.files]


@pytest.mark.parametrize("is_remote", [False, True])
def test_paths_globs_and_lists(request, tmp_path, is_remote):
    for name in NAMES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"x")
    url, options = str(tmp_path), None
    if is_remote:
        s3 = request.getfixturevalue("s3")
        url, options = s3.url, s3.options
        for name in NAMES:
            s3.fs.pipe_file(f"{url}/{name}", b"x")
    root = url.removeprefix("s3://")
    cases = {
        "": NAMES,
        "*.parquet": NAMES[:2],
        "b[1].parquet": NAMES[1:2],
        "k=?": NAMES[2:],
        "*/*.parquet": NAMES[2:3],
        "**/*.parquet": NAMES[:4],
    }
    for pattern, expected in cases.items():
        assert found(f"{url}/{pattern}", root, storage_options=options) == expected
    assert found([f"{url}/k=2", f"{url}/a.parquet"], root, storage_options=options) == [NAMES[4], NAMES[0]]
    assert locate(url, options)[1][0].files[3].partition == {"k": "1", "j": "x/y"}
    with pytest.raises(NoDataAvailableError):
        locate(f"{url}/*.json", options)
    with pytest.raises(FileNotFoundError, match=f"{url}/absent"):
        locate(f"{url}/absent", options)
    with pytest.raises(DatasetError, match="needs a dataset with a manifest"):
        locate(url, options, version=1)


def test_bytes_and_bad_sources(tmp_path):
    store, (listing,) = locate([b"abc", bytearray(b"de")])
    assert [bytes(store.read_ranges(file, [(1, 1)])[0]) for file in listing.files] == [b"b", b"e"]
    for source, kind in [(tmp_path, NoDataAvailableError), ([], NoDataAvailableError), (3, TypeError)]:
        with pytest.raises(kind):
            locate(source)
    with pytest.raises(ValueError, match="one store"):
        locate([tmp_path, "memory://a"])


def test_every_way_into_a_dataset_honours_its_manifest(tmp_path):
    root = tmp_path / "train"
    write_dataset({"id": [1, 2], "k": ["007", "8"], "j": [0, 0]}, root, partition_by=["k", "j"])
    file = next((root / "k=007").rglob("*.parquet"))
    # As a lost attempt leaves.
    shutil.copy(file, file.with_name(file.name.replace("part-00000", "part-00009")))
    for source in (root / "k=007", file.parent, file, f"{root}/k=0*/*/*.parquet", f"{tmp_path}/*/k=007"):
        (listing,) = locate(source)[1]
        assert listing.manifest.version == 1
        assert [(f.path, f.partition) for f in listing.files] == [(str(file), {"k": "007", "j": "0"})]
    write_dataset({"id": [3]}, tmp_path / "test")
    assert [len(listing.files) for listing in locate(tmp_path)[1]] == [1, 2]
    assert [len(listing.files) for listing in locate([root / "k=8", root / "k=007"])[1]] == [2]


@pytest.mark.parametrize(
    ("texts", "dtype"),
    [
        (["1", "-20", None], np.int64),
        (["1", "007"], np.str_),
        (["-0"], np.str_),
        ([str(2**63)], np.str_),
        (["", None], np.str_),
    ],
)
def test_folder_values_are_integers_only_if_nothing_changes(texts, dtype):
    field = infer_partition_field("k", texts)
    assert field.numpy_dtype is dtype
    assert partition_array(field, texts).cast(pa.string()).to_pylist() == texts


def test_a_folder_value_that_does_not_fit_is_named():
    with pytest.raises(DatasetError, match=r"'k'.*300"):
        partition_array(UnischemaField("k", np.int8), ["300"])
