import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from images.pictures import (
    decode,
    difference,
    encoded,
    image_field,
    in_threes,
    jpeg_kinds,
    noise,
    opened,
    photo,
)
from PIL import Image

from unischema_io.codecs.image import CompressedImageCodec
from unischema_io.errors import CellError, SchemaError
from unischema_io.schema import Unischema

ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def png_of(header, rows, *more):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", *header), *more, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def encode(values, field):
    return field.codec.encode_column(field, values)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    channels=st.sampled_from([(), (1,), (3,), (4,)]),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    free=st.lists(st.booleans(), min_size=3, max_size=3),
)
def test_png_gives_back_what_was_written(size, channels, dtype, free):
    shape = size + channels
    images = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (5, *shape), dtype, endpoint=True)
    field = image_field([None if is_free else n for n, is_free in zip(shape, free, strict=False)], dtype)
    batch = field.codec.decode_column(field, encode(images, field).cast(pa.large_binary())[1:], in_threes)
    assert batch.dtype == (object if None in field.shape else dtype)
    np.testing.assert_array_equal(np.stack(list(batch)), images[1:], strict=True)


@pytest.mark.parametrize("pixels", [photo(150, 203), noise(91, 77, 3), noise(1, 1, 3)], ids=np.shape)
def test_every_kind_of_jpeg_matches_pillow(pixels):
    for kind, file in jpeg_kinds(pixels).items():
        assert difference(decode([file])[0], opened(file)).max() <= 1, kind
        rgba = decode([file], image_field((None, None, 4)))[0]
        assert difference(rgba, opened(file, "RGBA")).max() <= 1, kind


@pytest.mark.parametrize("wanted", ["RGB", "RGBA"])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *[(mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("P", {"bits": 2}),
        ("P", {"bits": 4, "transparency": 3}),
        ("L", {"transparency": 100}),
    ],
)
def test_every_kind_of_png_matches_pillow(mode, options, wanted):
    file = encoded(noise(23, 31, 4 if "A" in mode else 3), "png", mode, **options)
    ours = decode([file], image_field((23, 31, len(wanted))))[0]
    np.testing.assert_array_equal(ours, opened(file, wanted))


@pytest.mark.parametrize(("mode", "colour_type"), [("L", 0), ("RGB", 2), ("RGBA", 6)])
@pytest.mark.parametrize("width", [1, 2, 33])
def test_every_png_filter_matches_pillow(mode, colour_type, width):
    rows = noise(200, 1 + width * len(mode))
    rows[:, 0] %= 5
    file = png_of((width, 200, 8, colour_type, 0, 0, 0), rows.tobytes())
    ours = decode([file], image_field((200, width, len(mode))))[0]
    np.testing.assert_array_equal(ours, np.atleast_3d(opened(file, mode)))


def test_interlaced_png():
    pixels = noise(19, 21, 3)
    rows = b"".join(b"\0" + row.tobytes() for y, x, dy, dx in ADAM7 for row in pixels[y::dy, x::dx])
    np.testing.assert_array_equal(decode([png_of((21, 19, 8, 2, 0, 0, 1), rows)])[0], pixels)


def test_deep_png_is_plain_png_and_reads_as_a_photo_too():
    pixels = noise(9, 7, 6).view(np.uint16)
    file = encode([pixels], image_field(dtype=np.uint16))[0].as_py()
    np.testing.assert_array_equal(opened(file), pixels >> 8)
    np.testing.assert_array_equal(decode([file])[0], pixels >> 8)


def test_files_are_stored_unchanged():
    files = [*jpeg_kinds(photo(40, 50)).values(), encoded(noise(8, 9, 4))]
    field = image_field(codec="jpeg")
    assert encode(files, field).to_pylist() == files
    assert encode(pa.array(files, pa.large_binary()), field).to_pylist() == files


def test_jpeg_quality_is_pillows():
    field = image_field()._replace(codec=CompressedImageCodec("jpg", quality=93))
    assert field.codec.encode(field, photo(40, 50)) == encoded(photo(40, 50), "jpeg", quality=93)
    restored = Unischema.from_json(Unischema("photos", [field]).to_json()).image.codec
    assert (restored.image_codec, restored.quality) == ("jpeg", 93)


def test_pil_images_lists_and_arrow_lists_are_encoded():
    pixels, field = noise(6, 5, 3), image_field()
    palette = Image.fromarray(pixels).convert("P")
    batch = decode(encode([Image.fromarray(pixels), pixels.tolist(), pixels[::-1], palette], field))
    np.testing.assert_array_equal(
        list(batch), [pixels, pixels, pixels[::-1], np.array(palette.convert("RGB"))]
    )
    np.testing.assert_array_equal(decode(encode(pa.array([pixels.tolist()]), field))[0], pixels)


@pytest.mark.parametrize("shape", [(4, 5, 3), (None, None, 3)])
def test_nulls_are_masked(shape):
    field, pixels = image_field(shape), noise(4, 5, 3)
    batch = decode(encode([None, pixels, None], field), field)
    assert batch.mask.reshape(3, -1).all(axis=1).tolist() == [True, False, True]
    np.testing.assert_array_equal(batch[1], pixels)
    assert decode([None], field).mask.all()
    assert len(decode([], field)) == 0


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (noise(4, 5, 3).astype(np.float32), "float32"),
        (noise(4, 5, 3).astype(np.uint16), "uint16"),
        (np.full((4, 5, 3), 256), "256"),
        (noise(5, 4, 3), "shape"),
        (noise(4, 5), "shape"),
        (Image.new("F", (5, 4)), "mode F"),
        ("cat.jpg", "bytes of a file"),
        (encoded(noise(5, 4, 3)), "5 high and 4 wide"),
        (encoded(noise(4, 5, 3), "gif"), "neither a JPEG nor a PNG"),
        (encoded(noise(4, 5, 3), "jpeg")[:-9], "cut off"),
        (encoded(noise(4, 5, 3))[:-1], "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("codec", ["png", "jpeg"])
def test_a_value_that_does_not_fit_is_refused(value, reason, codec):
    with pytest.raises(CellError, match=reason) as caught:
        encode([None, noise(4, 5, 3), value], image_field((4, 5, 3), codec=codec))
    assert caught.value.index == 2


@pytest.mark.parametrize(
    ("field", "file", "reason"),
    [
        (image_field((None, None)), encoded(noise(4, 5, 3)), "grey"),
        (image_field((None, None)), encoded(noise(4, 6).view(np.uint16)), "16-bit"),
        (image_field((None, None), np.uint16), encoded(noise(4, 5)), "8-bit"),
        (image_field(), png_of((2**31 - 1, 2**31 - 1, 8, 2, 0, 0, 0), b""), "limit of 178956970 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_does_not_fit_is_refused_both_ways(field, file, reason):
    for use in (encode, decode):
        with pytest.raises(CellError, match=reason):
            use([file], field)


@pytest.mark.parametrize(
    ("shape", "dtype", "codec"),
    [
        ((4, 5, 3), np.uint16, "jpeg"),
        ((4, 5, 4), np.uint8, "jpeg"),
        ((4, 5), np.float32, "png"),
        ((4, 5, 2), np.uint8, "png"),
        ((4,), np.uint8, "png"),
    ],
)
def test_a_field_that_is_no_image_is_refused(shape, dtype, codec):
    with pytest.raises(SchemaError, match="CompressedImageCodec"):
        Unischema("photos", [image_field(shape, dtype, codec)])
