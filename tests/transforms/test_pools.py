import gc
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from cluster.support import wait_until
from tables import our_threads

from unischema_io import (
    DataframeColumnCodec,
    DecodeError,
    TransformSpec,
    Unischema,
    UnischemaField,
    WorkerError,
    make_batch_reader,
    make_reader,
    write_dataset,
)

PID = TransformSpec(lambda row: {**row, "pid": os.getpid()}, [("pid", np.int64, ())])

# It has no `__main__` guard. Its function hangs from the second row on, where the pool is of processes.
SCRIPT = """
import sys, time
import unischema_io as u

source, pool, ending = sys.argv[1:]
pause = 1000 if pool == "process" and ending != "exit" else 0.01
spec = u.TransformSpec(lambda row: (row["id"] and time.sleep(pause), row)[1])
reader = u.make_reader(
    source, transform_spec=spec, reader_pool_type=pool, workers_count=2, shuffle=False, num_epochs=None
)
next(reader)
print("reading", flush=True)
sys.stdin.readline() if ending == "exit" else [row for row in reader]
"""


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def holdings():
    """The threads, processes and shared memory of readers."""
    files = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
    return {
        *our_threads(),
        *psutil.Process().children(),
        *(name for name in files if "memfd:unischema-io" in name),
    }


def test_every_pool_gives_the_same(numbers):
    def widen(batch):
        wide = np.outer(batch["x"], np.arange(5000, dtype=np.float32))
        return {**batch, "wide": wide[:, ::-1], "name": batch["name"] + "!"}

    def read(pool, workers):
        spec = TransformSpec(widen, [("wide", np.float32, (5000,))])
        options = {"transform_spec": spec, "reader_pool_type": pool, "workers_count": workers}
        with make_batch_reader(numbers, 7, num_epochs=2, pad={"tokens": 0}, **options) as reader:
            found = list(reader)
        assert all(column.flags.writeable for batch in found for column in batch)
        return [[(type(column), column.dtype, column.tolist()) for column in batch] for batch in found]

    assert read("dummy", 1) == read("thread", 3) == read("process", 2)


def test_workers_live_across_passes_and_a_dead_one_is_reported_and_replaced(numbers):
    with make_reader(numbers, transform_spec=PID, reader_pool_type="process", workers_count=2) as reader:
        pids = {int(row.pid) for row in reader}
        assert len(pids) == 2 and os.getpid() not in pids
        reader.reset()
        next(reader)
        reader.reset()
        assert {row.pid for row in reader} == pids
        reader.reset()
        os.kill(victim := pids.pop(), signal.SIGKILL)
        found = []
        with pytest.raises(WorkerError, match=rf"{victim} died with exit status -9 \(SIGKILL\)"):
            found.extend(row.id for row in reader)
        assert sorted([*found, *(row.id for row in reader)]) == list(range(100))


def test_a_worker_that_exits_in_a_call_gives_its_status(numbers):
    spec = TransformSpec(lambda row: os._exit(3))
    with (
        make_reader(numbers, transform_spec=spec, reader_pool_type="process", workers_count=1) as reader,
        pytest.raises(WorkerError, match="exit status 3"),
    ):
        next(reader)


def test_a_function_that_cannot_be_sent_says_so(numbers):
    lock = threading.Lock()
    spec = TransformSpec(lambda row: lock and row)
    with (
        make_reader(numbers, transform_spec=spec, reader_pool_type="process") as reader,
        pytest.raises(TypeError, match="cannot be sent to a worker"),
    ):
        next(reader)


def test_a_users_codec_runs_in_the_workers(tmp_path):
    class WhoDecodes(DataframeColumnCodec):
        def encode(self, field, value):
            return bytes([value])

        def decode(self, field, value):
            return os.getpid() // value[0]

    schema = Unischema("s", [UnischemaField("pid", np.int64, (), WhoDecodes())])
    write_dataset([{"pid": 1}, {"pid": 0}], tmp_path / "data", schema)
    with make_reader(tmp_path / "data", reader_pool_type="process", workers_count=1, shuffle=False) as reader:
        worker = psutil.Process(int(next(reader).pid))
        assert worker.ppid() == os.getpid()
        with pytest.raises(DecodeError, match="row 1, field 'pid': ZeroDivisionError"):
            next(reader)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("pool", ["thread", "process"])
@pytest.mark.parametrize("closes", [True, False])
def test_closing_or_dropping_a_reader_leaves_nothing(numbers, pool, closes):
    gc.collect()
    before = holdings()
    reader = make_reader(numbers, transform_spec=PID, reader_pool_type=pool, workers_count=2, num_epochs=None)
    pid = int(next(reader).pid)
    assert holdings() - before
    if pool == "process":  # So a small /dev/shm cannot matter.
        files = [os.path.realpath(f"/proc/{pid}/fd/{number}") for number in os.listdir(f"/proc/{pid}/fd")]
        mapped = [part.path for part in psutil.Process(pid).memory_maps()]
        assert not any(name.startswith("/dev/shm") for name in files + mapped)
    if closes:
        reader.close()
        assert holdings() <= before
    del reader
    wait_until(lambda: holdings() <= before)


@pytest.mark.parametrize("pool", ["thread", "process"])
@pytest.mark.parametrize(("ending", "status"), [("exit", 0), ("interrupt", -2), ("kill", -9)])
def test_the_end_of_a_program_leaves_nothing(numbers, tmp_path, pool, ending, status):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, script, numbers, pool, ending]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  (Background jobs ignore it.)
    with subprocess.Popen(command, text=True, start_new_session=True, preexec_fn=restore, **pipes) as program:
        try:
            assert program.stdout.readline() == "reading\n"
            workers = psutil.Process(program.pid).children(recursive=True)
            if status:
                os.killpg(program.pid, -status)  # As a terminal does.
            errors = program.communicate("\n", timeout=60)[1]
        finally:
            program.kill()
    assert (program.returncode, len(workers)) == (status, 2 * (pool == "process"))
    assert errors.count("Traceback") == (ending == "interrupt"), errors
    wait_until(lambda: all(map(is_gone, workers)))
