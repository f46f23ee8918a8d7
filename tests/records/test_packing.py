"""From image files to MXNet's records."""

import fsspec
import numpy as np
import pytest
from PIL import Image
from records.oracles import data_files, read_rows

from unischema_io import DecodeError, EncodeError, pack_images
from unischema_io.formats.records.lists import read_image_list, read_index

SIZES = {"cat/a.jpg": (40, 30), "cat/b.png": (20, 50), "dog/deep/c.bmp": (16, 16)}


@pytest.fixture
def photos(tmp_path):
    for shade, (name, size) in enumerate(SIZES.items()):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (200, 100 * shade, 0)).save(path)
    return tmp_path / "photos"


def test_a_folder_keeps_its_files(photos, tmp_path):
    assert pack_images(photos, tmp_path / "d").num_rows == 3
    rows = read_rows(data_files(tmp_path / "d")[0], decode=False)
    assert [(row.id, row.label) for row in rows] == [(0, 0), (1, 0), (2, 1)]
    assert [row.image for row in rows[:2]] == [(photos / name).read_bytes() for name in list(SIZES)[:2]]


@pytest.mark.parametrize(
    ("options", "sizes", "start"),
    [
        ({"resize": 10}, [(10, 13), (25, 10), (10, 10)], b"\xff\xd8"),
        ({"resize": 8, "center_crop": True, "encoding": ".png"}, [(8, 8)] * 3, b"\x89P"),
        ({"quality": 90}, [(30, 40), (50, 20), (16, 16)], b"\xff\xd8"),
    ],
)
def test_resize_crop_and_encoding(photos, tmp_path, options, sizes, start):
    pack_images(photos, tmp_path / "d", **options)
    rows = read_rows(tmp_path / "d")
    assert [row.image.shape[:2] for row in rows] == sizes
    np.testing.assert_allclose(
        [row.image[4, 4] for row in rows], [(200, 100 * n, 0) for n in range(3)], atol=4
    )
    assert {row.image[:2] for row in read_rows(tmp_path / "d", decode=False)} == {start}


def test_a_list_gives_order_ids_and_labels(photos, tmp_path):
    (tmp_path / "a.lst").write_text("7\t0.100000\t2\tcat/b.png\r\n3\t1\t-1.5\tcat/a.jpg\r\n\r\n")
    pack_images(tmp_path / "a.lst", tmp_path / "d", root=photos)
    rows = read_rows(tmp_path / "d")
    assert [(row.id, row.image.shape[:2]) for row in rows] == [(7, (50, 20)), (3, (30, 40))]
    np.testing.assert_array_equal([row.label for row in rows], np.float32([[0.1, 2], [1, -1.5]]))
    assert data_files(tmp_path / "d")[0].with_suffix(".idx").read_text().startswith("7\t0\n3\t")


def test_bad_files_and_lines_are_named(photos, tmp_path):
    (photos / "cat" / "b.png").write_text("not a picture")
    (photos / "a.lst").write_text("0\t0\tcat/a.jpg\n1\t0\tcat/b.png\n2\t0\tgone.jpg\n")
    with pytest.raises(EncodeError, match=r"cat/b\.png: it is not an image"):
        pack_images(photos / "a.lst", tmp_path / "d")
    assert pack_images(photos / "a.lst", tmp_path / "d", on_bad_rows="skip").num_rows == 1
    (photos / "a.lst").write_text("0\t0\tcat/a.jpg\n1 0 cat/b.png\n")
    with pytest.raises(DecodeError, match="Line 2"):
        pack_images(photos / "a.lst", tmp_path / "e")


def test_a_list_and_its_images_may_lie_in_different_stores(photos, tmp_path):
    with fsspec.open(f"memory://{tmp_path.name}/a.lst", "w") as listed:
        listed.write("7\t0\tcat/a.jpg\n")
    with fsspec.open(f"memory://{tmp_path.name}/cat/a.jpg", "wb") as image:
        image.write(remote := (photos / "cat/b.png").read_bytes())
    (tmp_path / "a.lst").write_text("7\t0\tcat/a.jpg\n")
    pack_images(f"memory://{tmp_path.name}/a.lst", tmp_path / "local", root=photos)
    pack_images(tmp_path / "a.lst", tmp_path / "remote", root=f"memory://{tmp_path.name}")
    assert read_rows(tmp_path / "local", decode=False)[0].image == (photos / "cat/a.jpg").read_bytes()
    assert read_rows(tmp_path / "remote", decode=False)[0].image == remote


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_lists_take_any_line_break(end):
    assert read_index(b"0\t0%s1\t8" % end, "") == [("0", 0), ("1", 8)]
    assert read_image_list(b"0\t1\ta%s1\t2\tb" % end, "") == [(0, [1], "a"), (1, [2], "b")]
