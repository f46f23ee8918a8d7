"""The benchmark harness must notice wrong output, and report ratios that follow from its passes."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import report
from benchmarks.environments import CHECKOUT
from benchmarks.measures import WrongOutput, tally, verify
from benchmarks.model import Pass, Source, Target, load_workload, workload_names
from benchmarks.runner import Result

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
        assert {*target.peers, target.limit} - {"", "limit"} <= set(roles)


def test_a_small_run_from_end_to_end(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "table", "--only=ours-same-files,pyarrow", "--scale=0.002"]
    done = subprocess.run([*command, f"--results={tmp_path}"], cwd=CHECKOUT, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    saved = json.loads((tmp_path / "table.json").read_text())
    assert {each["name"]: [one["rows"] for one in each["passes"]] for each in saved["contenders"]} == {
        "ours-same-files": [8000] * 3,
        "pyarrow": [8000] * 3,
    }
    [target] = saved["targets"]
    assert f"{target['ratio']:.2f}x" in done.stdout
