"""Damaged and stray entries of `.idx` and `.lst` files."""

import pytest
from format_samples import png, write_records

from unischema_io import DatasetError, DecodeError, verify_dataset
from unischema_io.readers.mxnet import ImageIter


def count(**source):
    with ImageIter(1, (3, 2, 2), **source) as batches:
        return sum(1 for _ in batches)


def test_damage_to_an_index_of_ours_loses_no_rows(tmp_path):
    write_records("mxnet-recordio", range(4), url := tmp_path / "data")
    (index,) = url.glob("*.idx")
    content, source = index.read_bytes(), {"path_imgrec": index.with_suffix(".rec"), "path_imgidx": index}
    assert count(**source) == 4
    for at in range(len(content)):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            index.write_bytes(damaged)
            assert verify_dataset(url).changed == [str(index)]
            with pytest.raises(DecodeError, match="not the index that was written"):
                count(**source)
    (chosen := tmp_path / "chosen.idx").write_bytes(content.splitlines()[1])
    assert count(**source | {"path_imgidx": chosen}) == 1


def test_a_list_stays_below_its_root(tmp_path, monkeypatch):
    (folder := tmp_path / "lists").mkdir()
    (image := tmp_path / "a.png").write_bytes(png(1))
    monkeypatch.chdir(folder)
    for path in ("../a.png", image):
        (folder / "a.lst").write_text(f"0\t1\t{path}\n")
        for root in (None, folder):
            with pytest.raises(DatasetError, match="let path_root be"):
                count(path_imglist="a.lst", path_root=root)
    assert count(path_imglist="a.lst", path_root="/") == 1
