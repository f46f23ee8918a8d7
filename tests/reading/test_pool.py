import threading
from concurrent.futures import CancelledError

import pytest

from unischema_io.readers.pool import Pool

WORKERS = 8


@pytest.mark.parametrize("lead", [0, 3, 100])
@pytest.mark.parametrize("count", [1, 7, 1000])
def test_shared_ranges_cover_the_work_once(lead, count):
    done = []
    with Pool(WORKERS, False) as pool:
        pool.note_lead(lead)
        pool.share(lambda start, stop: done.extend(range(start, stop)), count)
    assert sorted(done) == list(range(count))


def test_workers_that_are_far_ahead_leave_a_job_to_one_thread():
    threads = set()
    with Pool(WORKERS, False) as pool:
        pool.note_lead(WORKERS)
        pool.share(lambda *_: threads.add(threading.get_ident()), 1000)
    assert threads == {threading.get_ident()}


def test_reads_go_on_while_every_worker_is_busy():
    has_read = threading.Event()
    with Pool(WORKERS, False) as pool:
        busy = [pool.compute(has_read.wait, 60) for _ in range(WORKERS)]
        pool.read(has_read.set)
        assert all(future.result() for future in busy)


def test_workers_join_slow_reads_once_the_consumer_would_wait():
    together = threading.Barrier(WORKERS, timeout=60)
    with Pool(WORKERS, False) as pool:
        pool.note_lead(3)
        reads = [pool.read(together.wait) for _ in range(WORKERS)]
        pool.note_lead(0)
        assert sorted(future.result() for future in reads) == list(range(WORKERS))


def test_closing_frees_whoever_waits_for_a_read_that_has_not_begun():
    pool, ended = Pool(WORKERS, False), threading.Event()
    pool.note_lead(3)
    *_, last = (pool.read(ended.wait, 60) for _ in range(WORKERS))
    pool.close(wait=False)
    with pytest.raises(CancelledError):
        last.result()
    ended.set()
    pool.close()
