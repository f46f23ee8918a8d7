import numpy as np
import pyarrow as pa
import pytest
from images.pictures import (
    augmented,
    decode,
    difference,
    encoded,
    image_field,
    in_threes,
    jpeg_kinds,
    keys,
    noise,
    opened,
    photo,
)

from unischema_io._native import has_own_huffman
from unischema_io.errors import CellError
from unischema_io.readers import augment
from unischema_io.readers.images import ImagePipeline

JPEGS = {**jpeg_kinds(photo(150, 203)), "small": encoded(photo(40, 50), "jpeg")}
FILES = {**JPEGS, "png": encoded(photo(40, 50)), "palette": encoded(photo(40, 50), "png", "P")}
END = b"\xff\xd9"


@pytest.mark.parametrize("kind", FILES)
def test_a_cut_off_file_raises_whatever_the_crop(kind):
    file = FILES[kind]
    for length in {*np.linspace(0, len(file) - 1, 40).astype(int), *range(30), len(file) - 2}:
        with pytest.raises(CellError):
            augmented([file[:length]], [augment.CenterCrop(4)])


def test_the_end_of_a_thumbnail_is_not_the_end_of_the_file():
    file, thumbnail = JPEGS["4:2:0"], JPEGS["small"]
    whole = file[:2] + b"\xff\xe1" + (len(thumbnail) + 2).to_bytes(2, "big") + thumbnail + file[2:]
    np.testing.assert_array_equal(decode([whole])[0], decode([file])[0])
    for length in (6 + len(thumbnail), len(whole) - 100):
        with pytest.raises(CellError, match="cut off"):
            augmented([whole[:length]], [augment.CenterCrop(4)])


@pytest.mark.parametrize("kind", JPEGS)
def test_missing_pixel_data_is_not_made_up(kind):
    with pytest.raises(CellError, match="damaged JPEG"):
        decode([JPEGS[kind][:-200] + END])


@pytest.mark.parametrize("patch", [b"\xff\x00" * 20, b"\xff\xd3", END], ids=["bad codes", "restart", "end"])
@pytest.mark.parametrize("kind", ["4:2:0", "restarts", "small"])
def test_corrupt_pixel_data_raises(kind, patch):
    file = JPEGS[kind]
    with pytest.raises(CellError, match="damaged JPEG"):
        decode([file[:-300] + patch + file[-300:]])


@pytest.mark.parametrize("kind", JPEGS)
def test_quirks_of_real_photos_are_accepted(kind):
    file = JPEGS[kind]
    quirky = [
        file + b"a trailer \xff\xd8\xff",
        file[:-2] + b"stray bytes, before the end" + END,
        file[:-2] + b"\xff\xff" + END,
        file.replace(b"\xff\xdb", b"stray\xff\xdb", 1),
        file.replace(b"JFIF\0\x01", b"JFIF\0\x07", 1),
    ]
    for image, source in zip(decode(quirky), quirky, strict=True):
        assert difference(image, opened(source)).max() <= 1


@pytest.mark.parametrize("kind", ["png", "palette"])
def test_any_flipped_bit_of_a_png_raises(kind):
    file = np.frombuffer(FILES[kind], np.uint8)
    for place in [*range(45), *range(45, len(file) - 12, 37)]:
        damaged = file.copy()
        damaged[place] ^= 4
        with pytest.raises(CellError):
            decode([damaged.tobytes()])


def test_a_png_does_not_turn_opaque_when_its_transparency_is_damaged():
    file = bytearray(encoded(photo(40, 50), "png", "P", transparency=bytes(range(200))))
    with_alpha = image_field((None, None, 4))
    np.testing.assert_array_equal(decode([bytes(file)], with_alpha)[0], opened(file, "RGBA"))
    file[file.index(b"tRNS") + 9] ^= 4
    with pytest.raises(CellError, match="tRNS"):
        decode([bytes(file)], with_alpha)


def test_our_huffman_decoder_passes_its_trial_with_this_libjpeg():
    assert has_own_huffman()


@pytest.mark.parametrize("kind", JPEGS)
def test_random_damage_raises_or_decodes_and_leaves_no_trace(kind):
    random, steps = np.random.default_rng(0), [augment.RandomResizedCrop(24)]
    before, refused = augmented([JPEGS[kind]], steps), 0
    for _ in range(100):
        damaged = np.frombuffer(JPEGS[kind], np.uint8).copy()
        damaged[random.integers(0, random.choice([700, len(damaged)]), 4)] = random.integers(0, 256, 4)
        try:
            assert augmented([damaged.tobytes()], steps).shape == (1, 24, 24, 3)
        except CellError:
            refused += 1
    assert refused > 10
    np.testing.assert_array_equal(augmented([JPEGS[kind]], steps), before)


@pytest.mark.parametrize("bad", [b"", JPEGS["small"][:-200] + END], ids=["header", "pixels"])
def test_the_error_counts_nulls_and_earlier_ranges(bad):
    good, field = encoded(noise(5, 5, 3)), image_field()
    column = pa.array([good, good, None, good, good, None, good, bad, good])[1:]
    pipeline = ImagePipeline(field, [augment.Resize((4, 4))])
    for read in (
        lambda: field.codec.decode_column(field, column, in_threes),
        lambda: pipeline.run(column, keys(8), in_threes),
    ):
        with pytest.raises(CellError) as caught:
            read()
        assert caught.value.index == 6


def test_steps_cannot_blow_an_image_up_past_the_limit():
    strip = encoded(noise(1, 60_000, 3))
    with pytest.raises(CellError, match="178956970"):
        augmented([strip], [augment.Resize(256)])
    assert augmented([strip], [augment.Resize(256), augment.CenterCrop(224)]).shape == (1, 224, 224, 3)
