"""What is fuzzed. A target takes any bytes, and must give a right result or raise a `DatasetError`."""

from fuzz.targets import cells, datasets, files, images, loops, metadata
from fuzz.targets.base import TARGETS, attempt

__all__ = ["TARGETS", "attempt", "cells", "datasets", "files", "images", "loops", "metadata"]
