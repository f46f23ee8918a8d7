import io
from pathlib import Path

import numpy as np
import pytest
from format_samples import RECORD_FORMATS, file_of
from PIL import Image

from unischema_io import (
    CompressedImageCodec,
    SchemaError,
    Unischema,
    UnischemaField,
    convert_dataset,
    make_reader,
    write_dataset,
)


def column(source, name, **options):
    with make_reader(source, shuffle=False, **options) as reader:
        return [row[name] for row in reader]


def contents(folder):
    return [path.read_bytes() for path in sorted(folder.glob("*/*"))]


@pytest.mark.parametrize("target", ["parquet", "recordio-protobuf", "tfrecord", "mxnet-pb"])
@pytest.mark.parametrize("source", ["csv", "csv.gz", "jsonl", "parquet", "carbondata", *RECORD_FORMATS])
def test_any_format_converts_to_any(run, source, target):
    extension, content = file_of(source, list(range(40)), Path("scratch"))
    Path(f"in{extension}").write_bytes(content)
    named = ["-f", source] if source == "mxnet-pb" else []
    [name, *_] = run("head", f"in{extension}", *named, "--json")[0]
    assert (
        run("convert", f"in{extension}", "out", "--to", target, "-c", name, *named, "--json")["num_rows"]
        == 40
    )
    assert column("out", name) == list(range(40))
    assert run("inspect", "out", "--json")["format"] == target


def test_columns_nulls_and_partitions(run, numbers):
    run("convert", numbers, "out", "-c", "id", "-c", "la.*", "--not-null", "f_a", "--partition-by", "label")
    assert column("out", "id") == [n for n in range(100) if n % 10]
    assert list(run("head", "out", "--json")[0]) == ["id", "label"]
    assert sorted(path.name for path in Path("out").glob("label=*")) == ["label=0", "label=1"]
    assert "Did you mean 'label'" in run("convert", numbers, "other", "-c", "lable", code=1)


def test_shuffle_and_row_group_size(run, numbers):
    for name in "ab":
        run("convert", numbers, name, "--shuffle", "--seed", 3, "--row-group-size-mb", 0.001)
    assert column("a", "id") == column("b", "id") != sorted(column("a", "id")) == list(range(100))
    assert run("inspect", "a", "--json")["row_groups"]["count"] > 1


def test_modes(run, numbers):
    run("convert", numbers, "out", "--to", "tfrecord")
    assert "--mode overwrite" in run("convert", numbers, "out", code=1)
    assert "left as it is" in run("convert", numbers, "out", "--mode", "ignore")
    run("convert", numbers, "out", "--mode", "append")
    assert column("out", "id") == 2 * list(range(100))
    run("convert", "out", "out", "--mode", "overwrite", "--not-null", "f_a")
    assert len(column("out", "id")) == 180
    assert "cannot be written" in run("convert", numbers, "out.csv", code=1)


def test_a_bad_row_is_named_or_skipped(run):
    Path("in.csv").write_text("a;b\n1;2\n3;4;5\n6;7\n")
    error = run("convert", "in.csv", "out", "-o", "delimiter=;", code=1)
    assert "line 3" in error and "--skip-bad-rows" in error and not Path("out").exists()
    assert "Warning: Skipping" in run("convert", "in.csv", "out", "-o", "delimiter=;", "--skip-bad-rows")
    assert column("out", "a") == [1, 6]


def test_images_are_not_encoded_again(run, photos):
    run("convert", photos, "first")
    run("convert", "first", "second.tfrecord")
    run("convert", "second.tfrecord", "third.rec", "-c", "label", "-c", "image")
    run("convert", photos, "fourth.rec")
    for name in "first", "second.tfrecord", "third.rec", "fourth.rec":
        assert column(name, "image", decode=False) == contents(photos)
        assert column(name, "label") == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("target", ["out", "out.rec"])
def test_resize_crop_and_quality(run, photos, target):
    def files(*options):
        run("convert", photos, target, "--mode", "overwrite", *options)
        return column(target, "image", decode=False)

    def kinds(*options):
        return {(image.format, image.size) for image in map(Image.open, map(io.BytesIO, files(*options)))}

    assert kinds("--resize", 20) == {("JPEG", (30, 20))}
    assert kinds("--resize", 20, "--center-crop") == {("JPEG", (20, 20))}
    assert kinds("--center-crop", "--encoding", "png") == {("PNG", (40, 40))}
    assert np.array_equal(column(target, "image"), np.array(column(photos, "image"))[:, :, 10:50])
    assert len(b"".join(files("--quality", 0))) < len(b"".join(files("--quality", 100)))


