import os
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pyarrow.compute as pc

from unischema_io.predicates import as_predicate, col, in_lambda, in_pseudorandom_split, in_set


def above(limit):
    return lambda x: x > limit


class Limit:
    def __init__(self, limit):
        self.limit, self.lock, self.cycle = limit, threading.Lock(), self

    def get_fields(self):
        return {"x"}

    def do_include(self, values):
        return values["x"] > self.limit


def different_predicates():
    x = col("x")
    same_line = [lambda x: x < 3, lambda x: x > 3]
    without_source = [eval("lambda x: x < 4"), eval("lambda x: x < 5")]
    functions = [*same_line, *without_source, above(1), above(2), partial(max, 1), partial(max, 2), np.isnan]
    return [
        *[x < 3, x <= 3, x < 4, ~(x < 3), col("y") < 3, x < col("y"), (x < 3) & (x > 0), (x < 3) | (x > 0)],
        *[x.isin([1]), x.isin([1, None]), in_set([1], "x"), in_set([1, None], "x"), Limit(1), Limit(2)],
        *(in_lambda(["x"], function) for function in functions),
        *(in_lambda(["x"], np.isin, np.array([item])) for item in (1, 2)),
        *(in_pseudorandom_split([0.5, 0.5], index, "x") for index in (0, 1)),
        *(pc.field("x").isin([*range(50), item, *range(100, 150)]) for item in (60, 61)),
    ]


def test_only_equal_predicates_share_a_fingerprint(sample):
    schema = sample(x=(np.int32, []), y=(np.int32, [])).schema
    first, second = ([as_predicate(p).bind(schema).fingerprint for p in different_predicates()] for _ in "12")
    assert first == second
    assert len(set(first)) == len(first)


def test_the_process_and_the_rest_of_the_line_do_not_count(tmp_path):
    outputs = set()
    for seed in (1, 2):
        script = tmp_path / f"train_{seed}.py"
        script.write_text(f"""{chr(10) * seed}
import numpy as np
from unischema_io.fields import UnischemaField
from unischema_io.predicates import in_lambda, in_set
from unischema_io.schema import Unischema

WORDS = set("abcdef")
predicate, batch_size = in_set(WORDS, "s") | in_lambda(["s"], lambda s: s.lower() in WORDS), {seed}
print(predicate.bind(Unischema("s", [UnischemaField("s", np.str_)])).fingerprint)
""")
        environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
        outputs.add(subprocess.check_output([sys.executable, script], env=environment))
    assert len(outputs) == 1
