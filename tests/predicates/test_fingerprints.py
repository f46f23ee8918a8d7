import importlib
import os
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pyarrow.compute as pc
import pytest

from unischema_io.predicates import as_predicate, col, in_lambda, in_pseudorandom_split, in_set
from unischema_io.predicates.fingerprints import fingerprint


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


@pytest.mark.parametrize(
    "program",
    [
        "import helper\ndef f(): return helper.word()",
        "import helper\ndef f(): return helper.WORD",
        "import kit.helper\ndef f(): return kit.helper.word()",
        "def f():\n from helper import word\n return word()",
        "def f():\n import kit.helper\n return kit.helper.WORD",
        "def f():\n from kit import helper\n return helper.WORD",
        "class A: X = '@'\nclass B(A): pass\ndef f(): return B.X",
        "class A:\n @staticmethod\n def g(): return '@'\ndef f(): return A.g()",
        "class A:\n @property\n def g(self): return '@'\ndef f(): return A().g",
        "import re\nR = re.compile('@')\ndef f(): return R.pattern",
        "import functools\n@functools.cache\ndef g(): return '@'\ndef f(): return g()",
        "import functools\n@functools.singledispatch\ndef g(x): return '@'\ndef f(): return g(0)",
    ],
)
def test_whatever_a_function_reaches_in_the_users_code_counts(tmp_path, monkeypatch, program):
    def of(word, folder):
        (folder / "kit").mkdir(parents=True)
        for path in "helper.py", "kit/helper.py":
            (folder / path).write_text(f"WORD = {word!r}\ndef word(): return WORD")
        (folder / "program.py").write_text(program.replace("@'", f"{word}'"))
        monkeypatch.syspath_prepend(folder)
        try:
            function = importlib.import_module("program").f
            before = fingerprint(function)
            assert function() == word and fingerprint(function) == before
            return before
        finally:
            for name in "program", "helper", "kit", "kit.helper":
                sys.modules.pop(name, None)

    assert of("old", tmp_path / "a") == of("old", tmp_path / "b") != of("new", tmp_path / "c")
