"""The process of one contender. It imports what it needs, then answers each request with a pass."""

import importlib
import importlib.util
import os
import pickle
import sys

from benchmarks.environments import Unavailable
from benchmarks.model import load_workload


def serve(workload_name: str, contender_name: str) -> None:
    # Peers and their children print, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    workload = load_workload(workload_name)
    [contender] = [each for each in workload.contenders if each.name == contender_name]
    if missing := [name for name in contender.needs if not importlib.util.find_spec(name.partition(".")[0])]:
        pickle.dump(Unavailable(f"{', '.join(missing)} is not installed"), replies)
        return
    modules = [importlib.import_module(name) for name in contender.needs]
    versions = {module.__name__: getattr(module, "__version__", None) for module in modules}
    pickle.dump({name: str(version) for name, version in versions.items() if version}, replies)
    while sys.stdin.buffer.peek(1):
        source, thorough = pickle.load(sys.stdin.buffer)
        pickle.dump(workload.measure(contender.run, source, thorough), replies)


if __name__ == "__main__":
    serve(*sys.argv[1:])
