"""The SageMaker SDK's record functions, without the rest of the SDK and its AWS clients."""

import importlib
import importlib.util
import sys
from types import ModuleType

from benchmarks.environments import Environment

SAGEMAKER = Environment("sagemaker", ["numpy", "scipy", "protobuf<7"], without_dependencies=["sagemaker<3"])


def load_sdk() -> ModuleType:
    """`sagemaker.serializer_utils`, which holds what `sagemaker.amazon.common` exports."""
    if "sagemaker" not in sys.modules:
        # The package's own __init__ and its utils import boto3. The records need only a name of the latter.
        sys.modules["sagemaker"] = importlib.util.module_from_spec(importlib.util.find_spec("sagemaker"))
        sys.modules["sagemaker.utils"] = ModuleType("sagemaker.utils")
        sys.modules["sagemaker.utils"].DeferredError = ImportError
    return importlib.import_module("sagemaker.serializer_utils")
