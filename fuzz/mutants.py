"""A quick, seeded round without libFuzzer: the seeds, past findings and a few mutants of each target."""

import random
import re
from collections.abc import Iterator
from pathlib import Path

from fuzz.targets import TARGETS, attempt

FINDINGS = Path(__file__).with_name("findings")

_VALUE = re.compile(rb'-?[0-9]+|(?<=[ :\[,])(?:"[^"]*"(?!:)|\[[^][]*]|{[^{}]*}|[a-z_]+(?=[,}\n]))')
_VALUES = (
    b"[0]",
    b"true",
    b'"x"',
    b"1e99",
    b"0",
    b"-1",
    b"1",
    b"0.5",
    b"null",
    b'""',
    b"[]",
    b"{}",
    b"4294967296",
    b"9" * 19,
    b"9" * 30,
)
_BYTES = (
    b"\0",
    b"\1",
    b"\x7f",
    b"\x80",
    b"\xff",
    b"\xff\xff\xff\x7f",
    b"\xff" * 9 + b"\1",
    b"\n",
    b'"',
    b",",
)


def findings_of(name: str) -> list[bytes]:
    """The inputs that once showed a fault."""
    return [path.read_bytes() for path in sorted(FINDINGS.glob(f"{name}/*"))]


def mutants_of(name: str, count: int, seed: int = 0) -> Iterator[bytes]:
    draws = random.Random(f"{name} {seed}")
    for _ in range(count):
        data = bytearray(draws.choice(TARGETS[name].seeds()))
        if draws.random() < 0.4:
            data[0] = draws.randrange(256)
        content = data[1:]
        for _ in range(draws.choice([1, 1, 2, 4])):
            mutate(content, draws)
        yield bytes(data[:1] + content)


def mutate(data: bytearray, draws: random.Random) -> None:
    at, kind = draws.randrange(len(data) or 1), draws.random()
    if kind < 0.25 and data:
        data[at] ^= 1 << draws.randrange(8)
    elif kind < 0.45:
        new = draws.choice(_BYTES)
        data[at : at + len(new)] = new
    elif kind < 0.55:
        data[at : at + 1] = draws.randbytes(1)
    elif kind < 0.85 and (value := _VALUE.search(data, at)):
        data[value.start() : value.end()] = draws.choice(_VALUES)
    elif kind < 0.92:
        start = draws.randrange(len(data) or 1)
        data[at:at] = data[start : start + draws.randrange(1, 30)]
    else:
        del data[at : draws.choice([at + 1, at + 4, len(data)])]


def try_target(name: str, count: int) -> int:
    """Returns how many inputs were accepted."""
    accepted = 0
    for data in [*TARGETS[name].seeds(), *findings_of(name), *mutants_of(name, count)]:
        try:
            accepted += attempt(name, data)
        except Exception as error:
            raise AssertionError(f"The target {name} fails on {data.hex()}") from error
    return accepted


def main(count: str, *only: str) -> None:
    for name in only or TARGETS:
        print(f"{name}: ", end="", flush=True)
        print(f"{try_target(name, int(count))} inputs accepted, and the others refused")
