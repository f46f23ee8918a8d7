"""CPython 3.11 keeps one depth count for all threads that parse Python."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from unischema_io import NdarrayCodec, Unischema, UnischemaField, in_lambda

FIELD = UnischemaField("x", np.uint8, (None,), NdarrayCodec())
SCHEMA = Unischema("one", [FIELD])


@pytest.fixture
def collections_switch_threads():
    def pause(*_):
        time.sleep(1e-5)

    usual = gc.get_threshold()
    gc.callbacks.append(pause)
    gc.set_threshold(10, 10**6, 10**6)
    yield
    gc.set_threshold(*usual)
    gc.callbacks.remove(pause)


def test_threads_fingerprint_a_function_at_once(collections_switch_threads):
    def bind(_):
        return in_lambda(["x"], lambda x: x[0] > 1).bind(SCHEMA).fingerprint

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(bind, range(12)))) == 1


def test_threads_read_new_npy_headers_at_once(collections_switch_threads):
    def length_read(length):
        column = FIELD.codec.encode_column(FIELD, [np.zeros(length, np.uint8)])
        return len(FIELD.codec.decode_column(FIELD, column)[0])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(length_read, range(5000, 5200))) == list(range(5000, 5200))
