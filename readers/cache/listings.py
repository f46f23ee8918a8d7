"""What files without a manifest say of themselves, so that a later reader fetches no footer."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from unischema_io.formats.base import FileListing, FormatReader
from unischema_io.readers.cache import entries
from unischema_io.readers.cache.keys import digest, file_keys
from unischema_io.readers.cache.settings import open_space
from unischema_io.readers.options import ReaderOptions
from unischema_io.storage.files import DataFile
from unischema_io.storage.listing import Listing

_LISTING, _STATISTICS = digest("listing"), digest("statistics")


class CachedListings:
    """Stands in for a format's reader."""

    def __init__(self, options: ReaderOptions, listings: Sequence[Listing], reader: FormatReader) -> None:
        self._reader = reader
        foreign = [listing for listing in listings if listing.manifest is None]
        keys = file_keys(reader.store, foreign, type(reader).__name__, options.format_options or {})
        self._keys = dict(zip((file.path for each in foreign for file in each.files), keys, strict=True))
        self.space = open_space(options, [*keys, _LISTING, _STATISTICS])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def list_pieces(self, file: DataFile) -> FileListing:
        name = f"{self._keys[file.path]}-{_LISTING}-0"
        content = entries.load(self.space, name)
        if content is not None:
            return _parse(content.to_pybytes())
        listing = self._reader.list_pieces(file)
        entries.save(self.space, name, _serialize(listing))
        return listing

    def statistics(self, file: DataFile, column: str) -> Mapping[str, pa.Array]:
        name = f"{self._keys[file.path]}-{_STATISTICS}-{int(digest(column), 16)}"
        batch = entries.load_batch(self.space, name)
        if batch is None:
            found = self._reader.statistics(file, column)
            batch = pa.RecordBatch.from_arrays(list(found.values()), list(found))
            entries.save_batch(self.space, name, batch)
        return dict(zip(batch.schema.names, batch.columns, strict=True))


def _serialize(listing: FileListing) -> bytes:
    locators = [None if locator is None else locator.hex() for locator in listing.locators]
    schema = listing.schema.serialize().to_pybytes().hex()
    return json.dumps({**vars(listing), "schema": schema, "locators": locators}).encode()


def _parse(content: bytes) -> FileListing:
    values = json.loads(content)
    values["schema"] = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(values["schema"])))
    values["locators"] = [None if text is None else bytes.fromhex(text) for text in values["locators"]]
    return FileListing(**values)
