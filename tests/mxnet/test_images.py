"""The image and record iterators, against MXNet's own."""

import io
import json

import mxnet as mx
import numpy as np
import pytest
from PIL import Image

from unischema_io import CompressedImageCodec, Unischema, UnischemaField, augment, col, write_dataset
from unischema_io.errors import DatasetError
from unischema_io.readers.mxnet import ImageIter, ImageRecordIter, RecordIter

COUNT, SHAPE = 23, (3, 16, 20)
COLOURS = {
    "brightness": 0.3,
    "contrast": 0.3,
    "saturation": 0.3,
    "hue": 0.1,
    "pca_noise": 0.1,
    "rand_gray": 0.3,
}


def picture(number):
    coarse = np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize((25 + number % 7, 22 + number % 5), Image.Resampling.BICUBIC)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The same images as files with a list, as records that MXNet packed, and as a dataset."""
    folder = tmp_path_factory.mktemp("images")
    records = mx.recordio.MXIndexedRecordIO(str(folder / "all.idx"), str(folder / "all.rec"), "w")
    lines, rows = [], []
    for number in range(COUNT):
        name, key = f"image {number * 7 % COUNT}.png", 100 - number
        picture(number).save(folder / name)
        content = (folder / name).read_bytes()
        records.write_idx(key, mx.recordio.pack(mx.recordio.IRHeader(0, number, key, 0), content))
        lines.append(f"{key}\t{number:f}\t{-number:f}\t{name}\n")
        rows.append({"photo": content, "kind": number})
    records.close()
    (folder / "all.lst").write_text("".join(lines))
    photo = UnischemaField("photo", np.uint8, (None, None, 3), CompressedImageCodec("png"))
    write_dataset(
        rows, folder / "dataset", Unischema("s", [photo, UnischemaField("kind", np.int8)]), progress=False
    )
    return folder


def records_in(folder):
    return {"path_imgrec": str(folder / "all.rec"), "path_imgidx": str(folder / "all.idx")}


def stacked(batches):
    rows = [(batch.data[0].asnumpy(), batch.label[0].asnumpy(), batch.pad) for batch in batches]
    return [np.array(column) for column in zip(*rows, strict=True)]


def assert_same(found, expected, levels=0.0):
    np.testing.assert_allclose(found[0], expected[0], rtol=0, atol=levels)
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_array_equal(found[2], expected[2])


def labels_of(batches):
    return [int(n) for batch in batches for n in batch.label[0].asnumpy()[: len(batch.index) - batch.pad]]


@pytest.mark.parametrize(
    ("name", "kind", "options", "levels"),
    [
        ("imageiter_crop", ImageIter, {}, 0),
        ("imageiter_norm", ImageIter, {"mean": True, "std": True}, 1e-5),
        ("imageiter_resize", ImageIter, {"resize": 32, "inter_method": 1}, 1),
        ("recorditer_crop", ImageRecordIter, {}, 0),
        ("recorditer_crop", RecordIter, {}, 0),
    ],
)
def test_recorded_batches_are_reproduced(corpus, name, kind, options, levels):
    recorded = np.load(corpus / "mxnet" / "iterators.npz")
    path = corpus / "mxnet" / "png_scalar.rec"
    with kind(batch_size=5, data_shape=(3, 24, 28), path_imgrec=path, **options) as batches:
        assert_same(
            stacked(batches), [recorded[f"{name}_{part}"] for part in ("data", "label", "pad")], levels
        )


@pytest.mark.parametrize("last_batch_handle", ["pad", "discard"])
@pytest.mark.parametrize("source", ["records", "list", "relabelled", "entries"])
def test_each_source_gives_what_mxnet_gives(folder, source, last_batch_handle):
    listed = {"path_imglist": str(folder / "all.lst"), "label_width": 2}
    options = {
        "records": records_in(folder),
        "list": {**listed, "path_root": str(folder)},
        "relabelled": {**listed, **records_in(folder)},
        "entries": {"imglist": [[n, f"image {n % 4}.png"] for n in range(7)], "path_root": str(folder)},
    }[source] | {"last_batch_handle": last_batch_handle, "dtype": "float64"}
    ours, theirs = ImageIter(5, SHAPE, **options), mx.image.ImageIter(5, SHAPE, **options)
    assert (ours.provide_data, ours.provide_label) == (theirs.provide_data, theirs.provide_label)
    assert_same(stacked(ours), stacked(theirs))


def test_a_dataset_and_a_reader_s_options(folder):
    fields = {"path_imgrec": folder / "dataset", "image_field": "photo", "label_field": "kind"}
    assert_same(stacked(ImageIter(5, SHAPE, **fields)), stacked(ImageIter(5, SHAPE, **records_in(folder))))
    assert labels_of(ImageIter(5, SHAPE, predicate=col("kind") > 19, **fields)) == [20, 21, 22]


def test_an_index_of_some_records_selects_them(folder, tmp_path):
    (tmp_path / "some.idx").write_text("".join((folder / "all.idx").read_text().splitlines(True)[3:9]))
    options = {**records_in(folder), "path_imgidx": tmp_path / "some.idx"}
    assert labels_of(ImageIter(4, SHAPE, **options)) == [3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(("parts", "size"), [(2, 1), (2, 11), (3, 4), (4, 5), (5, 32)])
def test_parts_lose_no_remainder(folder, parts, size):
    options = {"path_imgrec": folder / "all.rec", "shuffle": True, "num_parts": parts}
    passes = [list(ImageIter(size, SHAPE, part_index=part, **options)) for part in range(parts)]
    assert len(set(map(len, passes))) == 1
    assert sorted(label for batches in passes for label in labels_of(batches)) == list(range(COUNT))


def test_rows_roll_over_into_the_next_epoch(folder):
    batches = ImageIter(5, SHAPE, last_batch_handle="roll_over", **records_in(folder))
    seen = []
    for _ in range(5):
        next(iter(batches))
        seen += labels_of(batches)
    assert seen == 5 * list(range(COUNT))
    list(batches)
    batches.hard_reset()
    assert labels_of(batches) == list(range(20))


def test_mxnet_s_augmenters_become_our_steps(folder):
    settings = {"resize": 24, "rand_crop": True, "rand_resize": True, "rand_mirror": True, "mean": True}
    settings |= {"std": True, **COLOURS}
    augmenters = mx.image.CreateAugmenter(SHAPE, **settings)
    found = stacked(ImageIter(5, SHAPE, aug_list=augmenters, **records_in(folder)))
    assert_same(found, stacked(ImageIter(5, SHAPE, **settings, **records_in(folder))), 1e-4)


def test_other_augmenters_run_in_mxnet(folder):
    augmenters = [mx.image.ForceResizeAug((20, 16), 1), lambda image: image.astype("float32") / 2]
    options = {"aug_list": augmenters, **records_in(folder)}
    assert_same(stacked(ImageIter(5, SHAPE, **options)), stacked(mx.image.ImageIter(5, SHAPE, **options)))


@pytest.mark.parametrize("settings", [{}, {"rand_mirror": True, "mean": True, "std": True, **COLOURS}])
@pytest.mark.parametrize("contexts", [[mx.cpu(1)], [mx.cpu(1), mx.cpu(2)]])
def test_colour_steps_on_contexts_match_the_workers(folder, settings, contexts):
    options = {"shuffle": True, **settings, **records_in(folder)}
    batches = list(ImageIter(5, SHAPE, gpu_ctxs=contexts, **options))
    assert batches[0].data[0].context == contexts[0]
    assert_same(stacked(batches), stacked(ImageIter(5, SHAPE, **options)), 1e-4)


@pytest.mark.parametrize(
    ("options", "levels"),
    [
        ({"mean_r": 120, "mean_g": 110, "mean_b": 100, "std_r": 50, "std_b": 60, "scale": 0.5}, 1e-4),
        ({"mirror": True, "dtype": "uint8"}, 0),
        ({"resize": 20}, 1),
    ],
)
def test_the_record_iterator_matches_mxnet_s(folder, options, levels):
    options = {"path_imgrec": str(folder / "all.rec"), "data_shape": SHAPE, "batch_size": 6, **options}
    found = stacked(ImageRecordIter(**options))
    assert_same(found, stacked(mx.io.ImageRecordIter(preprocess_threads=1, **options)), levels)


def test_grey_records(tmp_path):
    pixels = np.asarray(picture(0).convert("L"))
    records = mx.recordio.MXRecordIO(str(tmp_path / "grey.rec"), "w")
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    records.write(mx.recordio.pack(mx.recordio.IRHeader(0, 1, 0, 0), content.getvalue()))
    records.close()
    [batch] = ImageRecordIter(tmp_path / "grey.rec", (1, *pixels.shape), 1)
    np.testing.assert_array_equal(batch.data[0].asnumpy()[0, 0], pixels)


def test_a_folder_of_colour_images_is_read_as_grey(tmp_path):
    (tmp_path / "cat").mkdir()
    picture(0).save(tmp_path / "cat/0.png")
    pixels = np.asarray(picture(0).convert("L"))
    [batch] = ImageIter(1, (1, *pixels.shape), path_imgrec=tmp_path)
    np.testing.assert_array_equal(batch.data[0].asnumpy()[0, 0], pixels)


def test_mistakes_are_named(folder, tmp_path):
    records = {"path_imgrec": folder / "all.rec"}
    (tmp_path / "short.lst").write_text("100\t1\ta.png\n")
    (tmp_path / "bad.lst").write_text("100\t1\ta.png\n99\tcat\tb.png\n")
    for options, kind, message in [
        ({}, ValueError, "pass path_imgrec"),
        ({**records, "label_width": 2}, DatasetError, "label_width is 2, but an image has 1"),
        ({**records, "path_imglist": tmp_path / "short.lst"}, DatasetError, "the id 99"),
        ({"path_imglist": tmp_path / "bad.lst"}, DatasetError, r"Line 2 of .*bad\.lst"),
        ({"imglist": [["a.png", 1]]}, DatasetError, "Entry 1 of imglist"),
        ({"imglist": [[1, "a.png"], [[1, 2], "b.png"]]}, DatasetError, "b.png has 2 labels"),
        ({"path_imglist": tmp_path / "short.lst", "path_root": folder}, FileNotFoundError, r"a\.png"),
        ({**records, "aug_list": [augment.CenterCrop(8)]}, ValueError, r"\(3, 8, 8\)"),
        ({**records, "rand_miror": True}, TypeError, "rand_miror"),
    ]:
        with pytest.raises(kind, match=message):
            list(ImageIter(5, SHAPE, **options))


def test_pb_format_images(corpus):
    recorded = np.load(corpus / "mxnet" / "pb_images.npz")
    path = corpus / "mxnet" / "pb_images.rec"
    records = list(RecordIter(path))
    assert [record.header.id for record in records] == recorded["id"].tolist()
    batches = ImageIter(1, (3, 16, 16), path_imgrec=path, pb_format=True)
    for record, batch in zip(records, batches, strict=True):
        pixels = mx.image.center_crop(mx.image.imdecode(record.data[0].nd_value), (16, 16))[0].asnumpy()
        np.testing.assert_allclose(batch.data[0].asnumpy()[0].transpose(1, 2, 0), pixels, atol=3)
        assert batch.label[0].asscalar() == record.label[0]


def test_pb_format_records(corpus):
    expected = json.loads((corpus / "mxnet" / "pb_mixed.json").read_text())
    path = corpus / "mxnet" / "pb_mixed.rec"
    for record, wanted in zip(RecordIter(path, chunk_size=16), expected, strict=True):
        assert record.header == (wanted["head"]["id"], wanted["head"]["reserve"])
        assert record.label == wanted["label"]
        for item, entry in zip(
            record.data + record.extra_data, wanted["data"] + wanted["extra"], strict=True
        ):
            assert item[:2] == (entry.get("id", entry.get("key")), entry["type"])
            assert item.str_value == entry.get("text")
            if "hex" in entry:
                assert item.nd_value.asnumpy().tobytes().hex() == entry["hex"]
            if "ndarray" in entry:
                values = item.nd_value.asnumpy()
                found = {
                    "dtype": str(values.dtype),
                    "shape": list(values.shape),
                    "values": values.ravel().tolist(),
                }
                assert found == entry["ndarray"]
    parts = [RecordIter(path, shuffle=True, num_parts=3, part_index=part) for part in range(3)]
    assert sorted(record.header.id for part in parts for record in part) == list(range(len(expected)))


def test_records_of_a_dataset_that_we_wrote(tmp_path):
    columns = {
        "id": np.arange(5),
        "label": np.arange(5.0),
        "x": np.eye(5, dtype="f4"),
        "extra_name": list("abcde"),
    }
    write_dataset(columns, tmp_path / "d", format="mxnet-pb", progress=False)
    records = RecordIter(tmp_path / "d")
    assert records.next().extra_data == [("name", 2, None, "a")]
    records.reset()
    assert [record.data[0].nd_value.argmax(0).asscalar() for record in records] == [0, 1, 2, 3, 4]
