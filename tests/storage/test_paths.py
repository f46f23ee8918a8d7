"""No path that data names leads outside its dataset, and what we keep by default is private."""

import json
import os
import shutil
import stat
import tempfile

import numpy as np
import pytest
from format_samples import png

from unischema_io import (
    DatasetError,
    build_dataset,
    load_dataset,
    make_reader,
    new,
    pack_images,
    remove_dataset,
    verify_dataset,
    write_dataset,
)
from unischema_io.storage.commits import sealed

ESCAPES = ["../outside/a", "/outside/a", "x/../../outside/a", "..\\outside\\a", "", "a\0", "s3://bucket/a"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ids_in(url):
    return [row.id for row in make_reader(url, shuffle=False)]


@pytest.fixture
def outside(tmp_path):
    """A folder that must be the same after the test."""
    (folder := tmp_path / "outside").mkdir()
    for name in ("a", "0.arrows", "a.png"):
        (folder / name).write_bytes(png(1))
    before = contents(folder)
    yield folder
    assert before.items() <= contents(folder).items()


@pytest.fixture
def url(tmp_path):
    write_dataset({"id": np.arange(3)}, tmp_path / "data")
    return tmp_path / "data"


@pytest.mark.parametrize("path", ESCAPES)
@pytest.mark.parametrize("key", ["file", "table", "companion"])
def test_a_manifest_names_nothing_outside(url, outside, key, path):
    manifest = url / "_unischema/0000000001.json"
    document = json.loads(manifest.read_bytes())
    del document["crc32"]
    if key == "table":
        document["piece_table"]["name"] = path
    else:
        document["files"][0] |= {"path": path} if key == "file" else {"companions": {path: 0}}
    manifest.write_bytes(sealed(json.dumps(document).encode()))
    for act in (ids_in, verify_dataset, lambda url: write_dataset({"id": [1]}, url, mode="append")):
        with pytest.raises(DatasetError, match="leads outside the dataset"):
            act(url)
    remove_dataset(url)


@pytest.mark.parametrize("link", ["_unischema/running", "_unischema/drafts/0123456789abcdef", "more"])
@pytest.mark.parametrize(
    "act",
    [
        remove_dataset,
        lambda url: verify_dataset(url, True),
        lambda url: write_dataset({"id": [1]}, url, mode="overwrite"),
    ],
    ids=["remove", "repair", "overwrite"],
)
def test_nothing_is_deleted_through_a_link(url, outside, link, act):
    shutil.rmtree(url / link, ignore_errors=True)
    (url / link).parent.mkdir(exist_ok=True)
    (url / link).symlink_to(outside)
    (url / "_unischema/claims").mkdir()
    claimed = {
        f"{folder}/{path.name}": path.stat().st_size
        for path in outside.iterdir()
        for folder in ("more", "../outside")
    }
    (url / "_unischema/claims/0123456789abcdef").write_text(json.dumps(claimed))
    (url / "_unischema/jobs/0123456789abcdef").touch()
    assert not [path for path in getattr(act(url), "removed", []) if "/more/" in path]


def test_a_copy_made_of_links_reads_and_spares_its_original(tmp_path):
    original, copy = tmp_path / "original", tmp_path / "copy"
    write_dataset({"id": [0, 1], "part": [0, 1]}, original, partition_by=["part"])
    shutil.copytree(original / "_unischema", copy / "_unischema")
    for part in original.glob("part=*"):
        (copy / part.name).symlink_to(part)
    assert ids_in(copy) == [0, 1]
    assert len(remove_dataset(copy).kept) == 2
    assert ids_in(original) == [0, 1]


def test_links_that_go_round_in_circles_are_not_followed(url):
    for name in "ab":
        (url / name).mkdir()
        (url / name / "up").symlink_to("..")
        (url / name / "over").symlink_to("../b" if name == "a" else "../a")
    (url / "top").symlink_to(url.parent)
    assert ids_in(url) == [0, 1, 2]


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_a_partition_value_stays_one_folder(tmp_path, format):
    values, name, url = [*ESCAPES, "..", ".", "%2e%2e%2f", "~"], "../..", tmp_path / "a/b/data"
    write_dataset({"id": np.arange(len(values)), name: values}, url, format=format, partition_by=[name])
    assert {path.parts[:3] for path in contents(tmp_path)} == {("a", "b", "data")}
    assert [row[name] for row in sorted(make_reader(url), key=lambda row: row.id)] == values
    remove_dataset(url)
    assert not contents(tmp_path)


@pytest.fixture(params=["relative", "absolute"])
def stray(request, tmp_path, outside):
    """The folder of some lists, and a path from there to an image outside."""
    (folder := tmp_path / "lists").mkdir()
    return folder, "../outside/a.png" if request.param == "relative" else str(outside / "a.png")


def test_a_list_of_images_stays_below_its_root(tmp_path, stray):
    path, listed = stray[1], stray[0] / "a.lst"
    listed.write_text(f"0\t1\t{path}\n")
    with pytest.raises(DatasetError, match=r"a\.lst names .* outside .* let root be"):
        pack_images(listed, tmp_path / "packed", on_bad_rows="skip")
    listed.write_text(f"0\t1\t{path.removeprefix('../')}\n")
    assert pack_images(listed, tmp_path / "packed", root=tmp_path).num_rows == 1


def test_a_builds_records_stay_below_its_root(tmp_path, stray):
    folder, path = stray
    (folder / "a.jsonl").write_text(json.dumps({"photo": path}))
    config = {"name": "a", "dataset_urls": "a.jsonl", "features": {"photo": "image"}, "data_dir": "built"}
    (folder / "a.json").write_text(json.dumps(config))
    with pytest.raises(DatasetError, match=r"a\.jsonl, line 1.*outside .* files_root"):
        build_dataset(folder / "a.json")
    (folder / "a.json").write_text(json.dumps(config | {"files_root": ".."}))
    assert build_dataset(folder / "a.json")["train"][0]["photo"].shape == (2, 2, 3)


@pytest.mark.parametrize("key", ["name", "classifier", "version"])
@pytest.mark.parametrize("value", ["..", "../a", "/a", "1.0.0/../.."])
def test_a_builds_name_stays_below_its_root(tmp_path, key, value):
    config = {"name": "a", "dataset_urls": "a.txt", "data_dir": str(tmp_path / "a/b")} | {key: value}
    with pytest.raises(DatasetError, match=f"{key} must be"):
        build_dataset(config)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"num_rows": {"../../../../data": 3}}, {"data": "../../.."}])
