"""A reader's batches as dicts of PyTorch tensors."""

from unischema_io.extras import require

require("torch", "torch")

from unischema_io.readers.pytorch.dataset import IterableDataset  # noqa: E402
from unischema_io.readers.pytorch.loader import DataLoader  # noqa: E402

__all__ = ["DataLoader", "IterableDataset"]
