import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from images.pictures import augmented, encoded, image_field, in_threes, jpeg_kinds, keys, noise, photo
from PIL import Image

from unischema_io._native import PixelFile
from unischema_io.codecs import NdarrayCodec, codec_for
from unischema_io.codecs.image_cells import CachedRows
from unischema_io.fields import UnischemaField, shape_fits
from unischema_io.readers import augment
from unischema_io.readers.images import ImagePipeline
from unischema_io.readers.images.stages import StagePlan
from unischema_io.readers.images.steps import Draws

FILES = [encoded(noise(21, 34, 3)), encoded(noise(40, 17, 3), "jpeg"), None, encoded(noise(1, 9, 3))] * 2
COLUMN = pa.array(FILES)
SIDE = st.integers(1, 45)
SIZE = SIDE | st.tuples(SIDE, SIDE)
FILTER = st.sampled_from(["nearest", "bilinear", "bicubic", "area", "box", "lanczos", "auto", "random"])
GEOMETRY = st.lists(
    st.builds(augment.Resize, SIZE, FILTER, antialias=st.booleans())
    | st.builds(augment.CenterCrop, SIZE)
    | st.builds(
        augment.RandomCrop,
        SIZE,
        st.integers(0, 5),
        st.just(True),
        st.integers(0, 255),
        st.sampled_from(["constant", "edge", "reflect", "symmetric"]),
    )
    | st.builds(augment.RandomResizedCrop, SIZE, interpolation=FILTER, antialias=st.booleans())
    | st.builds(augment.RandomCropOrZoom, SIZE, FILTER)
    | st.builds(augment.CenterCropOrZoom, SIZE, FILTER)
    | st.sampled_from([augment.RandomHorizontalFlip(), augment.RandomVerticalFlip()]),
    max_size=5,
)
COLOUR = st.lists(
    st.sampled_from([augment.RandomContrast(0.3), augment.RandomHue(0.1), augment.Normalize(0.5, 0.2)]),
    max_size=2,
)
OUTPUT = st.lists(st.builds(augment.Output, st.sampled_from([None, "float16"]), st.booleans()), max_size=1)
TRAINING = augment.mxnet_steps((3, 16, 16), 20, True, True, True, True, True, 0.3, 0.3, 0.3, 0.1, 0.1, 0.2)


def assert_same(ours, expected):
    assert (len(ours), ours.dtype) == (len(expected), expected.dtype)
    np.testing.assert_array_equal(np.ma.getmaskarray(ours), np.ma.getmaskarray(expected))
    for one, other in zip(np.asarray(ours), np.asarray(expected), strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@settings(derandomize=True, deadline=None, max_examples=250)
@given(GEOMETRY)
def test_folding_gives_the_pixels_of_one_pass_a_step(steps):
    pipeline = ImagePipeline(image_field(), steps)
    folded = pipeline.run(COLUMN, keys(8))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StagePlan, "_can_crop", lambda self: False)
        assert_same(folded, pipeline.run(COLUMN, keys(8)))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(GEOMETRY, COLOUR, OUTPUT)
def test_a_row_depends_on_its_key_alone_however_it_is_run(geometry, colour, output):
    pipeline = pickle.loads(pickle.dumps(ImagePipeline(image_field(), geometry + colour + output)))
    batch = pipeline.run(COLUMN, keys(8))
    assert shape_fits(batch[0].shape, pipeline.field.shape)
    assert batch[0].dtype == pipeline.field.dtype
    assert (batch.dtype == object) == (None in pipeline.field.shape)
    assert_same(pipeline.run(COLUMN[3:], keys(5, first=3), in_threes), batch[3:])
    assert_cached_alike(pipeline, COLUMN)


def assert_cached_alike(pipeline, column):
    """Without room, when filling, when checking, and when trusting. Returns the bytes that were kept."""
    rows, present = len(column), len(column) - column.null_count
    expected, checked = pipeline.run(column, keys(rows)), np.zeros(rows * PixelFile.SLOTS_PER_ROW, np.uint8)
    ends = [len(checked) * PixelFile.SLOT_BYTES]

    def reserve(size):
        ends.append(ends[-1] + size)
        return ends[-2]

    with tempfile.TemporaryFile() as entry:
        for room, hits in [(None, 0), (reserve, 0), (None, present), (None, present)]:
            file = PixelFile(entry.fileno(), checked, room)
            assert_same(
                pipeline.run(column, keys(rows), in_threes, CachedRows(file, np.arange(rows))), expected
            )
            assert (file.hits, file.misses) == (hits, present - hits)
    return ends[-1] - ends[0]


@pytest.mark.parametrize(
    "steps",
    [
        [augment.RandomResizedCrop(40), augment.RandomHorizontalFlip()],
        [augment.RandomHorizontalFlip(), augment.Resize(50), augment.RandomCrop(20)],
        [augment.Resize(60), augment.RandomCrop(9)],
        [augment.Resize(60), augment.RandomResizedCrop(9), augment.RandomContrast(0.3)],
    ],
)
def test_a_cache_changes_no_pixel_of_a_photo_that_is_decoded_at_half_size(steps):
    patchy = photo(301, 403).copy()
    patchy[100:150, 100:200] = noise(50, 100, 1) // 128 * 255
    files = [*jpeg_kinds(photo(301, 403)).values(), *[encoded(patchy, "jpeg", quality=60)] * 9]
    assert_cached_alike(ImagePipeline(image_field(), steps), pa.array(files))


def test_such_a_photo_is_kept_at_half_size():
    column = pa.array([encoded(photo(301, 403), "jpeg")])
    pipeline = ImagePipeline(image_field(), [augment.RandomResizedCrop(20, scale=(0.5, 1))])
    assert assert_cached_alike(pipeline, column) == 151 * 202 * 3


