"""What the engine asks of a file format: list a file's pieces, read a piece, write pieces.

A piece is the unit of planning, pruning and caching; in Parquet it is a row group. Pieces are described
by a table with one row each:

- `rows` (int64);
- `bytes` (int64): about what the piece's stored cells take in memory, all columns together;
- `locator` (binary, may be null): whatever helps the format to read the piece. Only the format looks inside;
- for a field `f` with statistics: `min:f` and `max:f` (bounds, of the stored type, that leave out nulls and
  NaN), `nulls:f` and `nans:f` (int64). Null means unknown, and so does a missing column.
"""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from unischema_io.schema import Unischema
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

# A file of ours carries its schema under this metadata key, so that a copy of it still decodes.
SCHEMA_KEY = b"unischema_io.schema"

_REQUESTS_IN_FLIGHT = 32


@dataclass(frozen=True)
class Piece:
    """A run of a file's rows that can be read alone, such as a row group."""

    file: DataFile
    index: int  # Within the file.
    rows: int
    bytes: int  # As listed.
    locator: builtins.bytes | None


@dataclass(frozen=True)
class FileListing:
    """What a file without a manifest says of itself: an entry in each list for each piece."""

    schema: pa.Schema
    rows: list[int]
    bytes: list[int]
    locators: list[builtins.bytes | None]
    digest: int = 0  # Tells this content from other content of the same size, wherever the file is copied.
    notes: Any = None  # JSON values for `FormatReader.settle`.


class FormatReader(ABC):
    """Reads the files of one dataset. Any method may be called from several threads at once."""

    extensions: ClassVar[tuple[str, ...]]
    piece_name: ClassVar[str]  # For messages.
    companions: ClassVar[tuple[str, ...]] = ()  # Extensions of files beside the data that hold no rows.
    is_columnar: ClassVar[bool] = False  # Reading some columns costs nothing for the others.
    schema: Unischema  # The dataset's, from `use_schema`.

    def __init__(self, store: Store, options: Mapping[str, Any]) -> None:
        self.store = store
        self.files_at_once = 1 if store.is_local else _REQUESTS_IN_FLIGHT  # While listing.

    @abstractmethod
    def list_pieces(self, file: DataFile) -> FileListing:
        """Describe a file that no manifest describes."""

    def settle(self, found: Sequence[FileListing]) -> Sequence[FileListing]:
        """Complete the listings of all such files, where it takes them all to know the schema."""
        return found

    def use_schema(self, schema: Unischema) -> None:
        """Called before the first `read`."""
        self.schema = schema

    def describe_row(self, piece: Piece, row: int) -> str:
        """Where a row of the piece is in its file."""
        return f"{self.piece_name} {piece.index}, row {row}"

    def statistics(self, file: DataFile, column: str) -> Mapping[str, pa.Array]:
        """For such a file, each piece's `min`, `max`, `nulls` and `nans`, as far as they can be trusted."""
        return {}

    @abstractmethod
    def read(self, piece: Piece, columns: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Yield these columns of the piece, best in this order, holding about `batch_rows` rows at a time.

        The file has them all. A column may come in another type than the one asked for, and is then cast.
        Rows that cannot be read are marked with `bad_rows.mark_bad_rows`.
        """

    def pick(self, piece: Piece, columns: pa.Schema, rows: np.ndarray) -> pa.RecordBatch | None:
        """Only these rows of a small piece, or None where that is no quicker than `read`."""
        return None


class FormatWriter(ABC):
    """Writes one file. The caller opens and closes `sink`, and cuts the pieces."""

    extension: ClassVar[str]

    @abstractmethod
    def __init__(self, sink: pa.NativeFile, schema: Unischema, compression: str | None) -> None:
        """`schema` has the fields that the file holds. `compression` may be "auto"."""

    @classmethod
    def extension_for(cls, compression: str | None) -> str:
        return cls.extension

    @abstractmethod
    def write_piece(self, table: pa.Table) -> None:
        """Write encoded rows as one piece."""

    @abstractmethod
    def finish(self) -> list[bytes | None]:
        """Complete the file, and return each piece's locator."""

    def companions(self) -> Mapping[str, bytes]:
        """After `finish`: by extension, the small files that other tools expect beside this one."""
        return {}
