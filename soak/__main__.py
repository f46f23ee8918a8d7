"""python -m soak [--minutes 20] [--seed 0]"""

import argparse
import sys
import tempfile

import soak
from soak.rows import Fault
from soak.run import soak as run_soak
from tests.s3_server import running_server

parser = argparse.ArgumentParser(prog="python -m soak", description=soak.__doc__)
parser.add_argument("--minutes", type=float, default=20, help="for how long new jobs start")
parser.add_argument("--seed", type=int, default=0, help="of the jobs, their layouts and the faults")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory(prefix="soak-") as folder, running_server(f"{folder}/s3") as server:
    try:
        summary = run_soak(
            server, f"s3://{server.bucket}/soak", folder, 60 * arguments.minutes, arguments.seed
        )
    except Fault as fault:
        sys.exit(f"Failed with seed {arguments.seed}. {fault}")
for name, value in summary.items():
    print(f"{name}: {value}")
