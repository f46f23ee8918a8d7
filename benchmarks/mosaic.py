"""Imports MosaicML Streaming without its ready-made vision datasets, which would need torchvision."""

import importlib
import sys
from types import ModuleType

sys.modules["streaming.vision"] = ModuleType("streaming.vision")
streaming = importlib.import_module("streaming")
__version__ = streaming.__version__
