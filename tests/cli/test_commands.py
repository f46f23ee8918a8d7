import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unischema_io import SingleIndexSelector, Unischema, UnischemaField, make_reader, write_dataset
from unischema_io.writing.job import WriteJob
from unischema_io.writing.partition import write_partition

SCHEMA = Unischema("declared", [UnischemaField("id", np.int64, nullable=True)])


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def test_head(run, numbers, photos):
    assert run("head", numbers, "-n", 2, "-c", "f_.*", "--json") == [
        {"f_a": None, "f_b": "0"},
        {"f_a": 0.25, "f_b": "1"},
    ]
    assert run("head", numbers, "-n", 2, "-c", "id", "-c", "f_a") == "id  f_a\n0   null\n1   0.25\n"
    assert run("head", photos, "--json")[0]["image"] == {"shape": [40, 60, 3]}


def test_verify_and_repair(run):
    write_dataset({"id": [1, 2]}, "d", SCHEMA)
    assert run("verify", "d", "--read", "--json")["rows_read"] == 2
    write_partition(WriteJob.begin("d", SCHEMA, mode="append").task, [{"id": 3}], 0)
    assert "--repair" in run("verify", "d", code=3)
    assert len(run("verify", "d", "--repair", "--json")["removed"]) == 1
    assert "is sound" in run("verify", "d")


def test_only_reading_finds_a_flipped_bit(run):
    write_dataset({"x": np.random.default_rng(0).random(10_000)}, "d")
    [file] = Path("d").glob("*.parquet")
    content = bytearray(file.read_bytes())
    content[5000] ^= 1
    file.write_bytes(content)
    assert run("verify", "d", "--json")["ok"]
    assert file.name in run("verify", "d", "--read", "--json", code=3)["unreadable"]


def test_index(run):
    Path("d").mkdir()
    pq.write_table(pa.table({"id": [1, 1, 2, 2]}), "d/a.parquet", row_group_size=2)
    assert "unischema-io index" in run("verify", "d", code=1)
    assert run("verify", "d", "--read", "--json")["rows_read"] == 4
    Path("schema.json").write_text(SCHEMA.to_json())
    assert run("index", "d", "--schema", "schema.json", "--json")["num_rows"] == 4
    pq.write_table(pa.table({"id": [3]}), "d/b.parquet")
    assert "unischema-io index" in run("head", "d", code=1)
    assert run("index", "d", "--by", "id", "--not-null", "id", "--json")["indexes"] == ["id", "id_not_null"]
    with make_reader("d", rowgroup_selector=SingleIndexSelector("id", [2])) as reader:
        assert [row.id for row in reader] == [2, 2] and reader.schema.name == "declared"
    assert sorted(run("inspect", "d", "--json")["indexes"][0]["values"]) == [1, 2, 3]
    assert "not a Unischema" in run("index", "d", "--schema", "os:sep", code=1)


def test_remove_leaves_nothing_of_ours(run, photos):
    run("convert", photos, "out/d.rec", "--partition-by", "label")
    Path("out/other").touch()
    assert len(run("remove", "out/d.rec", "--json")["removed"]) == 4
    assert [path.name for path in Path("out").iterdir()] == ["other"]


def test_remove_keeps_what_others_wrote(run):
    write_dataset({"id": [1]}, "d", SCHEMA)
    pq.write_table(pa.table({"id": [2]}), "d/adopted.parquet")
    run("index", "d", "--by", "id")
    write_partition(WriteJob.begin("d", SCHEMA, mode="append").task, [{"id": 3}], 0)
    Path(shutil.copytree("d", "copy")).rename("d/backup")
    theirs = ["README.md", ".hidden", "_unischema/notes.txt"]
    for name in theirs:
        Path("d", name).touch()
    theirs += ["adopted.parquet", *(f"backup/{name}" for name in files_in("d/backup"))]
    assert "Kept" in run("remove", "d")
    assert files_in("d") == sorted(theirs)
    for name in "d", ".", "d/adopted.parquet", "absent":
        run("remove", name, code=1)
    assert files_in("d") == sorted(theirs)


@pytest.mark.parametrize(
    "options", [(), ("--by-row", "--pool", "dummy"), ("--crop", 16, "--cache", "memory")]
)
def test_bench(run, photos, options):
    report = run("bench", photos, "--seconds", 0.05, *options, "--json")
    assert report["rows_per_second"] == report["rows"] / report["seconds"] > 0
    assert report["busy"][report["slowest_stage"]] == max(report["busy"].values()) and report["advice"]


def test_build_list_and_remove(run, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("rows.csv").write_text("text\na\nb\n")
    Path("doubling.py").write_text("def twice(example):\n    return [example, example]\n")
    config = {"name": "rows", "version": "1.0.0", "dataset_urls": {"train": "rows.csv"}}
    Path("rows.json").write_text(json.dumps(config | {"dataset_format": "csv", "features": {"text": "text"}}))
    build = "build", "rows.json", "--data-dir", "builds"
    assert run(*build, "--json")["num_rows"] == {"train": 2} and "Reused" in run(*build)
    assert "--rebuild" in run(*build, "--preprocessor", "doubling:twice", code=1)
    assert "train 4 rows" in run(*build, "--preprocessor", "doubling:twice", "--rebuild")
    [listed] = run("build", "--list", "--data-dir", "builds", "--json")
    run("remove", "--build", listed["name"], "--data-dir", "builds")
    assert "no builds" in run("build", "--list", "--data-dir", "builds") and files_in("builds") == []
    assert "CONFIG or --list" in run("build", code=2)


def test_every_command_on_s3(run, numbers, s3):
    def flattened(options, prefix=""):
        for name, value in options.items():
            if isinstance(value, dict):
                yield from flattened(value, f"{prefix}{name}.")
            else:
                yield f"-s{prefix}{name}={str(value).lower() if isinstance(value, bool) else value}"

    options = list(flattened(s3.options))
    run("convert", numbers, s3.url, *options)
    assert run("inspect", s3.url, *options, "--json")["rows"] == 100
    assert run("verify", s3.url, "--read", *options, "--json")["ok"]
    assert "slowest stage" in run("bench", s3.url, "--seconds", 0, *options)
    assert "up to date" in run("index", s3.url, *options)
    assert run("convert", s3.url, "back", *options, "--json")["num_rows"] == 100
    run("remove", s3.url, *options)
    assert s3.fs.du(s3.url) == 0  # The server may keep empty folders.
