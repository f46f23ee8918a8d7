"""Builds from a config."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from unischema_io import (
    ConfigError,
    DatasetError,
    SplitError,
    StaleBuildError,
    build_dataset,
    list_builds,
    load_dataset,
    remove_build,
)
from unischema_io.datasets.builds import sources
from unischema_io.datasets.builds.slices import ranges_of
from unischema_io.formats import scanning

CHECKOUT = Path(__file__).resolve().parents[2]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


@pytest.fixture
def config(tmp_path):
    return {
        "name": "reviews",
        "classifier": "en",
        "dataset_urls": {
            "training": write_lines(tmp_path / "train.jsonl", ({"q": f"t{i}", "y": i} for i in range(25))),
            "gold": write_lines(tmp_path / "test.jsonl", [{"q": "2024-01-01", "y": 0}, {"other": 1}]),
        },
        "features": {"text": "text", "label": "label"},
        "datamap": {"q": "text", "y": "label"},
        "data_dir": str(tmp_path / "built"),
    }


def labels(rows):
    return [int(row["label"]) for row in rows]


@pytest.mark.parametrize("file_format", ["parquet", "tfrecord"])
def test_a_build_is_made_once(config, tmp_path, file_format):
    config["file_format"] = file_format
    with ThreadPoolExecutor(3) as pool:
        builds = list(pool.map(build_dataset, [config] * 3))
    assert sorted(build.was_reused for build in builds) == [False, True, True]
    build = load_dataset("reviews/en", config["data_dir"])
    assert (build.name, build.url) == ("reviews/en:1.0.0", str(tmp_path / "built/reviews/en/1.0.0"))
    assert list(build["test"]) == [{"text": "2024-01-01", "label": 0}, {"text": "", "label": -1}]
    assert build["train[-8%:]+test[:1]"].to_pandas()["label"].tolist() == [23, 24, 0]
    assert labels(build.sample(2)) == [0, 1]
    assert "validation" not in build


def test_what_changed_is_named(config, tmp_path):
    def changes(config, preprocessor=None):
        with pytest.raises(StaleBuildError, match=r"new version.*rebuild") as caught:
            build_dataset(config, preprocessor)
        return caught.value.changes

    config["dataset_urls"] = str(tmp_path / "t*.jsonl")
    build_dataset(config)
    source = tmp_path / "train.jsonl"
    source.touch()
    assert build_dataset(config).was_reused
    assert changes(config | {"datamap": {"y": "label"}}) == ["the config's datamap changed"]
    assert changes(config, lambda data: data) == ["the preprocessor changed"]
    before = source.stat()
    source.write_text(source.read_text().replace('"y": 1}', '"y": 7}'))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert changes(config) == [f"the source {source} changed"]
    assert labels(build_dataset(config, version="1.10.0")["train[2:4]"]) == [0, 7]
    assert labels(load_dataset("reviews/en:1.0.0", config["data_dir"])["train[2:4]"]) == [0, 1]
    assert labels(build_dataset(config, rebuild=True)["train[2:4]"]) == [0, 7]
    assert len(list((tmp_path / "built/reviews/en/1.0.0").iterdir())) == 2
    write_lines(tmp_path / "two.jsonl", [{}])
    assert changes(config) == [f"the source {tmp_path}/two.jsonl is new in train"]


def test_preprocessors_emit_none_one_or_many(config):
    calls = []

    def spread(idx, data, extra, most):
        calls.append(idx)
        return [{"q": os.path.basename(extra[0]), "y": idx + i} for i in range(data["y"] % most)]

    urls = config["dataset_urls"]
    config |= {
        "dataset_urls": {"train": urls["training"], "words": urls["gold"]},
        "process_args": {"most": 3},
    }
    assert list(build_dataset(config, spread)["train"]) == [
        {"text": "test.jsonl", "label": i} for i in range(24)
    ]
    assert build_dataset(config, spread).was_reused
    assert len(calls) == 25
    with pytest.raises(StaleBuildError, match="process_args"):
        build_dataset(config | {"process_args": {"most": 2}}, spread)


@pytest.mark.parametrize(
    "line", ['{"q": "cut', "[1]", '{"y": 1.5}', '{"y": "good"}', '{"y": [1]}', '{"y": 1} {"y": 2}']
)
def test_a_bad_line_is_named_and_the_old_build_stays(config, tmp_path, line):
    build_dataset(config)
    (tmp_path / "test.jsonl").write_text(f'{{"q": "a"}}\n\n{line}\n')
    for version in ("1.0.0", "2.0.0"):
        with pytest.raises(DatasetError, match=r"test\.jsonl, line 3"):
            build_dataset(config, version=version, rebuild=True)
    [build] = list_builds(config["data_dir"])
    assert labels(build["test"]) == [0, -1]
    assert os.listdir(tmp_path / "built/reviews/en") == ["1.0.0"]


@pytest.mark.parametrize("engine", ["local", "spark", "dask"])
def test_engines_agree(config, tmp_path, engine, request, monkeypatch):
    if engine != "local":
        request.getfixturevalue({"spark": "spark", "dask": "dask_client"}[engine])
    monkeypatch.setattr(sources, "_PART_BYTES", 1)
    config["dataset_urls"] = str(tmp_path / "t*.jsonl")
    build = build_dataset(config, lambda row: row.get("y", 1) % 2 == 0 and row, engine=engine)
    assert labels(build["train"]) == [0, *range(0, 25, 2)]
    plain = build_dataset(config, version="2.0.0", engine=engine)
    assert labels(plain["train[0shard]"]) == [0, -1]
    with pytest.raises(DatasetError, match=r"test\.jsonl, line 2.*KeyError"):
        build_dataset(config, lambda row: {"q": row["q"]}, engine=engine, rebuild=True)


def test_an_odd_value_in_a_long_file_loses_no_row(config, tmp_path):
    count = scanning.SPAN_BYTES // 90
    records = [{"q": "x" * 200, "y": i} for i in range(count)]
    records[count * 2 // 3]["y"] = str(count * 2 // 3)
    config["dataset_urls"] = write_lines(tmp_path / "long.jsonl", records)
    assert build_dataset(config)["train"].select("label").to_numpy()["label"].tolist() == list(range(count))


def test_csv_values_follow_the_features(tmp_path):
    (tmp_path := tmp_path / "é 鼎 (copy 2)").mkdir()
    (tmp_path / "a.csv").write_text('code,mood,n,v\n007,good,0E+00,"[1, 2]"\nNA,0,n/a,"[3, 4]"\n')
    features = {"code": "text", "mood": {"type": "label", "names": ["bad", "good"]}, "n": "label"}
    features["v"] = {"dtype": "float32", "shape": [2]}
    config = {"name": "a", "dataset_urls": tmp_path / "a.csv", "features": features}
    found = build_dataset(config, data_dir=tmp_path)["train"].to_numpy()
    expected = {"code": ["007", "NA"], "mood": [1, 0], "n": [0, -1], "v": [[1, 2], [3, 4]]}
    assert {name: column.tolist() for name, column in found.items()} == expected
    config |= {"name": "b", "features": {"code": "text", "n": "label"}}
    assert list(build_dataset(config, data_dir=tmp_path)["train"][1].values()) == ["NA", -1]


@pytest.mark.parametrize(("format", "texts"), [("textlines", ["a", "b"]), ("text", [" a \n\nb\n"])])
def test_text(tmp_path, format, texts):
    (tmp_path / "a.txt").write_text(" a \n\nb\n")
    config = {"name": "a", "dataset_urls": tmp_path / "a.txt", "dataset_format": format}
    assert [row["text"] for row in build_dataset(config, data_dir=tmp_path)["train"]] == texts


def test_images_and_sound(tmp_path):
    pixels, samples = np.arange(24, dtype=np.uint8).reshape(2, 4, 3), np.array([0, 0.5, -0.25], np.float32)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    soundfile.write(tmp_path / "a.wav", samples, 8000)
    urls = write_lines(tmp_path / "a.jsonl", [{"picture": "a.png", "sound": "a.wav", "tags": ["x"]}, {}])
    features = {"picture": "image", "sound": "audio", "tags": "text_list"}
    config = {"name": "a", "dataset_urls": urls, "features": features, "data_dir": tmp_path}
    full, empty = build_dataset(config)["train"]
    assert (full["picture"] == pixels).all()
    assert (full["sound"].tolist(), full["sound_sample_rate"], list(full["tags"])) == (
        [0, 0.5, -0.25],
        8000,
        ["x"],
    )
    assert (empty["picture"], empty["sound"], len(empty["tags"])) == (None, None, 0)
    Image.fromarray(pixels + 1).save(tmp_path / "a.png")
    with pytest.raises(StaleBuildError, match=r"a\.png changed"):
        build_dataset(config)


@pytest.mark.parametrize("name", ["a.wav", "a.rf64", "a.aiff", "a.flac"])
def test_a_sound_that_is_cut_off_stops_the_build(tmp_path, name):
    soundfile.write(path := tmp_path / name, np.sin(np.arange(8000)), 8000)
    whole = path.read_bytes()
    urls = write_lines(tmp_path / "a.jsonl", [{"x": name}])
    config = {"name": "a", "dataset_urls": urls, "features": {"x": "audio"}, "data_dir": tmp_path}
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(DatasetError, match=r"is cut off|cannot be decoded"):
        build_dataset(config)
    path.write_bytes(whole[:40] + b"\xff" * 4 + whole[44:] if name == "a.wav" else whole)  # As from a pipe.
    assert len(build_dataset(config)["train"][0]["x"]) == 8000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data_map": {}}, "Did you mean 'datamap'"),
        ({"features": {"text": "txt", "label": "label"}}, "Did you mean 'text'"),
        ({"datamap": {"q": "text", "why": "label"}}, "No record has a value for 'why'"),
        ({"dataset_urls": {"train": "a", "tset": "b"}}, "Did you mean 'test'"),
        ({"name": "../up"}, "name must be"),
        ({"version": 1.0}, "three numbers"),
    ],
)
def test_a_wrong_config(config, change, message):
    with pytest.raises(ConfigError, match=message):
        build_dataset(config | change)
    assert list_builds(config["data_dir"]) == []


@pytest.mark.parametrize(
    ("spec", "rows", "bounds"),
    [
        ("a[:50%]", 101, (0, 50)),
        ("a[50%:]", 101, (50, 101)),
        ("a[:90%]", 25, (0, 22)),
        ("a[:-10%]", 25, (0, 23)),
        ("a[-1%:]", 30, (30, 30)),
        ("a[:-1%]", 30, (0, 30)),
        ("a[10%:50]", 200, (20, 100)),
        ("a[10:50%]", 200, (20, 100)),
        ("a[-5:2_000]", 2000, (1995, 2000)),
        ("a[7:3]", 10, (7, 7)),
        ("all", 10, (0, 10)),
    ],
)
def test_slices(spec, rows, bounds):
    assert ranges_of(spec, {"a": [rows]}) == [("a", *bounds)]


@pytest.mark.parametrize(
    "spec", ["b", "a[:]", "a[3]", "a[:11]", "a[:101%]", "a[::2]", "a[1.5:]", "all[:1]", "a[1shard]"]
)
def test_wrong_slices(spec):
    with pytest.raises(SplitError):
        ranges_of(spec, {"a": [10]})


def test_only_what_a_build_wrote_is_removed(config, tmp_path):
    build_dataset(config, version="2.0.0")
    notes = Path(build_dataset(config).urls["train"]) / "mine.parquet"
    notes.write_text("mine")
    assert remove_build("reviews/en:1.0.0", config["data_dir"]) == [str(notes)]
    assert [path for path in (tmp_path / "built/reviews/en/1.0.0").rglob("*") if path.is_file()] == [notes]
    assert remove_build(config | {"version": "2.0.0"}) == []
    assert os.listdir(tmp_path / "built/reviews/en") == ["1.0.0"]


def test_a_killed_build_leaves_none(config):
    code = (
        "import json, os, sys, unischema_io as u; "
        "u.build_dataset(json.loads(sys.argv[1]), lambda r: os._exit(9) if 'other' in r else r)"
    )
    assert subprocess.run([sys.executable, "-c", code, json.dumps(config)]).returncode == 9
    assert list_builds(config["data_dir"]) == []
    assert len(os.listdir(build_dataset(config).url)) == 2


def test_an_object_store(config, s3):
    options = {"data_dir": s3.url, "storage_options": s3.options}
    assert labels(build_dataset(config, **options)["test"]) == [0, -1]
    assert build_dataset(config, **options).was_reused
    assert build_dataset(config, rebuild=True, **options)["train"][3]["text"] == "t3"
    assert remove_build("reviews/en:1.0.0", **options) == []
    assert list_builds(**options) == []


@pytest.mark.parametrize("name", ["reviews.yaml", "questions.json"])
def test_the_examples_build(tmp_path, name):
    build = build_dataset(CHECKOUT / "conf/datasets" / name, data_dir=tmp_path)
    assert len(list(build["all"])) == sum(build.num_rows.values()) > 3
    assert build_dataset(CHECKOUT / "conf/datasets" / name, data_dir=tmp_path).was_reused


def test_a_seqio_task(config):
    from datasets.seqio_environment import seqio_python

    script = Path(__file__).with_name("seqio_task.py")
    done = subprocess.run([seqio_python(), script, json.dumps(config)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["in order"] == [22, 23, 24]
    assert sorted(found["shards"][0] + found["shards"][1]) == list(range(22))
    assert found["shards"][0] != sorted(found["shards"][0])
    assert found["again"] == found["shards"][0]
    assert sorted(found["twice"]) == [22, 22, 23, 23, 24, 24]


def built_from(folder, files, features):
    (folder / "in").mkdir()
    for name, text in files.items():
        (folder / "in" / name).write_text(text)
    config = {"name": "n", "dataset_urls": folder / "in", "features": features}
    return build_dataset(config, data_dir=folder / "out")["train"]


def test_each_file_is_parsed_by_its_own_extension(tmp_path):
    files = {"a.txt": "one\n", "b.jsonl": '{"text": "two"}\n', "c.csv": "text\nthree\n"}
    assert [row["text"] for row in built_from(tmp_path, files, {"text": "text"})] == ["one", "two", "three"]


def test_a_stray_number_is_no_position_among_names_that_are_numbers(tmp_path):
    with pytest.raises(DatasetError, match=r"line 3.*'0' is no label"):
        built_from(tmp_path, {"a.csv": "y\n1\n0\n"}, {"y": {"type": "label", "names": ["1", "2"]}})


def test_a_json_document_names_its_format(tmp_path):
    with pytest.raises(DatasetError, match='dataset_format to "json"'):
        built_from(tmp_path, {"a.json": json.dumps([{"text": "a"}], indent=1)}, {"text": "text"})


def test_a_header_misspelt_in_one_file_is_named(config, tmp_path):
    (tmp_path / "1.csv").write_text("q,y\nfine,1\n")
    (tmp_path / "2.csv").write_text("q,Y\nlost,1\n")
    with pytest.raises(DatasetError, match=r"2\.csv has no column 'y'"):
        build_dataset({**config, "dataset_urls": {"train": str(tmp_path / "*.csv")}})


@pytest.mark.parametrize("format", ["jsonl", "json"])
def test_json_numbers_keep_their_digits_as_text_and_decimals(format, tmp_path):
    record = '{"release": 1.10, "price": 12345678901234567.89, "score": 0.5}'
    (tmp_path / "source").write_text(record if format == "jsonl" else f"[{record}]")
    features = {"release": "text", "price": {"dtype": "decimal"}, "score": "float32"}
    config = {
        "name": "a",
        "dataset_urls": tmp_path / "source",
        "dataset_format": format,
        "features": features,
    }
    [example] = build_dataset(config, data_dir=tmp_path / "built")["train"]
    assert example == {"release": "1.10", "price": Decimal("12345678901234567.89"), "score": 0.5}
