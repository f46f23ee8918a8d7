from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from unischema_io import inspect_dataset, report_html, write_dataset
from unischema_io.inspection import advice, summary
from unischema_io.inspection.sketches import Distinct, Spread


def columns_of(source, **options):
    return {column["name"]: column for column in inspect_dataset(source, **options)["columns"]}


def codes(source, **options):
    return [each["code"] for each in inspect_dataset(source, **options)["advice"]]


def pick(column, names):
    return [column[name] for name in names.split()]


@pytest.mark.parametrize("seed", range(5))
def test_small_data_gives_exact_figures(tmp_path, seed):
    random = np.random.default_rng(seed)
    count = random.integers(50, 3000)
    values = np.ma.masked_array(random.integers(-300, 300, count), random.random(count) < 0.2)
    write_dataset({"x": values}, tmp_path / "d", row_group_size_mb=0.002)
    found, present = columns_of(tmp_path / "d")["x"], values.compressed()
    assert pick(found, "nulls min max median") == [
        values.mask.sum(),
        min(present),
        max(present),
        np.median(present),
    ]
    assert found["mean"] == pytest.approx(present.mean())
    assert dict(found["values"]) == Counter(present.tolist()) and found["distinct"] == len(set(present))
    assert sum(found["histogram"]["counts"]) == len(present) and found["estimates"] == []


def test_each_kind_of_column(run):
    data = {
        "text": ["", " ", "N/A", "1.5e3", "héllo", None],
        "float": np.array([np.nan, np.inf, -1.7e308, 1.7e308, 0.0, -0.0]),
        "large": np.array([2**64 - 1, 2**64 - 2] * 3, np.uint64),
        "money": [Decimal("1.50"), Decimal("-2.25")] * 3,
        "day": np.arange(6).astype("M8[D]"),
        "flag": [True, False] * 3,
        "blob": [b"", b"abc"] * 3,
        "ragged": [np.arange(n, dtype=np.float32) for n in range(6)],
        "sparse": scipy.sparse.csr_matrix(2 * np.eye(6, dtype=np.float32)),
        "nested": pa.array([{"a": 1}, None] * 3),
    }
    write_dataset(data, "d")
    found = {
        column["name"]: column for column in run("inspect", "d", "--json", "--html", "d.html")["columns"]
    }
    assert pick(found["text"], "nulls empty whitespace null_like numeric distinct length_max") == [1] * 5 + [
        5,
        5,
    ]
    assert pick(found["float"], "nans infinities min max distinct") == [1, 1, -1.7e308, 1.7e308, 3]
    assert pick(found["large"], "min max distinct") == [2**64 - 2, 2**64 - 1, 2]
    assert pick(found["money"], "min max mean") == ["-2.25", "1.50", -0.375]
    assert pick(found["day"], "min max") == ["1970-01-01", "1970-01-06"]
    assert found["flag"]["mean"] == 0.5 and found["nested"]["nulls"] == 3
    assert pick(found["blob"], "length_min length_max") == [0, 3]
    assert pick(found["ragged"], "length_min length_max max") == [0, 5, 4]
    assert pick(found["sparse"], "length_max max") == [1, 2]
    assert all(name in run("inspect", "d") and name in run("head", "d") for name in data)
    assert run("head", "d", "--json")[1]["float"] == "inf"


