"""A reader whose process forks, is interrupted or exits in the middle of a pass."""

import subprocess
import sys
import textwrap

import pytest
from tables import ids_alone, write_files

from unischema_io import write_dataset


def run(script, **values):
    """The time allowed is far below the two minutes for which a busy store is tried."""
    given = "".join(f"{name} = {value!r}\n" for name, value in values.items())
    program = f"import os, signal, threading\nfrom unischema_io import *\n{given}{textwrap.dedent(script)}"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "options",
    [{}, {"reader_pool_type": "process"}, {"shuffle": "global"}],
    ids=["threads", "processes", "global"],
)
def test_parent_and_fork_both_finish_the_pass(tmp_path, options):
    write_files(tmp_path, [[50] * 40], ids_alone)
    script = """
        same = TransformSpec(lambda batch: batch)
        reader = make_batch_reader(url, 10, predicate=col("id") != 7, transform_spec=same, **options)
        ids = next(reader).id.tolist()
        child = os.fork()
        signal.alarm(30)
        with reader:
            ids += [number for batch in reader for number in batch.id.tolist()]
        if child:
            os.waitpid(child, 0)
        print(sorted([7, *ids]) == list(range(2000)), hash(tuple(ids)), flush=True)
    """
    done = run(script, url=str(tmp_path), options=options)
    child, parent = done.stdout.splitlines()
    assert child == parent and child.startswith("True")


@pytest.mark.parametrize("is_busy", [False, True])
def test_exit_is_quiet_while_a_daemon_thread_has_a_reader(tmp_path, is_busy):
    write_dataset(ids_alone(400_000), tmp_path)
    script = """
        def hold():
            for _ in make_batch_reader(path, 400_000, num_epochs=None, reader_pool_type="dummy"):
                began.set()
                threading.Event().wait(0 if is_busy else None)

        began = threading.Event()
        threading.Thread(target=hold, daemon=True).start()
        began.wait()
    """
    done = run(script, path=str(tmp_path), is_busy=is_busy)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("ending", ["interrupt", "exit"])
def test_leaving_does_not_wait_for_a_store_that_is_down(s3, s3_proxy, ending):
    write_dataset(ids_alone(4000), s3.url, row_group_size_mb=0.008, storage_options=s3.options)
    s3_proxy.fault = lambda method, path: "503" if path.endswith(".parquet") else None
    script = """
        reader = make_batch_reader(url, 10, shuffle=False, storage_options=options)
        if ending == "interrupt":
            signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                next(reader)
            except KeyboardInterrupt:
                print("left")
        else:
            threading.Thread(target=next, args=(reader,), daemon=True).start()
            threading.Event().wait(0.5)
            print("left")
    """
    done = run(script, url=s3.url, options=s3_proxy.options, ending=ending)
    assert (done.stdout, done.returncode) == ("left\n", 0)


@pytest.mark.parametrize("options", [{}, {"reader_pool_type": "process"}, {"shuffle": "global"}], ids=str)
def test_threads_read_on_after_the_main_thread_has_ended(tmp_path, options):
    write_files(tmp_path, [[50] * 40], ids_alone)
    script = """
        def on_a_worker(batch):
            assert threading.current_thread().name != "train"
            return batch

        def train():
            reader = make_batch_reader(url, 10, transform_spec=TransformSpec(on_a_worker), **options)
            ids = next(reader).id.tolist()
            began.set()
            threading.main_thread().join()
            for _ in range(2):
                print(sorted(ids + [number for batch in reader for number in batch.id]) == list(range(2000)))
                ids = []
                reader.reset()

        began = threading.Event()
        threading.Thread(target=train, name="train").start()
        began.wait()
    """
    done = run(script, url=str(tmp_path), options=options)
    assert (done.stdout, done.stderr) == ("True\nTrue\n", "")


@pytest.mark.parametrize("registered", ["before", "after"])
def test_an_exit_handler_can_read(tmp_path, registered):
    write_files(tmp_path, [[50] * 40], ids_alone)
    script = """
        import atexit
        count = lambda: print(sum(len(batch.id) for batch in make_batch_reader(url, 10)))
        steps = [lambda: atexit.register(count), count]
        for step in steps if registered == "before" else reversed(steps):
            step()
    """
    done = run(script, url=str(tmp_path), registered=registered)
    assert (done.stdout, done.stderr) == ("2000\n2000\n", "")


def test_the_collector_may_drop_a_loop_on_one_of_its_own_workers(tmp_path):
    write_files(tmp_path, [[50] * 40], ids_alone)
    script = """
        import gc

        def collect(batch):
            if batch["id"][0]:
                dropped.wait()
                gc.collect()
            return batch

        gc.disable()
        dropped = threading.Event()
        reader = make_batch_reader(url, 10, shuffle=False, transform_spec=TransformSpec(collect))
        cycle = [reader.read_steps(0, 200)]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        threading.Timer(0.1, dropped.set).start()
        for thread in set(threading.enumerate()) - {threading.main_thread()}:
            thread.join()
        print("ended")
    """
    done = run(script, url=str(tmp_path))
    assert (done.stdout, done.stderr) == ("ended\n", "")
