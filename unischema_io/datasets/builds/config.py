"""A build's config: read, checked, and with each setting in one spelling."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from unischema_io.arguments import did_you_mean
from unischema_io.datasets.documents import read_document
from unischema_io.errors import ConfigError
from unischema_io.storage.store import scheme_of

NAME, VERSION = re.compile(r"[^\W_][\w.-]*"), re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
NOTES = (
    *("description", "homepage", "citation", "supervised_keys", "metadata", "redistribution_info"),
    *("release_notes", "supported_versions", "splits"),
)
_KEYS = (
    *("name", "classifier", "version", "dataset_urls", "dataset_format", "format_options", "features"),
    *("datamap", "preprocessors", "process_args", "preprocessor_kwargs", "data_dir", "file_format"),
    *("compression", "engine", "rewrite_existing", "stream_data", "files_root", *NOTES),
)
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "develop", "development", "val", "valid", "validation"], "validation"),
    **dict.fromkeys(["eval", "evaluation"], "validation"),
    **dict.fromkeys(["test", "gold"], "test"),
}
_FORMATS = {
    "jsonlines": "jsonl",
    "jsonl": "jsonl",
    "csv": "csv",
    "textlines": "textlines",
    "json": "json",
    "text": "text",
}
_ROOT_VARIABLES = "UNISCHEMA_IO_DATA_DIR", "TFDS_DIR", "GCS_DIR", "TFDS_DATA_DIR"


@dataclass(frozen=True)
class Config:
    name: str
    classifier: str | None
    version: str
    splits: dict[str, list[str]]
    extra: dict[str, list[str]]
    dataset_format: str | None  # None leaves it to the files' extensions.
    format_options: Mapping[str, Any]
    features: Any
    datamap: Mapping[str, str]
    preprocessors: list[Any]
    process_args: Mapping[str, Any]
    file_format: str
    compression: str | None
    notes: dict[str, Any]
    data_dir: str | None
    engine: str
    rewrite_existing: bool
    folder: str  # Where relative paths begin.
    files_root: str  # Records may name the files below it, and those below their own file's folder.


def load_config(given: Any, **overrides: Any) -> Config:
    """`given` is a dict, or the path of a JSON or YAML file."""
    folder, where = os.getcwd(), "The config"
    if isinstance(given, str | os.PathLike):
        folder, where = os.path.dirname(os.path.abspath(os.path.expanduser(given))), os.fspath(given)
        given = read_document(given, ConfigError)
    if not isinstance(given, Mapping):
        raise ConfigError(f"{where} must map keys to values, but is a {type(given).__name__}.")
    for key in given:
        if key in ("ds_name", "ds_args", "ds_load_kwargs"):
            raise ConfigError(
                f"{where} has {key!r}. Save a Hugging Face dataset with to_json, and name the file."
            )
        check_known(f"{where} has the key", key, _KEYS)
    found = {key: value for key, value in [*given.items(), *overrides.items()] if value is not None}
    for key in ("name", "dataset_urls"):
        if not found.get(key):
            raise ConfigError(f"{where} needs {key!r}.")
    for key in ("format_options", "datamap", "process_args", "preprocessor_kwargs"):
        if not isinstance(found.setdefault(key, {}), Mapping):
            raise ConfigError(f"{key} must map names to values, but is {found[key]!r:.80}.")
    if not all(isinstance(name, str) for name in found["datamap"].values()):
        raise ConfigError(f"datamap must map keys to the names of features, but is {found['datamap']!r:.80}.")
    if not isinstance(found.setdefault("rewrite_existing", False), bool):
        raise ConfigError(f"rewrite_existing must be true or false, but is {found['rewrite_existing']!r}.")
    format = found.get("dataset_format")
    splits, extra = _sources(found["dataset_urls"], folder)
    name, classifier, version = found["name"], found.get("classifier") or None, found.get("version", "1.0.0")
    check_identity(name, classifier, version)
    return Config(
        name,
        classifier,
        version,
        splits,
        extra,
        dataset_format=None
        if format is None
        else _FORMATS[check_known("dataset_format is", format, _FORMATS)],
        format_options=found["format_options"],
        features=found.get("features"),
        datamap=found["datamap"],
        preprocessors=as_list(found.get("preprocessors", [])),
        process_args={**found["process_args"], **found["preprocessor_kwargs"]},
        file_format=found.get("file_format", "parquet"),
        compression=given.get("compression", "auto"),
        notes={key: found[key] for key in NOTES if key in found},
        data_dir=located(found["data_dir"], folder) if "data_dir" in found else None,
        engine=check_known("engine is", found.get("engine", "local"), ("local", "spark", "dask")),
        rewrite_existing=found["rewrite_existing"],
        folder=folder,
        files_root=located(found.get("files_root", folder), folder),
    )


def check_identity(name: Any, classifier: Any, version: Any) -> None:
    """Each becomes the name of a folder."""
    for key, text in {"name": name, "classifier": "none" if classifier is None else classifier}.items():
        if not isinstance(text, str) or not NAME.fullmatch(text) or VERSION.fullmatch(text):
            raise ConfigError(
                f"{key} must be text of letters, digits, '_', '.' and '-' that begins with a letter or digit "
                f"and is no version, but is {text!r}."
            )
    if not isinstance(version, str) or not VERSION.fullmatch(version):
        raise ConfigError(f'version must be three numbers, such as "1.0.0", but is {version!r}.')


def check_known(lead: str, value: Any, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise ConfigError(f"{lead} {value!r}, which is unknown. {did_you_mean(value, known)}")
    return value


def root_of(data_dir: Any) -> str:
    chosen = data_dir or next(filter(None, map(os.environ.get, _ROOT_VARIABLES)), "~/unischema_datasets")
    return located(chosen, os.getcwd())


def located(url: Any, folder: str) -> str:
    if not isinstance(url, str | os.PathLike):
        raise ConfigError(f"Expected a path or a URL in the config, but found {url!r:.80}.")
    url = os.fspath(url)
    return url if scheme_of(url) or url.startswith("file:") else os.path.join(folder, os.path.expanduser(url))


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _sources(urls: Any, folder: str) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    splits: dict[str, list[str]] = {}
    extra: dict[str, list[str]] = {}
    for key, own in (urls if isinstance(urls, Mapping) else {"train": urls}).items():
        split = _SPLITS.get(str(key).lower())
        (splits if split else extra).setdefault(split or key, []).extend(
            located(u, folder) for u in as_list(own)
        )
    if not splits:
        refuse_extra(extra)
    return splits, extra


def refuse_extra(extra: Mapping[str, Any]) -> None:
    """Sources that are no split are only for a preprocessor. Without one their rows would be left out."""
    for key in extra:
        check_known("dataset_urls has the split", key, _SPLITS)
