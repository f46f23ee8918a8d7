import subprocess
import sys

PROGRAM = """
import threading
import numpy as np
from unischema_io import CompressedImageCodec, Unischema, UnischemaField, write_dataset

def write():
    threading.main_thread().join()
    images = Unischema("images", [UnischemaField("x", np.uint8, (2, 2), CompressedImageCodec("png"))])
    print(write_dataset({"x": np.zeros(5_000_000)}, "several files").num_rows)
    print(write_dataset({"x": np.zeros((3, 2, 2), np.uint8)}, "images", images).num_rows)
    print(write_dataset({"x": [1, 2]}, "memory://remote").num_rows)

threading.Thread(target=write).start()
"""


def test_a_write_finishes_after_the_main_thread_has_ended(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["5000000", "3", "2"], done.stderr