def test_sketches_are_close_on_many_values():
    distinct, spread = Distinct(), Spread()
    for part in np.array_split(np.arange(600_000) // 2, 20):
        distinct.add(part)
        spread.add(part)
    assert distinct.count() == pytest.approx(300_000, rel=0.05) and not distinct.is_exact
    assert spread.figures()["median"] == pytest.approx(150_000, rel=0.05) and not spread.is_exact
    assert spread.histogram() == pytest.approx([25_000] * 24, rel=0.2)


@pytest.mark.parametrize("group_rows", [100, 100_000])
def test_a_sample_covers_sorted_data_and_says_so(run, monkeypatch, group_rows):
    monkeypatch.setattr(summary, "_MOST_ROWS", 5000)
    ids = np.arange(100_000)
    table = pa.table({"id": ids, "label": ids // 25_000, "gap": pa.array(ids, mask=ids % 10 == 0)})
    pq.write_table(table, "d.parquet", row_group_size=group_rows)
    found = columns_of("d.parquet")
    assert found["id"]["rows_seen"] < 6000 and {"mean", "distinct"} <= set(found["id"]["estimates"])
    assert pick(found["gap"], "min max nulls") == [1, 99_999, 10_000]
    assert not {"min", "max", "nulls"} & set(found["gap"]["estimates"])
    assert dict(found["label"]["values"]) == pytest.approx(dict.fromkeys(range(4), 25_000), rel=0.15)
    assert "sorted-by-label" in codes("d.parquet") and "from a sample" in run("inspect", "d.parquet")
    assert dict(columns_of("d.parquet", full=True)["label"]["values"]) == dict.fromkeys(range(4), 25_000)


def test_advice(run, monkeypatch):
    random = np.random.default_rng(0)
    labels = np.arange(10_000) // 1000
    write_dataset({"label": labels}, "sorted")
    assert codes("sorted") == ["sorted-by-label"]
    run("convert", "sorted", "mixed", "--shuffle", "--seed", 0)
    assert codes("mixed") == []
    write_dataset({"animal": labels, "label": random.permutation(labels)}, "named")
    assert codes("named") == [] and codes("named", label="animal") == ["sorted-by-label"]
    write_dataset({"y": random.random(10_000) < 0.01, "x": np.full((10_000, 2), np.nan)}, "rare")
    assert codes("rare") == ["imbalanced", "not-finite"]
    pq.write_table(pa.table({"x": random.random(1000)}), "tiny.parquet", row_group_size=10)
    assert codes("tiny.parquet") == ["tiny-row-groups"]
    monkeypatch.setattr(advice, "_HUGE_GROUP", 10_000)
    assert codes("mixed") == ["huge-row-groups"]


def test_partitions_and_an_empty_dataset(run, numbers):
    run("convert", numbers, "parts", "--partition-by", "label")
    found = run("inspect", "parts", "--json")["partitions"]
    assert [(each["values"], each["rows"]) for each in found] == [({"label": "0"}, 50), ({"label": "1"}, 50)]
    write_dataset({"x": np.zeros(0), "y": np.zeros((0, 2))}, "empty")
    assert "0 rows" in run("inspect", "empty", "--html", "empty.html")
    assert run("head", "empty", "--json") == [] and "no rows" in run("bench", "empty", code=1)


def test_bad_rows_and_images_are_advice(run, photos):
    Path("d.csv").write_text("a,b\n1,2\n3,4,5\n6,7\n")
    assert codes("d.csv") == ["bad-rows"] and columns_of("d.csv")["a"]["max"] == 6
    assert pick(columns_of(photos)["image"], "height_max width_max") == [40, 60]
    (photos / "cat/1.jpg").write_bytes((photos / "cat/1.jpg").read_bytes()[:100])
    report = inspect_dataset(photos, thumbnails=24)
    assert (
        "bad-cells" in [each["code"] for each in report["advice"]] and len(report["thumbnails"]["image"]) == 5
    )


def test_other_tools_files(corpus):
    sources = [*corpus.glob("petastorm/*/dataset"), *corpus.glob("mxnet/[jp][pn]*.rec")]
    assert len(sources) > 10
    for source in sources:
        report = inspect_dataset(source, thumbnails=4)
        assert report["rows"] and not any(column["problem"] for column in report["columns"])
        assert report_html(report).count("<section") == len(report["columns"])


def test_the_page_never_replaces_data(run, tmp_path):
    (data := tmp_path / "a.csv").write_text("a\n1\n")
    assert "would replace" in run("inspect", data, "--html", data, code=2)
    assert data.read_text() == "a\n1\n"


def test_one_column_may_be_named_without_a_list(tmp_path):
    write_dataset({"x": [1], "y": [2], "xy": [3]}, tmp_path / "points")
    assert [column["name"] for column in inspect_dataset(tmp_path / "points", columns="xy")["columns"]] == [
        "xy"
    ]


def test_decimals_are_told_apart_by_all_their_digits(tmp_path):
    write_dataset({"x": [Decimal(10**20 + n % 3) for n in range(6)]}, tmp_path)
    assert columns_of(tmp_path)["x"]["distinct"] == 3
