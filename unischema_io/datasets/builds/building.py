"""Builds a config once, and afterwards tells whether that build still is what the config describes."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from unischema_io.cores import Threads
from unischema_io.datasets.builds.built import Build, version_folder
from unischema_io.datasets.builds.config import Config, load_config, refuse_extra
from unischema_io.datasets.builds.features import features_of
from unischema_io.datasets.builds.folders import SOURCES, VersionFolder
from unischema_io.datasets.builds.making import Maker, make_files
from unischema_io.datasets.builds.preprocessors import Preprocessor
from unischema_io.datasets.builds.sources import Source, Stamp, as_json, is_same, stamp
from unischema_io.errors import ConfigError, DatasetError, StaleBuildError
from unischema_io.formats import writer_for
from unischema_io.predicates.fingerprints import fingerprint
from unischema_io.schema import Unischema
from unischema_io.storage.folder import new_job_id
from unischema_io.storage.paths import join
from unischema_io.storage.store import scheme_of
from unischema_io.writing.job import WriteJob
from unischema_io.writing.progress import progress_bar

_SHOWN_CHANGES = 5


def build_dataset(
    config: Any,
    preprocessor: Any = None,
    *,
    data_dir: Any = None,
    version: str | None = None,
    rebuild: bool = False,
    engine: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Build:
    """Build the dataset that a config describes, unless that was done, and return its splits.

    Args:
        config: a dict, or the path of a JSON or YAML file. docs/builds.md has its keys.
        preprocessor: a function, `"module:function"`, or a list of them. It replaces the config's, as
            `data_dir`, `version` and `engine` ("local", "spark" or "dask") replace theirs.
        rebuild: whether to replace an existing build. That one stays whole until the new one is.
        storage_options: passed to fsspec for remote sources and a remote `data_dir`. They are never stored.

    Raises:
        StaleBuildError: the config, a source file or a preprocessor has changed since the build.
        ConfigError: the config is wrong.
    """
    settled = load_config(config, preprocessors=preprocessor, version=version, engine=engine)
    identity = settled.name, settled.classifier, settled.version
    folder = version_folder(data_dir or settled.data_dir, storage_options, *identity)
    builder, rebuild = _Builder(settled, folder, storage_options), rebuild or settled.rewrite_existing
    if rebuild or not (record := folder.record()):
        with folder.turn() as is_alone:
            if rebuild or not (record := folder.record()):
                if made := builder.build(is_alone, rebuild, progress):
                    return Build(folder, made, was_reused=False)
                record = folder.record()  # Another builder was quicker.
    if record is None:
        raise DatasetError(f"{builder.name} was removed while it was being built.")
    if changes := list(builder.changes(record)):
        shown = "; ".join(changes[:_SHOWN_CHANGES])
        more = f"; and {len(changes) - _SHOWN_CHANGES} more" * (len(changes) > _SHOWN_CHANGES)
        raise StaleBuildError(
            f"{builder.name} in {folder.store.url(folder.path)} is stale: {shown}{more}. "
            "Give it a new version, or replace it with rebuild=True (--rebuild).",
            changes,
        )
    return Build(folder, record)


class _Builder:
    def __init__(
        self, config: Config, folder: VersionFolder, storage_options: Mapping[str, Any] | None
    ) -> None:
        self._config, self._folder, self._storage_options = config, folder, storage_options
        self.name = f"{'/'.join(filter(None, [config.name, config.classifier]))}:{config.version}"
        self._features = features_of(config)
        self._schema = Unischema(config.name, [feature.field for feature in self._features])
        self._preprocessors = [Preprocessor(each, config) for each in config.preprocessors]
        if not self._preprocessors:
            refuse_extra(config.extra)
        try:
            writer_for(config.file_format)
        except ValueError as error:
            raise ConfigError(f"file_format: {error}") from None
        self._settings = as_json(
            {
                "features": {
                    f.field.name: [repr(f.field), f.kind, f.names, f.sample_rate] for f in self._features
                },
                "datamap": {feature.field.name: feature.key for feature in self._features},
                # They may hold anything, secrets too.
                "process_args": fingerprint(dict(config.process_args)),
                **{key: getattr(config, key) for key in ("dataset_format", "format_options", "file_format")},
                "compression": config.compression,
                **config.notes,
            }
        )

    def changes(self, record: Mapping[str, Any]) -> Iterator[str]:
        for key in {**record["config"], **self._settings}:
            if record["config"].get(key) != self._settings.get(key):
                yield f"the config's {key} changed"
        if self._code() not in record["preprocessors"]:
            yield "the preprocessor changed"
        recorded = self._folder.read(record["data"], SOURCES)
        sources = self._sources()
        known = {url: old for files in recorded["listed"].values() for url, old in files}
        listed = _stamps(sources, known)
        for split in {**recorded["listed"], **listed}:
            old, new = (each.get(split, []) for each in (recorded["listed"], listed))
            old_urls, new_urls = dict(old), dict(new)
            yield from (f"the source {url} has left {split}" for url in old_urls if url not in new_urls)
            yield from (f"the source {url} is new in {split}" for url in new_urls if url not in old_urls)
            if old_urls.keys() == new_urls.keys() and [url for url, _ in old] != [url for url, _ in new]:
                yield f"the order of the sources of {split} changed"
            for url in new_urls:
                if url in old_urls and not is_same(old_urls[url], new_urls[url]):
                    yield f"the source {url} changed"
        stores = {
            scheme_of(each.store.url(each.files[0].path)): each.store for s in sources.values() for each in s
        }
        for url, old in recorded["named"].items():
            store = stores.get(scheme_of(url))
            file = store and store.stat(store.resolve(url))
            if not (store and file and is_same(old, stamp(store, file, old))):
                yield f"the file {url} changed"

    def build(self, is_alone: bool, replaces: bool, progress: bool | None) -> dict[str, Any] | None:
        """The record, unless another builder published first."""
        folder, attempt = self._folder, f"data-{new_job_id()}"
        number, earlier = folder.next_number() if replaces else 1, folder.attempts()
        is_published = False
        try:
            record = self._write(attempt, progress)
            is_published = True  # Until it is known that it is not, the data must stay.
            is_published = folder.create(record, f"build-{number}.json") and folder.record() == record
        finally:
            if not is_published:
                folder.discard(attempt)
                folder.prune()
        if not is_published:
            return None
        # Without a lock, an attempt that has published nothing may still be running.
        for old in earlier if is_alone or number > 1 else ():
            folder.discard(old)
        folder.forget(below=number)
        return record

    def _write(self, attempt: str, progress: bool | None) -> dict[str, Any]:
        config, folder = self._config, self._folder
        code, sources = self._code(), self._sources()
        pool = Threads(1, "unischema-io-stamps")
        stamping, num_rows = pool.submit(_stamps, sources, {}), {}
        pool.shutdown(wait=False)
        # On a local disk, compressing text costs about as much time as parsing it.
        is_plain = config.compression == "auto" and folder.store.is_local
        filled: set[str] = set()
        named: dict[str, Stamp] = {}
        for split in config.splits:
            parts = [part for source in sources[split] for part in source.parts(config)]
            job = WriteJob.begin(
                folder.store.url(join(folder.path, attempt, split)),
                self._schema,
                format=config.file_format,
                compression=None if is_plain else config.compression,
                storage_options=self._storage_options,
            )
            assert job is not None
            with progress_bar(progress, None) as advance:
                new_maker = partial(Maker, job.task, self._features, self._preprocessors, config.files_root)
                made = make_files(new_maker, parts, config.engine, advance)
            num_rows[split] = job.commit(result for result, _, _ in made).num_rows
            for _, keys, files in made:
                filled |= keys
                named |= files
        for feature in self._features if any(num_rows.values()) else ():
            if feature.key not in filled and not (feature.kind == "field" and feature.field.nullable):
                raise ConfigError(
                    f"No record has a value for {feature.key!r}, which the feature {feature.field.name!r} "
                    "is read from. Check its spelling, or name the source's key in datamap."
                )
        listed = stamping.result()
        if _stamps(self._sources(), {url: old for files in listed.values() for url, old in files}) != listed:
            raise DatasetError(
                f"The sources of {self.name} changed while it was being built. Build it again."
            )
        folder.create({"listed": listed, "named": named}, attempt, SOURCES)
        # A function that keeps a count or a cache is the same one before and after it has run.
        described = {"config": self._settings, "preprocessors": [code, self._code()]}
        return {"name": self.name, "data": attempt, "num_rows": num_rows, **described}

    def _code(self) -> list[str]:
        return [preprocessor.fingerprint() for preprocessor in self._preprocessors]

    def _sources(self) -> dict[str, list[Source]]:
        urls = {**self._config.splits, **self._config.extra}
        return {str(key): [Source.at(url, self._storage_options) for url in own] for key, own in urls.items()}


def _stamps(sources: Mapping[str, list[Source]], known: Mapping[str, Stamp]) -> dict[str, list[list[Any]]]:
    return {
        split: [
            [url := source.store.url(file.path), stamp(source.store, file, known.get(url))]
            for source in own
            for file in source.files
        ]
        for split, own in sources.items()
    }
