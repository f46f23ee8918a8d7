"""The fuzzer's targets on the normal build: their seeds, past findings and a few seeded mutants."""

import pytest

from fuzz.mutants import FINDINGS, try_target
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_gives_a_result_or_an_error_of_ours(name):
    assert try_target(name, 20) > 0


def test_every_finding_has_its_target():
    assert {path.name for path in FINDINGS.iterdir()} <= TARGETS.keys()
