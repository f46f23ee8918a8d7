"""Which rank this process is. It is never guessed: only `cur_shard="auto"` asks."""

import json
import os
import sys

from unischema_io.arguments import whole_number
from unischema_io.readers.options import ReaderOptions

# torchrun, Horovod, Open MPI, MPICH and srun. Only srun sets the step's size, and sbatch alone does not.
_LAUNCHER_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def process_group() -> tuple[int, int] | None:
    """The rank and size of a torch.distributed, Horovod or TensorFlow group that this process has joined."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    for name in ("horovod.torch", "horovod.tensorflow", "horovod.mxnet"):
        horovod = sys.modules.get(name)
        if horovod is not None and horovod.is_initialized():
            return horovod.rank(), horovod.size()
    return _from_tf_config() if "tensorflow" in sys.modules else None


def resolve_shard(options: ReaderOptions) -> tuple[int, int]:
    """This reader's rank, and the number of ranks."""
    rank, count = options.cur_shard, options.shard_count
    if rank == "auto":
        rank, found = process_group() or _from_launcher() or (0, 1)
        if count not in (None, found):
            raise ValueError(f'cur_shard="auto" found {found} ranks, but shard_count is {count}.')
        count = found
    if rank is None and count in (None, 1):
        return 0, 1
    if rank is None or count is None:
        raise ValueError('Give cur_shard and shard_count together, or cur_shard="auto".')
    if whole_number("cur_shard", rank, 0) >= count:
        raise ValueError(f"cur_shard must be from 0 to {count - 1} with shard_count={count}, but is {rank}.")
    return int(rank), count


def _from_launcher() -> tuple[int, int] | None:
    for rank, size in _LAUNCHER_VARIABLES:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return None


def _from_tf_config() -> tuple[int, int] | None:
    """The chief comes first, as in tf.distribute. Evaluators and parameter servers are no ranks."""
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    cluster, task = config.get("cluster", {}), config.get("task", {})
    chiefs, workers = len(cluster.get("chief", ())), len(cluster.get("worker", ()))
    if task.get("type") not in ("chief", "worker") or not chiefs + workers:
        return None
    return int(task.get("index", 0)) + chiefs * (task["type"] == "worker"), chiefs + workers
