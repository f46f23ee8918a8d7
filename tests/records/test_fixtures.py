"""Files that the real tools wrote give the values that those tools read."""

import json
import shutil

import numpy as np
import pytest
from format_samples import png
from records.oracles import DATA, Unit, frame, read_rows, saved

from unischema_io import UnischemaField, make_batch_reader
from unischema_io.codecs import MxnetArrayCodec

RAW = {"raw": True}


def assert_array(actual, dtype, shape, values):
    np.testing.assert_array_equal(actual, np.array(values, dtype).reshape(shape), strict=True)


@pytest.mark.parametrize("name", sorted(p.name for p in DATA.glob("sagemaker/[ds]*.pbr*")))
def test_matrices_of_the_sdk(name):
    expected = np.load(DATA / "sagemaker" / f"{name.split('.')[0].removesuffix('_dmlc')}.npz")
    with make_batch_reader(DATA / "sagemaker" / name, batch_size=100, shuffle=False) as reader:
        (batch,) = reader
    assert set(batch._fields) == set(expected.files)
    for field, column in batch._asdict().items():
        is_sparse = name.startswith("sparse") and field == "values"
        np.testing.assert_array_equal(column.toarray() if is_sparse else column, expected[field], strict=True)


def assert_sagemaker_records(rows, expected):
    for row, record in zip(rows, expected, strict=True):
        labels = {f"label_{key}": value for key, value in record["label"].items()}
        for name, value in (record["features"] | labels).items():
            if value["type"] == "bytes":
                assert [each.hex() for each in row[name]] == value["value_hex"]
            elif hasattr(row[name], "toarray"):
                dense = np.zeros(np.prod(value["shape"]))
                dense[value["keys"]] = value["values"]
                assert_array(row[name].toarray()[0], value["type"], -1, dense)
            else:
                assert_array(np.atleast_1d(row[name]), value["type"], value["shape"] or -1, value["values"])
        for name in ("uid", "metadata", "configuration"):
            assert getattr(row, name, None) == record.get(name)


@pytest.mark.parametrize("name", ["multi_feature", "bytes_feature"])
def test_records_with_several_features(name):
    expected = json.loads((DATA / "sagemaker" / f"{name}.json").read_text())
    assert_sagemaker_records(read_rows(DATA / "sagemaker" / f"{name}.pbr"), expected)


@pytest.mark.parametrize("name", ["test.pbr", "recordio/complete_records.pr", "recordio/split_records.pr"])
def test_records_of_mlio(corpus, name):
    expected = json.loads((corpus / "mlio" / "expected.json").read_text())[name]
    assert_sagemaker_records(read_rows(corpus / "mlio" / name, format="recordio-protobuf"), expected)


@pytest.mark.parametrize("ending", ["", ".gz", ".zlib"])
@pytest.mark.parametrize("is_named", [True, False])
def test_examples_of_tensorflow(ending, is_named):
    path = DATA / "tfrecord" / f"examples.tfrecord{ending}"
    rows = read_rows(path) if is_named else read_rows(path.read_bytes(), format="tfrecord")
    for row, expected in zip(
        rows, json.loads((DATA / "tfrecord" / "examples.json").read_text()), strict=True
    ):
        assert {name for name in row._fields if row[name] is not None} == set(expected)
        for name, feature in expected.items():
            if feature["type"] == "bytes":
                strings = [row[name]] if isinstance(row[name], bytes) else row[name]
                assert [each.hex() for each in strings] == feature["value_hex"]
            else:
                dtype = {"float": "float32", "int64": "int64"}[feature["type"]]
                assert_array(np.atleast_1d(row[name]), dtype, -1, feature["values"])


@pytest.mark.parametrize("name", ["tfrecord/raw.tfrecord", "mxnet/raw_magic.rec"])
def test_raw_payloads(name):
    expected = json.loads((DATA / name).with_suffix(".json").read_text())
    expected = expected if isinstance(expected, list) else expected["payload_hex"]
    assert [row.record.hex() for row in read_rows(DATA / name, format_options=RAW)] == expected


def assert_images(path, **options):
    expected, rows = np.load(path.with_suffix(".npz")), read_rows(path, **options)
    assert {*rows[0]._fields} - {"reserve"} == {"id", "label", "image"}
    assert [row.id for row in rows] == expected["id"].tolist()
    labels = np.array([row.label for row in rows])
    np.testing.assert_array_equal(labels, expected["label"].reshape(labels.shape))
    for index, row in enumerate(rows):
        difference = np.abs(row.image.astype(int) - expected[f"rgb_{index}"])
        assert difference.max() <= (0 if path.stem.startswith("png") else 3)


@pytest.mark.parametrize("name", ["png_vector", "jpeg_scalar", "image_magic"])
def test_image_records(name):
    assert_images(DATA / "mxnet" / f"{name}.rec")


@pytest.mark.parametrize("name", ["png_scalar", "jpeg_vector", "pb_images"])
def test_more_image_records(corpus, name):
    assert_images(corpus / "mxnet" / f"{name}.rec", format="mxnet-pb" if "pb" in name else None)


def test_a_unit_of_one_image_keeps_its_reserve(tmp_path):
    unit = Unit(head={"id": 1, "reserve": 7}, body={"data": [{"type": 1, "value": png(0)}]})
    (row,) = read_rows(saved(tmp_path / "a.rec", frame(unit.SerializeToString())), format="mxnet-pb")
    assert (row.id, row.reserve, row.image.ndim) == (1, 7, 3)


def test_image_record_of_mlio(corpus):
    (row,) = read_rows(corpus / "mlio" / "images" / "test_image_0.rec")
    assert (row.id, row.label, row.image.shape[2]) == (1, 0, 3)


def test_indexes_and_lists_in_a_folder_are_not_data(tmp_path):
    for ending in ("rec", "idx", "lst"):
        shutil.copy(DATA / "mxnet" / f"png_vector.{ending}", tmp_path)
    assert len(read_rows(tmp_path)) == len(read_rows(tmp_path, format="mxnet-recordio")) == 12


def test_record_units():
    expected = json.loads((DATA / "mxnet" / "pb_mixed.json").read_text())
    for row, unit in zip(
        read_rows(DATA / "mxnet" / "pb_mixed.rec", format="mxnet-pb"), expected, strict=True
    ):
        assert (row.id, row.reserve, row.label.tolist()) == (
            unit["head"]["id"],
            unit["head"]["reserve"],
            unit["label"],
        )
        items = {f"data_{place}": item for place, item in enumerate(unit["data"])}
        items |= {f"extra_{item['key']}": item for item in unit["extra"]}
        assert {name for name in row._fields[3:] if row[name] is not None} == set(items)
        for name, item in items.items():
            if "ndarray" in item:
                assert_array(row[name], **item["ndarray"])
            else:
                assert row[name] == (item["text"] if "text" in item else bytes.fromhex(item["hex"]))


@pytest.mark.parametrize("case", json.loads((DATA / "mxnet" / "ndarray_bytes.json").read_text()))
def test_every_version_of_an_ndarray(case):
    array = MxnetArrayCodec().decode(UnischemaField("x", object), bytes.fromhex(case["hex"]))
    assert_array(array, case["dtype"], case["shape"], case["values"])
