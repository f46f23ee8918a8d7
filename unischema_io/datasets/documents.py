"""Reads the JSON and YAML files that hold examples, databases and configs."""

import gc
import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from unischema_io import limits
from unischema_io.arguments import unique_keys
from unischema_io.errors import DatasetError


def read_document(path: Any, error: type[Exception] = DatasetError) -> Any:
    """A JSON or YAML file, in which no key may come twice."""
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_document(self, node: Any) -> Any:
            limits.check_extent(node, _nodes_in, len(content))
            try:
                return super().construct_document(node)
            except (LookupError, TypeError, AttributeError, ArithmeticError) as problem:
                raise ValueError(f"a value does not fit its tag ({problem})") from problem

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            unique_keys([(str(key.value), None) for key, _ in node.value if key.value != "<<"])
            return super().construct_mapping(node, deep)

    path = Path(path).expanduser()
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        raise error(f"{path} must end in .json, .yaml or .yml. For stored rows, use open_dataset.")
    content = path.read_bytes()
    try:
        if path.suffix.lower() == ".json":
            document = json.loads(content, object_pairs_hook=unique_keys)
            limits.check_extent(document, gc.get_referents, len(content))
            return document
        return yaml.load(content, Loader)
    except RecursionError:
        raise error(f"Cannot read {path}: {limits.TOO_DEEP}") from None
    except (ValueError, yaml.YAMLError) as problem:
        raise error(f"Cannot read {path}: {' '.join(str(problem).split())}") from problem


def _nodes_in(node: Any) -> Iterable[Any]:
    if node.id == "scalar":
        return ()
    return node.value if node.id == "sequence" else chain.from_iterable(node.value)
