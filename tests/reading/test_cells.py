"""The quick ways to gather lists, make strings and fill nulls, against the libraries' own."""

import numpy as np
import pyarrow as pa
import pytest

from unischema_io import UnischemaField
from unischema_io.codecs import ScalarCodec
from unischema_io.codecs.columns import filled
from unischema_io.errors import CellError
from unischema_io.readers.gather import Gatherer


@pytest.mark.parametrize("item", [pa.int8(), pa.float32(), pa.timestamp("us"), pa.bool_(), pa.large_string()])
@pytest.mark.parametrize("size", [None, 0, 3])
@pytest.mark.parametrize("odd", ["", "null lists", "null items", "sliced items"])
def test_lists_are_gathered_as_pyarrow_takes_them(item, size, odd):
    rng = np.random.default_rng(0)
    offsets = np.r_[0, np.cumsum(rng.integers(0, 5, 90) if size is None else [size] * 90)]
    count = offsets[-1] + 5
    items = pa.array(rng.integers(0, 100, count), mask=rng.random(count) < 0.2 * (odd == "null items"))
    items = items.cast(item).slice(5 * (odd == "sliced items"), offsets[-1])
    validity = pa.array(rng.random(90) < 0.8).buffers()[1] if odd == "null lists" else None
    kind, buffers = (
        (pa.large_list(item), [validity, pa.py_buffer(offsets)])
        if size is None
        else (pa.list_(item, size), [validity])
    )
    whole = pa.record_batch({"x": pa.Array.from_buffers(kind, 90, buffers, children=[items])})
    picks = rng.integers(0, 90, 200)
    gathered = Gatherer([whole[:30], whole[30:60], whole[60:]]).take(np.int32(picks // 30), picks % 30)
    gathered.validate(full=True)
    assert gathered.equals(whole.take(picks))


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary()])
@pytest.mark.parametrize("distinct", [3, 3000, 10**9])
def test_strings_come_back_however_often_they_repeat(kind, distinct):
    numbers = np.random.default_rng(0).integers(distinct, size=10_000).tolist()
    words = [None if n % 50 == 2 else f"{n}é\0😀"[: n % 13] * (1 + 20 * (n % 7 == 1)) for n in numbers]
    column = pa.array(words, kind)[3:]
    field = UnischemaField("x", np.bytes_ if kind == pa.binary() else np.str_, (), None, True)
    decoded = ScalarCodec().decode_column(field, column)
    assert decoded.data.tolist() == column.to_pylist()
    assert decoded.mask.tolist() == column.is_null().to_pylist()


def test_text_that_is_not_utf8_names_its_cell():
    column = pa.array([b"fine", None, b"\xff"], pa.large_binary()).view(pa.large_string())
    with pytest.raises(CellError) as caught:
        ScalarCodec().decode_column(UnischemaField("x", np.str_, (), None, True), column)
    assert caught.value.index == 2


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "f4", "i8", "f8", "c8", "c16", "M8[ms]", "O"])
@pytest.mark.parametrize("filler", [0, 1, [1, 0, 7]])
def test_filling_is_numpys_where(dtype, filler):
    rng = np.random.default_rng(0)
    values, filler = rng.integers(-99, 99, (50, 3)).astype(dtype), np.array(filler).astype(dtype)[()]
    before = values.copy()
    for holes in (rng.random((50, 3)) < 0.3, np.ma.nomask):
        np.testing.assert_array_equal(filled(values, holes, filler), np.where(holes, filler, values))
        assert filled(values, holes, filler).dtype == values.dtype
    np.testing.assert_array_equal(values, before)
