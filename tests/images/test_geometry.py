import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from images.pictures import (
    augmented,
    decode,
    difference,
    encoded,
    image_field,
    jpeg_kinds,
    noise,
    opened,
    photo,
)
from PIL import Image

from unischema_io import _native
from unischema_io.errors import CellError
from unischema_io.readers import augment

SIZES = st.tuples(st.integers(1, 70), st.integers(1, 70))
PILLOW_FILTERS = ["nearest", "bilinear", "bicubic", "lanczos", "box"]


def coordinates(height, width):
    """An image whose pixels hold their own y and x, so that a crop tells where it was taken."""
    return np.dstack([*np.mgrid[:height, :width], np.full((height, width), 255)]).astype(np.uint8)


def boxes(step, height, width, count=2000):
    """The top, left, height and width of the boxes that a step with nearest resampling enlarges."""
    batch = augmented([encoded(coordinates(height, width))] * count, [step]).astype(int)
    return *batch[:, 0, 0, :2].T, *(batch[:, -1, -1, :2] - batch[:, 0, 0, :2] + 1).T


@pytest.mark.parametrize("pixels", [photo(150, 203), noise(91, 77, 3)], ids=["photo", "noise"])
def test_a_jpeg_crop_equals_that_part_of_the_whole(pixels):
    random = np.random.default_rng(0)
    for kind, file in jpeg_kinds(pixels).items():
        whole = encoded(decode([file])[0])
        for size in [(1, 1), (3, 2), (16, 16), *random.integers(1, 77, (3, 2)).tolist()]:
            steps = [augment.RandomCrop(size), augment.RandomHorizontalFlip()]
            ours, expected = augmented([file] * 20, steps), augmented([whole] * 20, steps)
            np.testing.assert_array_equal(ours, expected, err_msg=kind)


@settings(derandomize=True, deadline=None, max_examples=200)
@example((2, 37), (1, 14), "box", ())
@example((2, 11), (2, 6), "box", ())
@given(SIZES, SIZES, st.sampled_from(PILLOW_FILTERS), st.sampled_from([(), (3,)]))
def test_resizing_noise_matches_pillow(before, after, name, channels):
    # Pillow clips overshoot between its two passes, and its releases differ in their order.
    pixels = noise(*before, *channels) // 2 + 64
    ours = augmented([encoded(pixels)], [augment.Resize(after, name)], image_field(pixels.shape))[0]
    error = difference(ours, Image.fromarray(pixels).resize(after[::-1], Image.Resampling[name.upper()]))
    assert error.max() <= {"nearest": 0, "bicubic": 2, "lanczos": 2}.get(name, 1)


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    "pixels",
    [photo(750, 1001), noise(600, 700, 3), (noise(600, 700, 3) > 230) * np.uint8(90)],
    ids=["photo", "noise", "speckled black"],
)
def test_reducing_a_large_jpeg_matches_pillow(pixels, name):
    for options in ({"quality": 90}, {"quality": 50, "subsampling": 0}):
        file = encoded(pixels, "jpeg", **options)
        for side in (180, 150, 97, 30):
            expected = opened(file).resize((side, side), Image.Resampling[name.upper()])
            assert difference(augmented([file], [augment.Resize((side, side), name)])[0], expected).mean() < 1


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(13, 17), (71, 59)])
def test_resizing_without_antialiasing_matches_torch(name, size):
    pixels = photo(40, 50)
    tensor = torch.tensor(pixels).permute(2, 0, 1)[None].float()
    expected = torch.nn.functional.interpolate(tensor, size, mode=name)[0].permute(1, 2, 0).clamp(0, 255)
    ours = augmented([encoded(pixels)], [augment.Resize(size, name, antialias=False)])[0]
    assert difference(ours, expected.numpy()).mean() < 0.5


@pytest.mark.parametrize("size", [(7, 9), (31, 23)])
def test_area_resampling_weighs_pixels_by_their_overlap(size):
    pixels = noise(20, 30, 4)
    fine = pixels.repeat(size[0], axis=0).repeat(size[1], axis=1).reshape(size[0], 20, size[1], 30, 4)
    ours = augmented([encoded(pixels)], [augment.Resize(size, "area")], image_field((20, 30, 4)))[0]
    assert difference(ours, fine.mean(axis=(1, 3))).max() <= 1.01


def test_auto_and_random_choose_among_the_filters():
    file = encoded(noise(20, 30, 3))
    for size, name in [((25, 40), "bicubic"), ((9, 9), "area"), ((9, 40), "bilinear")]:
        ours, expected = (augmented([file], [augment.Resize(size, choice)]) for choice in ("auto", name))
        np.testing.assert_array_equal(ours, expected)
    assert len(np.unique(augmented([file] * 60, [augment.Resize((9, 9), "random")]), axis=0)) == 5


@pytest.mark.parametrize(
    ("step", "before", "after"),
    [
        (augment.Resize(256), (375, 500), (256, 341)),
        (augment.Resize([20]), (50, 30), (33, 20)),
        (augment.Resize(20, max_size=25), (30, 70), (10, 25)),
    ],
)
def test_resize_by_the_shorter_side(step, before, after):
    file = encoded(np.zeros(before, np.uint8))
    assert augmented([file], [step], image_field(before)).shape == (1, *after)
    assert augmented([file], [step])[0].shape == (*after, 3)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(SIZES, SIZES)