def test_a_builds_record_names_nothing_outside(tmp_path, url, change):
    (tmp_path / "a.txt").write_text("a")
    root, sources = tmp_path / "built", str(tmp_path / "a.txt")
    build_dataset(
        {"name": "a", "dataset_urls": sources, "dataset_format": "textlines", "data_dir": str(root)}
    )
    (record,) = root.rglob("build-1.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(DatasetError, match="not a build's record"):
        load_dataset("a", root)


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """Stands in for every default place, with a umask that hides nothing."""
    (folder := tmp_path / "shared").mkdir(0o777)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr("unischema_io.readers.cache.settings._SHARED_MEMORY", str(folder))
    before = os.umask(0)
    yield folder
    os.umask(before)


def assert_private(folder):
    assert len(contents(folder)) > 1
    assert not [path for path in folder.rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077]


@pytest.mark.parametrize("is_there", [False, True])
@pytest.mark.parametrize(
    "options", [{"cache_type": "local-disk"}, {"cache_type": "memory"}, {"shuffle": "global"}]
)
def test_a_default_cache_is_private(url, shared, options, is_there):
    if is_there:
        (shared / f"unischema-io-cache-{os.getuid()}").mkdir(0o777)
    with make_reader(url, **options) as reader:
        next(reader)
        assert_private(shared)


def test_a_lazy_datasets_cache_is_private(shared):
    cached = new([1, 2]).diskcache()
    assert list(cached) == [1, 2]
    assert_private(shared)


@pytest.mark.parametrize("is_link", [False, True])
def test_another_users_folder_is_not_used_as_a_cache(url, shared, outside, monkeypatch, is_link):
    path = shared / "unischema-io-cache-4321"
    path.symlink_to(outside) if is_link else path.mkdir()
    if not os.getuid():
        os.lchown(path, 1234, 1234)
    monkeypatch.setattr(os, "getuid", lambda: 4321)
    with pytest.raises(PermissionError, match="not yours"):
        make_reader(url, cache_type="memory")
    assert len(os.listdir(path)) == 3 * is_link
