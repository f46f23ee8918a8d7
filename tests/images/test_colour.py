import numpy as np
import pytest
from images.pictures import augmented, encoded, image_field, noise

from unischema_io.errors import CellError
from unischema_io.readers import augment

PIXELS = noise(9, 11, 3)
FILE = encoded(PIXELS)
FIELD = image_field(PIXELS.shape)
LUMA = np.array([0.299, 0.587, 0.114])


def many(*steps, count=500):
    return augmented([FILE] * count, steps, FIELD)


def test_normalize_scales_first_and_standardize_does_not():
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    batch = many(augment.Normalize(mean, std), count=1)
    assert batch.dtype == np.float32
    np.testing.assert_allclose(batch[0], (PIXELS / 255 - mean) / std, atol=1e-5)
    np.testing.assert_allclose(many(augment.Standardize(100, (1, 2, 4)))[0], (PIXELS - 100.0) / [1, 2, 4])


@pytest.mark.parametrize(
    ("step", "centre"),
    [
        (augment.RandomBrightness(0.4), 0),
        (augment.RandomContrast(0.4), (PIXELS @ LUMA).mean()),
        (augment.RandomSaturation(0.4), (PIXELS @ LUMA)[..., None]),
    ],
    ids=["brightness", "contrast", "saturation"],
)
def test_jitter_scales_the_distance_from_a_centre_without_clipping(step, centre):
    batch, distance = many(step), PIXELS.astype(float) - centre
    factors = ((batch - centre) * distance).sum(axis=(1, 2, 3)) / (distance**2).sum()
    np.testing.assert_allclose(batch, centre + factors[:, None, None, None] * distance, atol=1e-3)
    np.testing.assert_allclose(np.quantile(factors, [0, 0.5, 1]), [0.6, 1, 1.4], atol=0.04)
    assert batch.max() > 255


def test_hue_turns_the_chroma_and_keeps_the_luma():
    to_yiq = np.array([LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
    after, before = many(augment.RandomHue(0.25)) @ to_yiq.T, PIXELS @ to_yiq.T
    np.testing.assert_allclose(after[..., 0] - before[..., 0], 0, atol=0.3)
    after, before = after[..., 1] + 1j * after[..., 2], before[..., 1] + 1j * before[..., 2]
    angles = np.angle((after * before.conj()).sum(axis=(1, 2)))
    assert np.abs(after - before * np.exp(1j * angles)[:, None, None]).max() < 0.5
    np.testing.assert_allclose([angles.min(), angles.max()], [-np.pi / 4, np.pi / 4], atol=0.03)


def test_lighting_adds_normal_amounts_of_the_principal_colours():
    shifts = many(augment.RandomLighting(0.1), count=3000) - PIXELS
    np.testing.assert_allclose(shifts - shifts[:, :1, :1], 0, atol=1e-3)
    vectors = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
    weights = np.linalg.solve(vectors * [55.46, 4.794, 1.148], shifts[:, 0, 0].T) / 0.1
    np.testing.assert_allclose(weights @ weights.T / 3000, np.eye(3), atol=0.08)


def test_grey():
    batch = many(augment.RandomGray(0.3))
    is_grey = (batch != PIXELS).any(axis=(1, 2, 3))
    assert 0.23 < is_grey.mean() < 0.37
    np.testing.assert_allclose(batch[is_grey] - (PIXELS @ [0.21, 0.72, 0.07])[..., None], 0, atol=1e-3)


def test_contrast_takes_the_mean_at_its_place_among_the_steps():
    crop, contrast, scale = augment.CenterCrop(3), augment.RandomContrast(0.5), augment.Standardize(10, 2)
    np.testing.assert_allclose(many(contrast, crop), many(contrast)[:, 3:6, 4:7], atol=1e-3)
    cropped = augmented([encoded(PIXELS[3:6, 4:7])] * 500, [contrast], image_field((3, 3, 3)))
    np.testing.assert_allclose(many(crop, contrast), cropped, atol=1e-3)
    np.testing.assert_allclose(many(scale, contrast), many(contrast, scale), atol=1e-3)


def test_padding_after_a_colour_step_is_refused():
    assert many(augment.CenterCrop(20), augment.Normalize(0.5, 0.5))[0, 0, 0, 0] == -1
    with pytest.raises(CellError, match="Put the crop first"):
        many(augment.Normalize(0.5, 0.5), augment.CenterCrop(20))


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
@pytest.mark.parametrize("size", [(9, 11), (None, None)])
@pytest.mark.parametrize("dtype", [None, np.float32, "float16"])
def test_output_changes_only_dtype_and_layout(channels, size, dtype):
    pixels = noise(9, 11, *channels)
    files = [encoded(pixels.squeeze())] * 2
    batch = augmented(files, [augment.Output(dtype, channels_first=True)], image_field(size + channels))
    expected = np.atleast_3d(pixels).transpose(2, 0, 1).astype(dtype or np.uint8)
    np.testing.assert_array_equal(batch[1], expected, strict=True)


@pytest.mark.parametrize("std", [1e-3, 0.37, 3e3, 1e7, 1e10])
def test_narrow_dtypes_round_as_numpy(std):
    step = augment.Standardize(100.3, std)
    exact = many(step, count=1)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(
            many(step, augment.Output("float16"), count=1), exact.astype(np.float16)
        )
    np.testing.assert_allclose(many(step, augment.Output("uint8"), count=1), exact.clip(0, 255), atol=0.5)


@pytest.mark.parametrize("case", ["crop", "norm", "resize"])
def test_mxnet_steps_give_what_mxnet_gave(corpus, case):
    expected = np.load(corpus / "mxnet/iterators.npz")[f"imageiter_{case}_data"][0]
    records = np.load(corpus / "mxnet/png_scalar.npz")
    shape = expected.shape[1:]
    options = {"norm": {"mean": True, "std": True}, "resize": {"resize": max(shape) + 4, "inter_method": 1}}
    files = [encoded(records[f"rgb_{row}"]) for row in range(len(expected))]
    ours = augmented(files, augment.mxnet_steps(shape, **options.get(case, {})))
    np.testing.assert_allclose(ours, expected, atol=1 if case == "resize" else 1e-5, strict=True)
