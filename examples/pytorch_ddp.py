"""Trains on several processes, and can stop in mid-epoch and go on with another number of them.

python examples/pytorch_ddp.py run --processes 2 --stop-after 30
python examples/pytorch_ddp.py run --processes 3
"""

import argparse
import os
import socket
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from unischema_io import col, make_batch_reader, write_dataset
from unischema_io.readers.pytorch import DataLoader

EPOCHS = 10


def write_digits(url):
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    ids = torch.arange(len(labels)).numpy()
    write_dataset({"id": ids, "fold": ids % 5, "label": labels, "pixels": (pixels / 16).astype("f4")}, url)


def train(model, folder, stop_after):
    """Whether training came to its end."""
    optimizer, checkpoint = torch.optim.Adam(model.parameters(), 0.01), folder / "checkpoint.pt"
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    reader = make_batch_reader(folder / "digits", 16, predicate=col("fold") > 0, cur_shard="auto")
    with DataLoader(reader) as loader, open(folder / f"rows-{dist.get_rank()}.txt", "a") as log:
        parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}
        if checkpoint.exists():
            for name, state in torch.load(checkpoint).items():
                parts[name].load_state_dict(state)
        shared, steps = DistributedDataParallel(model), 0
        for epoch in range(schedule.last_epoch, EPOCHS):
            for batch in loader:  # Every rank takes the same number of steps, whatever the predicate keeps.
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(shared(batch["pixels"]), batch["label"]).backward()
                optimizer.step()
                print(epoch, *batch["id"].tolist(), file=log)
                if (steps := steps + 1) == stop_after:
                    if dist.get_rank() == 0:  # The loader's state is the same on every rank.
                        torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
                    return False
            schedule.step()
    return True


@torch.no_grad()
def accuracy(model, folder):
    reader = make_batch_reader(folder / "digits", predicate=col("fold") == 0, shard_count=1)
    with DataLoader(reader) as loader:
        return (
            torch.cat([model(batch["pixels"]).argmax(1) == batch["label"] for batch in loader]).float().mean()
        )


def work(rank, options, meeting):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", meeting, rank=rank, world_size=options.processes)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
    ended = train(model, options.folder, options.stop_after)
    if rank == 0:
        print(f"accuracy {accuracy(model, options.folder):.3f}" if ended else "stopped")
    dist.barrier()
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="for the data, the checkpoint and each rank's log of rows")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    options = parser.parse_args()

    if not (options.folder / "digits").exists():
        write_digits(options.folder / "digits")
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # Loopback: all ranks are on this machine.
    # A fork server imports these once for all ranks.
    torch.multiprocessing.set_forkserver_preload(["torch._dynamo", "unischema_io.readers.pytorch"])
    with tempfile.TemporaryDirectory() as meeting:
        arguments = options, Path(meeting, "ranks").as_uri()
        torch.multiprocessing.start_processes(work, arguments, options.processes, start_method="forkserver")


if __name__ == "__main__":
    main()
