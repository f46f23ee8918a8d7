"""Text as other programs save it, and CarbonData pages that no sample has."""

import struct

import numpy as np
import pyarrow as pa
import pytest
from format_samples import carbon_file, number_page

from unischema_io import DecodeError, make_reader
from unischema_io.formats.records.lists import read_image_list, read_index


@pytest.mark.parametrize("delimiter", ",;|")
def test_a_tsv_file_with_another_delimiter_is_not_one_column(tmp_path, delimiter):
    (path := tmp_path / "a.tsv").write_text(f"a{delimiter}b\n1{delimiter}2\n")
    with pytest.raises(DecodeError, match="has no tabs"):
        make_reader(path)
    assert list(make_reader(path, format_options={"delimiter": delimiter})) == [(1, 2)]
    path.write_text(f"text\nyes{delimiter} please\n")
    assert list(make_reader(path)) == [(f"yes{delimiter} please",)]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_lists_take_any_line_break(end):
    assert read_index(b"0\t0%s1\t8" % end, "") == [("0", 0), ("1", 8)]
    assert read_image_list(b"0\t1\ta%s1\t2\tb" % end, "") == [(0, [1], "a"), (1, [2], "b")]


def test_a_carbondata_page_may_hold_nan():
    page, _ = number_page([0, 0, 0], 8)
    stored = pa.compress(np.array([1.5, np.nan, -2]).tobytes(), "snappy", asbytes=True)
    meta = struct.pack(">h2sbbiibibddd", 2, b"id", 8, 4, -1, -1, 8, 0, 0, 1.5, -2, 0)
    content = carbon_file([[(page | {3: len(stored), 8: [6], 9: [meta]}, stored)]], kind=4)
    rows = make_reader(content, format="carbondata", shuffle=False)
    np.testing.assert_array_equal([row.id for row in rows], [1.5, np.nan, -2])