def test_the_cache_key_names_the_fixed_steps_only():
    def key(*steps, field=None):
        return ImagePipeline(field or image_field(), steps).cache_key

    resize = augment.Resize(20)
    assert key(resize, augment.RandomCrop(9)) == key(
        augment.Resize([np.int64(20)], Image.BILINEAR), augment.Normalize()
    )
    others = [
        key(),
        key(resize),
        key(augment.Resize((20, 20))),
        key(resize, field=image_field((None, None, 4))),
    ]
    assert len(set(others)) == 4


def test_a_cache_without_steps_keeps_any_image():
    field = image_field((None, None, None), np.uint16)
    column = field.codec.encode_column(
        field, [noise(3, 5, 2).view(np.uint16), noise(7, 1, 6).view(np.uint16)]
    )
    assert assert_cached_alike(ImagePipeline(field, []), column) == 3 * 5 * 2 + 7 * 6


def test_deferred_matrices_give_what_run_gives():
    pipeline = ImagePipeline(image_field(), TRAINING)
    pixels, matrices = pipeline.run_deferred(COLUMN, keys(8))
    assert (pixels.dtype, pixels.shape) == (np.uint8, (8, 16, 16, 3))
    assert (matrices.dtype, matrices.shape) == (np.float32, (8, 3, 4))
    assert (pipeline.dtype, pipeline.channels_first) == (np.float32, True)
    expected = np.einsum("nij,nyxj->niyx", matrices[..., :3], pixels.data) + matrices[..., 3, None, None]
    np.testing.assert_allclose(pipeline.run(COLUMN, keys(8)).filled(0), expected, atol=1e-4)
    assert ImagePipeline(image_field(), TRAINING[:2]).run_deferred(COLUMN, keys(8))[1] is None


@pytest.mark.parametrize("codec", [None, NdarrayCodec()], ids=repr)
@pytest.mark.parametrize("shape", [(21, 34, 3), (None, None, 3)])
def test_raw_arrays_are_augmented_like_files(codec, shape):
    field, images = UnischemaField("image", np.uint8, shape, codec), noise(4, 21, 34, 3)
    column = codec_for(field).encode_column(field, images)
    expected = augmented([encoded(image) for image in images[1:]], TRAINING)
    assert_same(ImagePipeline(field, TRAINING).run(column[1:], keys(3)), expected)


@pytest.mark.parametrize(
    "steps", [TRAINING, [augment.Resize(5), augment.Normalize()]], ids=["fixed", "ragged"]
)
@pytest.mark.parametrize("files", [[], [None, None]], ids=["empty", "nulls"])
def test_a_column_without_images(steps, files):
    batch = augmented(files, steps)
    assert len(batch) == len(files)
    assert np.ma.getmaskarray(batch).all()
    assert_cached_alike(ImagePipeline(image_field(), steps), pa.array(files, pa.binary()))


def test_threads_share_nothing():
    column = pa.array(
        [encoded(photo(150, 203), "jpeg", quality=q, optimize=True) for q in range(88, 100)] * 8
    )
    pipeline = ImagePipeline(image_field(), TRAINING)
    with ThreadPoolExecutor(4) as pool:

        def share(work, count):
            list(pool.map(work, range(0, count, 4), range(4, count + 1, 4)))

        assert_same(pipeline.run(column, keys(96), share), pipeline.run(column, keys(96)))


def test_draws_are_the_same_on_every_numpy():
    def mix(bits):
        bits = (bits + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    key = 2**64 - 5
    expected = [(mix(key ^ mix(3 << 32 | place)) >> 11) / 2**53 for place in (1, 2)]
    assert Draws(np.array([key], np.uint64), 3).uniform(count=2).tolist() == [expected]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: augment.Resize(0), "size"),
        (lambda: augment.Resize(2.5), "size"),
        (lambda: augment.Resize((3, 4), max_size=9), "max_size"),
        (lambda: augment.Resize(3, "cubic"), "'bicubic'"),
        (lambda: augment.CenterCrop((3, 224, 224)), "height, width"),
        (lambda: augment.RandomCrop(3, padding=-1), "padding"),
        (lambda: augment.RandomResizedCrop(3, scale=(1, 0.5)), "scale"),
        (lambda: augment.RandomHorizontalFlip(2), "from 0 to 1"),
        (lambda: augment.Normalize(0.5, (1, 0, 1)), "std"),
        (lambda: augment.RandomHue(-1), "RandomHue: amount"),
        (lambda: augment.Output(np.int32), "dtype"),
        (lambda: augment.mxnet_steps((3, 4, 4), rand_resize=True), "rand_crop"),
        (lambda: ImagePipeline(image_field(), [abs]), "transform_spec"),
        (lambda: ImagePipeline(image_field(), [augment.Output(), augment.Resize(3)]), "last"),
        (lambda: ImagePipeline(image_field(), [augment.Normalize(), augment.RandomCrop(3, 1)]), "before"),
        (lambda: ImagePipeline(image_field((4, 4)), [augment.RandomHue(0.1)]), "1 channel"),
        (lambda: ImagePipeline(image_field(), [augment.Normalize((1, 2))]), "3 channel"),
        (lambda: ImagePipeline(image_field(dtype=np.uint16), [augment.Resize(3)]), "uint8 images"),
        (lambda: ImagePipeline(UnischemaField("id", np.int64), [augment.Resize(3)]), "'id'"),
    ],
)
def test_bad_steps_are_refused_before_any_image_is_read(make, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        make()