def test_resizing_keeps_nulls_and_a_lossless_codec(run, numbers):
    image = UnischemaField("image", np.uint8, (8, 16), CompressedImageCodec("png"), nullable=True)
    write_dataset([{"image": None}, {"image": np.full((8, 16), 7, np.uint8)}], "in", Unischema("s", [image]))
    run("convert", "in", "out", "--resize", 4)
    missing, resized = column("out", "image")
    assert missing is None and np.array_equal(resized, np.full((4, 8), 7))
    assert column("out", "image", decode=False)[1].startswith(b"\x89PNG")
    assert "holds encoded images" in run("convert", numbers, "other", "--resize", 4, code=1)


def test_a_list_of_images(run, photos):
    Path("train.lst").write_text("7\t1.0\t2.0\tdog/1.png\n3\t0.5\t4.0\tcat/0.jpg\n")
    run("convert", "train.lst", "out.rec", "--root", photos)
    assert column("out.rec", "id") == [7, 3]
    assert np.array_equal(column("out.rec", "label"), [[1, 2], [0.5, 4]])
    assert column("out.rec", "image", decode=False) == [contents(photos)[4], contents(photos)[0]]


@pytest.mark.parametrize("options", [(), ("--resize", 20)])
def test_a_bad_image_is_named_or_skipped(run, photos, options):
    (photos / "cat/1.jpg").write_bytes((photos / "cat/1.jpg").read_bytes()[:100])
    (photos / "dog/0.png").write_text("not an image")
    assert any(name in run("convert", photos, "out", *options, code=1) for name in ("1.jpg", "0.png"))
    assert run("convert", photos, "out", "--skip-bad-rows", *options).count("Skipping") == 2
    assert column("out", "path") == ["cat/0.jpg", "cat/2.jpg", "dog/1.png", "dog/2.png"]


def test_petastorm_datasets_keep_their_values(run, corpus):
    for name in "scalars", "ndarrays", "images", "nullable", "partitioned_two_levels", "legacy_0.7.6":
        source = corpus / "petastorm" / name / "dataset"
        run("convert", source, name)
        assert run("head", name, "-n", 20, "--json") == run("head", source, "-n", 20, "--json")


def test_a_partition_count_gives_equal_files_in_order(run, numbers):
    assert run("convert", numbers, "out", "--partition-count", 3, "--json")["num_files"] == 3
    assert [len(column(path, "id")) for path in sorted(Path("out").glob("*.parquet"))] == [34, 33, 33]
    assert column("out", "id") == list(range(100))


@pytest.mark.parametrize("target", ["parquet", "tfrecord"])
def test_a_source_without_rows_keeps_its_fields(run, target):
    write_dataset({"id": np.arange(0)}, "empty")
    assert run("convert", "empty", "out", "--to", target, "--json")["num_rows"] == 0
    assert list(make_reader("out").schema.fields) == ["id"]


def test_a_copy_does_not_double_its_source(run):
    Path("plain").mkdir()
    Path("plain/a.parquet").write_bytes(file_of("parquet", [1, 2], Path("scratch"))[1])
    assert "each row twice" in run("convert", "plain", "plain/copy", code=1)
    assert run("convert", "plain", "plain-copy", "--json")["num_rows"] == len(make_reader("plain")) == 2


def test_a_folder_is_appended_to_records_only_if_its_labels_mean_the_same(tmp_path):
    for folder, classes in {"first": ["dog", "fox"], "second": ["cat", "dog"]}.items():
        for name in classes:
            (tmp_path / folder / name).mkdir(parents=True)
            Image.new("RGB", (4, 4)).save(tmp_path / folder / name / "a.png")
    for _ in range(2):
        convert_dataset(tmp_path / "first", tmp_path / "all.rec", mode="append")
    with pytest.raises(SchemaError, match="same subfolders"):
        convert_dataset(tmp_path / "second", tmp_path / "all.rec", mode="append")
    assert column(tmp_path / "all.rec", "label") == [0, 1, 0, 1]


def test_appended_folders_keep_the_labels_of_the_dataset(tmp_path):
    for folder, classes in {"first": ["dog", "fox"], "second": ["cat", "fox"]}.items():
        for name in classes:
            (tmp_path / folder / name).mkdir(parents=True)
            Image.new("RGB", (4, 4)).save(tmp_path / folder / name / "a.png")
        convert_dataset(tmp_path / folder, tmp_path / "all", mode="append")
    with make_reader(tmp_path / "all", shuffle=False) as reader:
        assert [(row.class_name, row.label) for row in reader] == [
            ("dog", 0),
            ("fox", 1),
            ("cat", 2),
            ("fox", 1),
        ]
