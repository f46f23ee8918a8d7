"""What one reader keeps in the cache."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from unischema_io.codecs.image import image_fields
from unischema_io.formats.catalog import Catalog
from unischema_io.formats.unify import widened
from unischema_io.readers.budget import Budget
from unischema_io.readers.cache.keys import digest, file_keys
from unischema_io.readers.cache.listings import CachedListings
from unischema_io.readers.cache.pieces import CachedPieces, column_kind
from unischema_io.readers.cache.pixels import CachedPixels
from unischema_io.readers.cache.settings import open_space
from unischema_io.readers.cache.shuffle import GlobalFeed
from unischema_io.readers.cache.table import Table
from unischema_io.readers.decode import Decoder
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.feed import Rows
from unischema_io.readers.images import ImagePipeline
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.planning.plan import Ordering, Planner, Stretch
from unischema_io.readers.pool import Pool
from unischema_io.schema import Unischema


class Cache:
    """`pieces` stands in for the catalog."""

    def __init__(
        self,
        catalog: Catalog,
        columns: Sequence[str],
        tested: Sequence[str],
        options: ReaderOptions,
        diagnostics: Diagnostics,
    ) -> None:
        """`columns` are those that are yielded, and `tested` those of the predicate."""
        self._catalog, self._options, self._diagnostics = catalog, options, diagnostics
        files = file_keys(catalog.store, catalog.listings, catalog.format, catalog.format_options)
        if catalog.format != "parquet":
            # Such a file is parsed by a schema that the other files have a say in.
            schema = digest(catalog.schema.to_json())
            files = [digest(file, schema) for file in files]
        self._dataset = digest(files, _hashed(catalog.index_in_file), _hashed(catalog.first_row_id))
        stored = catalog.schema.as_arrow_schema()
        # A global shuffle has its own copy of the rows, so it saves no other.
        saved = map(stored.field, tested if options.shuffle == "global" else [*columns, *tested])
        kinds = {column_kind(column.with_type(widened(column.type))) for column in saved}
        self._space = open_space(options, [*files, self._dataset, *kinds])
        self.pieces = CachedPieces(catalog, self._space, files, kinds, diagnostics)
        self._table: Table | None = None

    def keep_pixels(self, stored: Unischema, decoder: Decoder) -> None:
        """Have the decoder take its images from the cache."""
        if not image_fields(self._catalog.schema.fields):
            raise ValueError(
                "cache_decoded keeps the pixels of CompressedImageCodec fields, and the dataset has none. "
                "cache_type alone caches every stored column."
            )
        rows = int((self._catalog.first_row_id + self._catalog.rows).max(initial=0))
        for name in image_fields(stored.fields):
            pipeline = decoder.images.get(name) or ImagePipeline(stored.fields[name], [])
            kind = digest("pixels", name, pipeline.cache_key)
            self._space.keep([kind])
            entry = f"{self._dataset}-{kind}-0"
            pixels = CachedPixels(pipeline, self._space, entry, rows, self._diagnostics)
            decoder.cached[name] = pixels.run

    def global_planner(self, source: Rows, ordering: Ordering) -> Planner:
        """Plans the epoch as one piece in stored order, whose positions `global_feed` permutes."""
        total = source.counts.sum(keepdims=True)
        return Planner(total, total, total, replace(ordering, shuffle=False))

    def global_feed(
        self, source: Rows, selection: object, ordering: Ordering, pool: Pool, stretches: Iterator[Stretch]
    ) -> GlobalFeed:
        """Fills the cache first. `selection` tells these rows from any others of the dataset."""
        budget, catalog = Budget(self._options.memory_limit), self._catalog
        if self._table is None:
            kind = digest("table", selection, list(map(column_kind, source.columns)))
            self._space.keep([kind])
            self._table = Table(
                source, catalog, budget, self._space, (self._dataset, kind), self._diagnostics
            )
        self._table.fill(pool)
        return GlobalFeed(self._table, ordering, budget, self._diagnostics, stretches, pool)

    def close(self) -> None:
        self._space.close()
        if isinstance(self._catalog.reader, CachedListings):
            self._catalog.reader.space.close()


def _hashed(numbers: np.ndarray) -> str:
    return hashlib.blake2b(np.ascontiguousarray(numbers, np.int64).data).hexdigest()
