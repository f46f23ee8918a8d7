import io
import shutil

import numpy as np
import pytest
from PIL import Image

from unischema_io import DatasetError, DecodeError, SchemaError, image_classes, make_batch_reader, make_reader


def save(path, level, format=None, mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (6, 4), level).convert(mode).save(path, format, lossless=True)


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "photos"
    save(root / "dog/b.JPG", 40)
    save(root / "dog/_DSC1.png", 30, mode="RGBA")
    save(root / "dog/more/c.jpg", 50, "WEBP")
    save(root / "cat/a.bmp", 20)
    save(root / "_other/z.png", 10, mode="L")
    for stray in ("README.txt", "labels.csv", "cat/Thumbs.db", "cat/.DS_Store", "__MACOSX/cat/._a.bmp"):
        (root / stray).parent.mkdir(parents=True, exist_ok=True)
        (root / stray).write_text("stray")
    return root


ROWS = [
    ("_other/z.png", "_other", 0, 10),
    ("cat/a.bmp", "cat", 1, 20),
    ("dog/_DSC1.png", "dog", 2, 30),
    ("dog/b.JPG", "dog", 2, 40),
    ("dog/more/c.jpg", "dog", 2, 50),
]


def summary(source, **options):
    return [(*row[:-1], row.image[0, 0, 0]) for row in make_reader(source, shuffle=False, **options)]


@pytest.mark.parametrize("format", [None, "images"])
def test_a_real_folder(folder, format):
    assert summary(folder, format=format) == ROWS
    assert image_classes(folder) == ["_other", "cat", "dog"]


def test_a_folder_in_s3(folder, s3):
    s3.fs.put(f"{folder}/", s3.url, recursive=True)
    assert summary(s3.url, storage_options=s3.options) == ROWS


def test_other_ways_to_name_images(folder):
    assert [row[1:] for row in summary([folder / "dog", folder / "cat"], format="images")][-1] == (
        "cat",
        0,
        20,
    )
    assert summary(f"{folder}/*/*.bmp") == [("cat/a.bmp", "cat", 0, 20)]
    assert summary(folder / "cat", format="images") == [("a.bmp", 20)]
    assert summary((folder / "cat/a.bmp").read_bytes(), format="images") == [("<bytes 0>", 20)]
    named = [folder / "dog/b.JPG", shutil.copy(folder / "cat/a.bmp", folder / "cat/a"), folder / "dog/b.JPG"]
    assert [row[-1] for row in summary(named, format="images")] == [40, 20, 40]


def test_labels_can_be_fixed_and_missing(folder):
    save(folder / "loose.png", 60)
    names = ["dog", "bird", "cat", "_other"]
    assert [row[2] for row in summary(folder, format_options={"class_names": names})] == [3, 2, 0, 0, 0, None]
    with pytest.raises(SchemaError, match="'_other', which class_names lacks"):
        summary(folder, format_options={"class_names": names[:3]})


@pytest.mark.parametrize("content", [b"", b"<html>", b"\x89PNG\r\n\x1a\n cut"])
def test_a_bad_image(folder, content):
    (folder / "cat/bad.png").write_bytes(content)
    with pytest.raises(DecodeError, match=r"photos/cat/bad\.png"):
        summary(folder)
    assert summary(folder, on_bad_rows="skip") == ROWS


def test_a_cache_notices_a_new_class(folder, tmp_path):
    assert summary(folder, cache_location=tmp_path / "cache") == ROWS
    (folder / "cat").rename(folder / "wolf")
    assert [row[1:3] for row in summary(folder, cache_location=tmp_path / "cache")][-1] == ("wolf", 2)


def test_a_dataset_beside_its_plots_is_not_taken_for_images(folder):
    (folder / "data.parquet").write_bytes(b"")
    with pytest.raises(DatasetError, match="mixes"):
        make_reader(folder)


def test_many_files_are_planned_in_groups_and_none_is_opened(tmp_path):
    for number in range(640):
        (tmp_path / f"{number}.png").touch()
    reader = make_reader(tmp_path)
    assert (len(reader), len(reader.engine.catalog.rows), reader.diagnostics["bytes_read"]) == (640, 20, 0)


@pytest.mark.parametrize(
    "name",
    ["test_image_0.jpg", "test_image_0.png", "test_image_1.jpg", "test_image_2.jpg", "test_image_0.rec"],
)
def test_mlio_samples(corpus, name):
    expected, path, key = (
        np.load(corpus / "mlio/images.npz"),
        corpus / "mlio/images" / name,
        name.replace(".", "_"),
    )
    np.testing.assert_array_equal(next(make_reader(path)).image, expected[f"{key}_rgb"])
    (batch,) = make_batch_reader(
        path, format_options={"resize": 100, "image_dimensions": (3, 100, 100), "to_rgb": True}
    )
    assert batch.image.shape == (1, 100, 100, 3)
    assert np.abs(batch.image[0].astype(int) - expected[f"{key}_resize100_crop100"]).max() <= 1


def test_grey_and_alpha():
    Image.new("RGBA", (4, 4), (255, 0, 0, 9)).save(file := io.BytesIO(), "PNG")
    for channels, pixel in ((1, [76]), (4, [255, 0, 0, 9])):
        options = {"image_dimensions": (channels, 1, 1)}
        assert next(make_reader(file.getvalue(), format="images", format_options=options)).image.tolist() == [
            [pixel]
        ]
