"""These tests run in the second environment, which `make test-oldest` makes."""

from importlib.metadata import distributions

collect_ignore_glob = [] if any(distributions(name="mxnet")) else ["test_*.py"]
