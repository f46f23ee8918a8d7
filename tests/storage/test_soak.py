import pytest

from soak.rows import Fault, check_epoch
from soak.run import flat, soak


def test_a_short_soak(s3_server, s3, tmp_path):
    summary = soak(s3_server, s3.url, tmp_path, seconds=5, seed=1, pace=0.1)
    assert summary["kills"] >= 1 and summary["lasting epochs"] >= 3
    assert {"503", "reset", "cut", "slow"} <= set(summary["requests by fault"])


def test_the_soak_notices_leaks_and_wrong_counts():
    assert flat([{"threads": 8 + epoch % 2 * 30} for epoch in range(30)]) == {
        "threads": "8 to 38, then 8 to 38"
    }
    with pytest.raises(Fault, match="file handles grew"):
        flat([{"threads": 8, "file handles": epoch} for epoch in range(30)])
    with pytest.raises(Fault, match="lacks 1 of its 3 rows, and has 1 too many"):
        check_epoch([0, 1, 1], range(3))
