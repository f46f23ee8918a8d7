"""The benchmark harness must notice wrong output, and report ratios that follow from its passes."""

import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import loaders, publish, report
from benchmarks.__main__ import main
from benchmarks.environments import CHECKOUT
from benchmarks.inputs import packed
from benchmarks.measures import WrongOutput, tally, verify
from benchmarks.model import Pass, Source, Target, load_workload, workload_names
from benchmarks.runner import Result, far_behind

ROWS = {"id": np.arange(50), "values": np.random.default_rng(0).random((50, 3), np.float32)}
EXPECTED = tally(Source(""), [ROWS])


def take(rows):
    return {name: column[rows] for name, column in ROWS.items()}


def test_any_order_and_batching_of_the_right_rows_passes():
    batches = map(take, np.array_split(np.random.default_rng(1).permutation(50), 7))
    assert tally(Source(""), batches) == EXPECTED


@pytest.mark.parametrize(
    "batch",
    [
        take(np.arange(49)),
        take(np.r_[0, 2, 2, 2, 4:50]),
        {**ROWS, "id": ROWS["id"][::-1]},
        {**ROWS, "values": ROWS["values"][:, ::-1]},
        {"id": ROWS["id"]},
    ],
    ids=["lost row", "repeated row", "rows torn apart", "reordered cell", "lost column"],
)
def test_wrong_output_is_refused(batch):
    with pytest.raises(WrongOutput):
        verify(EXPECTED, [batch], thorough=True)


@pytest.mark.parametrize("images", [np.zeros((50, 4, 4, 3), np.uint8), np.ones((50, 3, 4, 4), np.uint8)])
def test_blank_or_misshapen_crops_are_refused(images):
    source = replace(EXPECTED, random_shapes={"image": (4, 4, 3)})
    with pytest.raises(WrongOutput, match="image"):
        verify(source, [{**ROWS, "image": images}], thorough=True)


def test_a_ratio_is_best_pass_against_the_fastest_peer_that_finished():
    workload = replace(
        load_workload("jpeg"), targets=[Target("ours", ["slow", "fast", "wrong", "absent"], 3)]
    )
    results = [
        Result("ours", "ours", "", [Pass(100, 2), Pass(100, 1)]),
        Result("slow", "peer", "", [Pass(10, 1)]),
        Result("fast", "peer", "", [Pass(100, 2.5)]),
        Result("wrong", "peer", "", [Pass(100, 0.1)], failed="lost rows"),
        Result("absent", "peer", "", skipped="not installed"),
    ]
    [found] = report.compare(workload, results)
    assert (found.peer_name, found.ratio, found.met) == ("fast", 2.5, False)


@pytest.mark.parametrize("name", workload_names())
def test_targets_name_contenders(name):
    workload = load_workload(name)
    roles = {each.name: each.role for each in workload.contenders}
    assert len(roles) == len(workload.contenders)
    for target in workload.targets:
        assert roles[target.ours] == "ours"
        assert set(target.peers) <= set(roles)
        assert target.limit in ("", "limit", f"{target.ours}-limit", *roles)
    names = [report.row_name(workload, target) for target in workload.targets]
    assert len(set(names)) == len(names)


def test_a_peer_is_timed_again_unless_it_is_far_behind_in_each_of_its_targets():
    targets = [Target("ours", ["fast", "close", "slow", "named"]), Target("ours", ["named"])]
    rates = {"fast": 100, "close": 40, "slow": 30, "named": 1, "in no target": 1}
    results = [Result(name, "peer", "", [Pass(rate, 1)]) for name, rate in rates.items()]
    assert far_behind(replace(load_workload("jpeg"), targets=targets), results) == {"slow"}


@pytest.mark.parametrize("kind", ["clicks", "embeddings"])
def test_packed_rows_unpack_to_their_columns(kind):
    job, source = loaders.Job(kind, 64, 0), Source("", key="c11" if kind == "clicks" else "id")
    batches = (job.columns(job.collate(records)) for records in packed.shards_of(kind, 2000, ""))
    assert tally(source, batches) == tally(source, [packed.columns_of(kind, chunk) for chunk in (0, 1)])


def test_a_partial_run_from_end_to_end_leaves_the_published_results(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(publish, "RESULTS", tmp_path)

    assert main(["table", "--only=ours-same-files,pyarrow", "--scale=0.002"]) == 0

    assert [path.name for path in tmp_path.iterdir()] == ["partial"]
    saved = json.loads((tmp_path / "partial" / "table.json").read_text())
    assert {each["name"]: [one["rows"] for one in each["passes"]] for each in saved["contenders"]} == {
        "ours-same-files": [8000] * 3,
        "pyarrow": [8000] * 3,
    }
    [target] = saved["targets"]
    assert report.multiple(target["ratio"]) in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["table", "--scale=0.002", f"--results={tmp_path}"])


def test_the_page_shows_losses_and_what_was_not_timed(tmp_path):
    pytest.importorskip("matplotlib")
    rates = {"ours": 100, "dali": 40, "grain": 200}
    results = [Result(name, "", "", [Pass(rate, 1)]) for name, rate in rates.items()]
    (tmp_path / "jpeg.json").write_text(json.dumps(report.as_json(load_workload("jpeg"), results)))
    (tmp_path / "images").mkdir()
    page = tmp_path / "page.md"
    page.write_text(f"Before\n{publish.BEGIN}\nstale\n{publish.END}\nAfter\n")

    publish.publish(tmp_path, page)

    text = page.read_text().replace("\N{MULTIPLICATION SIGN}", "x")
    assert text.startswith("Before\n") and text.endswith("\nAfter\n") and "stale" not in text
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if "|" in line)
    rows = {name: rest[:7] for name, *rest in cells}
    assert rows["JPEG: fastest of all peers"] == ["100/s", "Grain", "200/s", "", "0.50x", "2x", "**no**"]
    assert rows["JPEG: against DALI"] == ["100/s", "DALI", "40/s", "", "2.50x", "2x", "yes"]
    assert rows["JPEG: against Pillow"][-1] == "not timed"
    assert (tmp_path / publish.CHART).read_bytes().startswith(b"\x89PNG")


def test_the_page_has_a_place_for_the_results():
    text = (CHECKOUT / "docs" / "benchmarks.md").read_text()
    assert text.index(publish.BEGIN) < text.index(publish.END)
