import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from unischema_io import make_batch_reader
from unischema_io.readers.pytorch import DataLoader, IterableDataset

EXAMPLE = Path(__file__).parents[2] / "examples" / "pytorch_ddp.py"


def test_two_ranks_stop_in_mid_epoch_and_three_finish(tmp_path):
    def run(*arguments):
        done = subprocess.run([sys.executable, EXAMPLE, tmp_path, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    assert run("--processes=2", "--stop-after=60")[-1] == "stopped"
    assert float(run("--processes=3")[-1]) >= 0.95

    logs, epochs = (
        [log.read_text().splitlines() for log in sorted(tmp_path.glob("rows-*"))],
        defaultdict(list),
    )
    assert len(logs[0]) == len(logs[1]) == len(logs[2]) + 60
    for log in logs:
        for epoch, *ids in map(str.split, log):
            epochs[int(epoch)] += map(int, ids)
    selected = [row for row in range(1797) if row % 5]
    assert {epoch: sorted(ids) for epoch, ids in epochs.items()} == dict.fromkeys(range(10), selected)


@pytest.fixture
def join_group():
    yield lambda: dist.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    dist.destroy_process_group()


@pytest.mark.parametrize("adapter", [DataLoader, IterableDataset])
def test_inside_a_process_group_sharding_must_be_stated(numbers, join_group, adapter):
    unsharded = adapter(make_batch_reader(numbers, 25))
    too_early = adapter(make_batch_reader(numbers, 25, cur_shard="auto"))
    join_group()
    for use in (lambda: adapter(make_batch_reader(numbers, 25)), lambda: iter(unsharded)):
        with pytest.raises(ValueError, match=r'cur_shard="auto".*shard_count=1'):
            use()
    with pytest.raises(ValueError, match="before the process group"):
        iter(too_early)
    assert len(list(adapter(make_batch_reader(numbers, 25, cur_shard="auto")))) == 5
    assert len(list(adapter(make_batch_reader(numbers, 25, shard_count=1)))) == 10
