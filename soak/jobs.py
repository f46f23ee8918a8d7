"""A training job that is killed several times, and comes back each time on another layout."""

import time
from contextlib import ExitStack

import numpy as np

from soak.processes import Child, rank
from soak.rows import PREDICATES, Fault, check_epoch

EPOCHS = 2
_LARGEST_BATCH = 256
_MOST_RANKS = 3


class Job:
    """What must stay the same through restarts, and the steps up to the last checkpoint."""

    def __init__(self, random, url, rows, storage_options, cache_folder):
        self._random, self._cache_folder = random, cache_folder
        self.options = {
            "source": url,
            "predicate": random.choice(list(PREDICATES)),
            "shuffle": random.choice([True, True, True, False, "row-groups", "global"]),
            "seed": random.randrange(1000),
            "num_epochs": EPOCHS,
        }
        self._storage = {"storage_options": storage_options}
        ids = np.arange(rows)
        self._expected = ids[PREDICATES[self.options["predicate"]][1](ids)].tolist()
        self._ids, self._state = [], None
        self.layouts = []

    def run(self, is_killed, pause):
        """One life of the ranks. A kill comes a few steps after a checkpoint, and those steps are lost."""
        layout = self._new_layout()
        self.layouts.append(layout)
        left = EPOCHS * len(self._expected) - len(self._ids)
        steps = -(-left // (layout["shard_count"] * layout["batch_size"]))
        saved = self._random.randint(1, max(1, steps * 2 // 3)) if is_killed else steps + EPOCHS
        with ExitStack() as running:
            options = self.options | self._storage | layout
            ranks = [
                running.enter_context(Child(rank, options | {"cur_shard": number}, self._state))
                for number in range(layout["shard_count"])
            ]
            for step in range(saved + self._random.randint(0, 3)):
                answers = [each.receive() for each in ranks]
                if not any(answers):
                    break
                if not all(answers) or len({state for _, state in answers}) > 1:
                    raise Fault(f"The ranks differ at step {step}: {answers}")
                if step < saved:
                    self._ids += [number for ids, _ in answers for number in ids]
                    self._state = answers[0][1]
                for each in ranks:
                    each.pipe.send(None)
                time.sleep(pause)

    def check(self):
        rows = len(self._expected)
        for epoch in range(EPOCHS):
            last = epoch == EPOCHS - 1
            check_epoch(self._ids[epoch * rows : None if last else (epoch + 1) * rows], self._expected)

    def _new_layout(self):
        choice, left = self._random.choice, -len(self._ids) % len(self._expected)
        caches = [{"cache_type": "memory"}, {"cache_location": self._cache_folder}]
        if self.options["shuffle"] != "global":
            caches += [{}, {}, {"cache_location": f"{self._cache_folder}-small", "cache_size_limit": 2**20}]
        return {
            "shard_count": self._random.randint(1, _MOST_RANKS),
            "batch_size": self._random.randint(32, _LARGEST_BATCH),
            "last_batch": "pad" if 0 < left < _MOST_RANKS else choice(["keep", "pad"]),
            "reader_pool_type": choice(["thread", "thread", "thread", "process", "dummy"]),
            "workers_count": self._random.randint(1, 2),
            "memory_limit": choice([2**24, 2**26, 2**31]),
            **choice(caches),
        }
