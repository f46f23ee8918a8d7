"""Decoding with augmentation. The public steps are gathered in `unischema_io.readers.augment`."""

from unischema_io.readers.images.pipeline import ImagePipeline

__all__ = ["ImagePipeline"]
