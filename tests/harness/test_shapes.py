"""The check of awkward shapes must take any way to mark a null or pad a list, and no other change."""

import numpy as np
import pytest

from benchmarks.inputs.shapes import as_numbers
from benchmarks.measures import WrongOutput, tally, verify
from benchmarks.model import Source

ROWS = {"id": np.arange(2), "text": ["a", "b"], "tokens": [[1], [2, 3]], "x": [None, 5]}
EXPECTED = tally(Source(""), as_numbers([ROWS]))
PADDED = {"tokens": np.array([[1, 0], [2, 3]]), "tokens_length": np.array([1, 2])}


@pytest.mark.parametrize(
    "change", [PADDED, {"x": np.ma.array([9, 5], mask=[1, 0])}, {"x": np.array([np.nan, 5])}]
)
def test_another_form_of_the_same_rows_passes(change):
    assert tally(Source(""), as_numbers([ROWS | change])) == EXPECTED


@pytest.mark.parametrize(
    "change",
    [
        {"text": ["b", "a"]},
        {"tokens": [[1], [3, 2]]},
        {"x": [0, 5]},
        PADDED | {"tokens_length": np.array([2, 2])},
    ],
)
def test_a_changed_cell_is_refused(change):
    with pytest.raises(WrongOutput):
        verify(EXPECTED, as_numbers([ROWS | change]), thorough=True)