def test_center_crop_places_and_pads_as_torchvision(before, after):
    pixels = noise(*before, 3)
    missing = np.maximum(np.subtract(after, before), 0)
    padded = np.pad(pixels, [*((n // 2, (n + 1) // 2) for n in missing), (0, 0)])
    top, left = (round((have - want) / 2) for have, want in zip(padded.shape, after, strict=False))
    ours = augmented([encoded(pixels)], [augment.CenterCrop(after)])[0]
    np.testing.assert_array_equal(ours, padded[top : top + after[0], left : left + after[1]])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_random_crop_pads_as_numpy(mode):
    pixels = noise(5, 6, 3)
    expected = np.pad(pixels, [(2, 4), (1, 3), (0, 0)], mode)
    if mode == "constant":
        expected[:] = (7, 8, 9)
        expected[2:-4, 1:-3] = pixels
    step = augment.RandomCrop((11, 10), (1, 2, 3, 4), fill=(7, 8, 9), padding_mode=mode)
    np.testing.assert_array_equal(augmented([encoded(pixels)], [step])[0], expected)


def test_random_crop_of_a_small_image():
    file = encoded(np.full((2, 4, 3), 255, np.uint8))
    with pytest.raises(CellError, match="pad_if_needed"):
        augmented([file], [augment.RandomCrop(4)])
    columns = augmented([file] * 50, [augment.RandomCrop(4, pad_if_needed=True)])[:, :, 0, 0] // 255
    assert np.unique(columns, axis=0).tolist() == [[0, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0]]


@pytest.mark.parametrize("step", [augment.RandomCrop(8), augment.RandomCropOrZoom(8)], ids=repr)
def test_random_crops_take_every_place_equally_often(step):
    tops, lefts, _, _ = boxes(step, 10, 11, 3000)
    counts = np.bincount(tops * 4 + lefts)
    assert len(counts) == 12
    assert np.abs(counts - 250).max() < 60


def test_random_resized_crop_draws_as_torchvision():
    tops, lefts, heights, widths = boxes(augment.RandomResizedCrop(64, interpolation="nearest"), 48, 64)
    random = np.random.default_rng(0)
    area, ratio = random.uniform(0.08, 1, 50_000) * 48 * 64, (4 / 3) ** random.uniform(-1, 1, 50_000)
    expected = np.rint(np.sqrt([area / ratio, area * ratio]))
    expected = expected[:, (expected[0] <= 48) & (expected[1] <= 64)]
    quantiles = [0.05, 0.25, 0.5, 0.75, 0.95]
    np.testing.assert_allclose(
        np.quantile([heights, widths], quantiles, 1), np.quantile(expected, quantiles, 1), atol=2
    )
    np.testing.assert_allclose([np.mean(2 * tops + heights), np.mean(2 * lefts + widths)], [48, 64], atol=1)


@pytest.mark.parametrize(
    ("step", "box"),
    [
        (augment.RandomResizedCrop(64, (0.9, 1), interpolation="nearest"), (0, 46, 6, 8)),
        (augment.RandomAreaCrop((32, 64), (0.9, 1), interpolation="nearest"), (0, 44, 6, 12)),
        (augment.CenterCropOrZoom((8, 21), "nearest"), (0, 42, 6, 15)),
        (augment.CenterCropOrZoom((3, 5)), (1, 47, 3, 5)),
    ],
)
def test_central_boxes_of_a_strip(step, box):
    assert np.ravel(boxes(step, 6, 100, 1)).tolist() == list(box)


def test_flips_have_their_probability_and_are_independent():
    steps = [augment.RandomVerticalFlip(0.2), augment.RandomHorizontalFlip()]
    corners = augmented([encoded(coordinates(2, 2))] * 4000, steps, image_field((2, 2, 3)))[:, 0, 0]
    shares = np.bincount(corners[:, 0] * 2 + corners[:, 1]) / 4000
    np.testing.assert_allclose(shares, [0.4, 0.4, 0.1, 0.1], atol=0.03)


@pytest.mark.parametrize("fast_paths", [(False, True), (True, False), (False, False)])
def test_fast_paths_give_the_same_bytes_as_plain_code(fast_paths):
    colour = [
        *jpeg_kinds(photo(150, 203)).values(),
        *jpeg_kinds(noise(91, 77, 3)).values(),
        encoded(photo(40, 50)),
    ]
    grey = [encoded(photo(150, 203), kind, "L") for kind in ("jpeg", "png")]
    cases = [
        (
            files * 2,
            [augment.RandomResizedCrop(size, interpolation=name), *more],
            image_field((None, None, n)),
        )
        for files, n in [(grey, 1), (colour, 3), (colour, 4)]
        for size, name, more in [
            ((45, 61), "bilinear", []),
            ((7, 5), "bicubic", [augment.Normalize(0.4, 0.3)]),
            (101, "lanczos", [augment.Normalize(0.4, 0.3), augment.Output("float16", channels_first=True)]),
        ]
    ]
    expected = [augmented(*case) for case in cases]
    _native.set_image_fast_paths(*fast_paths)
    try:
        for case, batch in zip(cases, expected, strict=True):
            np.testing.assert_array_equal(augmented(*case), batch)
    finally:
        _native.set_image_fast_paths(True, True)
