import json
import zlib

import numpy as np
import pytest

from unischema_io import DatasetError, DecodeError, col, make_reader, verify_dataset, write_dataset
from unischema_io.storage.listing import locate


@pytest.fixture
def manifest(tmp_path):
    write_dataset({"id": np.arange(40), "k": np.arange(40) // 20}, tmp_path, partition_by="k")
    return tmp_path / "_unischema" / "0000000001.json"


def ids_of(url):
    with make_reader(url, shuffle=False, predicate=col("id") > 10, reader_pool_type="dummy") as reader:
        return [row.id for row in reader]


def rewrite(path, change):
    """Change a manifest, and give it the checksum that the format specifies."""
    document = json.loads(path.read_bytes())
    del document["crc32"]
    change(document)
    rest = json.dumps(document).encode()[1:]
    path.write_bytes(b'{"crc32":"%08x",' % zlib.crc32(rest) + rest)


@pytest.mark.parametrize("pattern", ["*.json", "pieces/*"])
def test_damage_gives_an_error_or_the_right_rows(tmp_path, manifest, pattern):
    (path,) = manifest.parent.glob(pattern)
    content = path.read_bytes()
    rng = np.random.default_rng(0)
    for place in rng.integers(len(content), size=150):
        flipped = bytearray(content)
        flipped[place] ^= 1 << rng.integers(8)
        for damaged in (flipped, content[:place]):
            path.write_bytes(damaged)
            try:
                assert ids_of(tmp_path) == list(range(11, 40))
            except DatasetError as error:
                assert path.name in str(error)
            else:
                assert verify_dataset(tmp_path).changed == [str(path)]


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.update(version=2),
        lambda d: d.update(extends=[1]),
        lambda d: d.update(piece_table=None),
        lambda d: d.update(files=None),
        lambda d: d.pop("dataset"),
        lambda d: d["files"][0].update(pieces=2),
        lambda d: d["files"][0].update(pieces=2**50),
        lambda d: d["files"][0].update(size="1"),
        lambda d: d["files"][0].update(columns=-1),
        lambda d: d["files"][0].update(d["files"][1]),
        lambda d: d["piece_table"]["columns"].update(rows=[0, 2**50, 0]),
    ],
)
def test_a_manifest_that_makes_no_sense_is_an_error(tmp_path, manifest, change):
    rewrite(manifest, change)
    with pytest.raises(DecodeError, match="damaged"):
        ids_of(tmp_path)


def test_a_newer_format_is_refused_and_unknown_keys_are_not(tmp_path, manifest):
    rewrite(manifest, lambda d: d.update(note="added later"))
    assert ids_of(tmp_path) == list(range(11, 40))
    manifest.write_text('{"format_version": 2}')
    for use in (ids_of, lambda url: write_dataset({"id": [1]}, url, mode="overwrite")):
        with pytest.raises(DatasetError, match=r"storage format 2.*Upgrade"):
            use(tmp_path)


def test_many_appends_stay_cheap_to_commit_and_to_open(tmp_path):
    for index in range(127):
        write_dataset({"id": [index]}, tmp_path, mode="append")
    store, (listing,) = locate(tmp_path)
    files = listing.files[::-5]
    assert listing.manifest.read_pieces(store, files, ["min:id", "min:absent"]).to_pydict() == {
        "file": list(range(len(files))),
        "min:id": list(range(127))[::-5],
    }
    assert store.requests <= 2 * 7
    listed = sum(len(json.loads(path.read_bytes())["files"]) for path in tmp_path.glob("_unischema/*.json"))
    assert listed <= 127 * 4
    for version in (1, 64, 100):
        assert locate(tmp_path, version=version)[1][0].files == listing.files[:version]
