from collections import namedtuple
from itertools import islice

import numpy as np
import pytest
import torch

from unischema_io import (
    CompressedImageCodec,
    TransformSpec,
    Unischema,
    UnischemaField,
    augment,
    make_batch_reader,
)
from unischema_io.readers.pytorch import DataLoader
from unischema_io.readers.pytorch.device import Shipment

CROP = [augment.RandomResizedCrop((10, 14)), augment.RandomHorizontalFlip()]
COLOUR = [augment.RandomContrast(0.4), augment.RandomHue(0.2), augment.RandomLighting(0.1)]
NORMALIZE = augment.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))


def pictures(written, channels=(3,), nulls=()):
    random = np.random.default_rng(0)
    field = UnischemaField(
        "image", np.uint8, (None, None, *channels), CompressedImageCodec("png"), bool(nulls)
    )
    images = [random.integers(0, 256, (20 + row % 5, 24, *channels), np.uint8) for row in range(45)]
    rows = [{"image": None if row in nulls else image} for row, image in enumerate(images)]
    return written(rows, Unischema("pictures", [field]))


def assert_as_on_the_cpu(url, device, steps, **options):
    def images(device):
        reader = make_batch_reader(url, 8, augment={"image": steps}, last_batch="pad", **options)
        return [{**batch, "padding": batch._padding} for batch in DataLoader(reader, device=device)]

    found, expected = images(device), images(None)
    dtype = expected[0]["image"][0].dtype
    atol, rtol = {torch.uint8: (1, 0), torch.float16: (1e-3, 1e-3), torch.float32: (1e-4, 1e-6)}[dtype]
    torch.testing.assert_close(
        found, expected, atol=atol, rtol=rtol, check_device=False, check_stride=True, equal_nan=True
    )
    assert {batch["image"][0].device.type for batch in found} == {device}
    return found, expected


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize("colour", [[], COLOUR], ids=["plain", "colour"])
def test_images_are_finished_as_on_the_cpu(written, device, colour, dtype, channels_first):
    steps = [*CROP, *colour, augment.Output(dtype, channels_first)]
    found, expected = assert_as_on_the_cpu(pictures(written), device, steps)
    assert (found[0]["image"].cpu().float() - expected[0]["image"]).abs().mean() < 0.01


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("channels", [(), (1,), (4,)])
def test_any_number_of_channels(written, device, channels, channels_first):
    steps = [*CROP, augment.Normalize(0.5, 0.2), augment.Output(channels_first=channels_first)]
    assert_as_on_the_cpu(pictures(written, channels), device, steps)


def test_reduced_precision_settings_change_nothing(written, device, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("medium")
    with torch.autocast(device, torch.bfloat16):
        assert_as_on_the_cpu(pictures(written), device, [*CROP, *COLOUR, NORMALIZE])


@pytest.mark.parametrize(
    ("steps", "nulls", "options"),
    [
        ([], (), {}),
        (CROP, (3, 30), {}),
        (CROP, (), {"transform_spec": TransformSpec(lambda batch: {"image": batch["image"] * 2})}),
        (CROP, (), {"cache_type": "memory", "cache_decoded": True}),
    ],
    ids=["ragged", "nulls", "transform", "cached"],
)
def test_with_other_options(written, device, steps, nulls, options):
    assert_as_on_the_cpu(pictures(written, nulls=nulls), device, [*steps, NORMALIZE], **options)


def test_bytes_cross_the_bus_in_one_buffer(written, device, monkeypatch):
    sent, send = [], Shipment.send
    monkeypatch.setattr(Shipment, "send", lambda self, tensor: sent.append(tensor) or send(self, tensor))
    steps = [augment.Resize((64, 64)), NORMALIZE]
    reader = make_batch_reader(pictures(written), 45, augment={"image": steps}, with_row_id=True)
    [batch], [buffer] = DataLoader(reader, device=device), sent
    assert batch["image"].dtype == torch.float32
    assert batch["image"].numel() < buffer.nbytes < 1.01 * batch["image"].numel()
    assert buffer.is_pinned() == (device == "cuda")


def test_the_state_counts_what_was_consumed(numbers, device):
    loader, reader = DataLoader(make_batch_reader(numbers, 8), device=device), make_batch_reader(numbers, 8)
    assert [batch["id"].tolist() for batch in islice(loader, 5)] == [b.id.tolist() for b in islice(reader, 5)]
    assert loader.state_dict() == reader.state_dict()


def test_what_collate_fn_makes_is_sent_too(numbers, device):
    pair = namedtuple("pair", "inputs name")

    def collate(rows):
        return pair({"ids": [torch.tensor([row["id"] for row in rows], dtype=torch.bfloat16)]}, "rows")

    batch = next(iter(DataLoader(make_batch_reader(numbers, 3, shuffle=False), None, collate, device)))
    [ids] = batch.inputs["ids"]
    assert (batch.name, ids.tolist(), ids.device.type) == ("rows", [0, 1, 2], device)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("late", ["copy", "consumer"])
def test_a_batch_is_whole_however_far_the_streams_are_apart(written, late):
    values = np.random.default_rng(0).integers(0, 1000, (4096, 4096), np.int32)
    loader = DataLoader(
        make_batch_reader(written({"x": values}), 64, shuffle=False, num_epochs=4), device="cuda"
    )
    sums, own = [], torch.cuda.Stream()
    with torch.cuda.stream(own):
        for batch in loader:
            with torch.cuda.stream(own if late == "consumer" else loader.form.convert.stream):
                torch.cuda._sleep(5_000_000)
            sums.append(batch["x"].sum(1))
        assert torch.cat(sums).tolist() == 4 * values.sum(1).tolist()
