"""Reads the JSON and YAML files that hold examples, databases and configs."""

import json
from pathlib import Path
from typing import Any

from unischema_io.arguments import unique_keys
from unischema_io.errors import DatasetError


def read_document(path: Any, error: type[Exception] = DatasetError) -> Any:
    """A JSON or YAML file, in which no key may come twice."""
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            unique_keys([(str(key.value), None) for key, _ in node.value if key.value != "<<"])
            return super().construct_mapping(node, deep)

    path = Path(path).expanduser()
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        raise error(f"{path} must end in .json, .yaml or .yml. For stored rows, use open_dataset.")
    try:
        if path.suffix.lower() == ".json":
            return json.loads(path.read_bytes(), object_pairs_hook=unique_keys)
        return yaml.load(path.read_bytes(), Loader)
    except (ValueError, yaml.YAMLError) as problem:
        raise error(f"Cannot read {path}: {' '.join(str(problem).split())}") from problem
