"""Errors about data. A store's own `OSError` passes through with the URL."""

# For messages: each remedy as a command and as a call.
INDEX = "`unischema-io index URL` or unischema_io.index_dataset(url)"
INDEX_WITH_SCHEMA = "`unischema-io index URL --schema SCHEMA` or unischema_io.index_dataset(url, schema)"
VERIFY_REPAIR = "`unischema-io verify --repair URL` or unischema_io.verify_dataset(url, repair=True)"


class DatasetError(Exception):
    """Something is wrong with a dataset, or with data on its way into one."""


class SchemaError(DatasetError, ValueError):
    """A schema is invalid, or does not fit the data or the dataset."""


class EncodeError(DatasetError, ValueError):
    """A value cannot be stored unchanged in its field."""


class DecodeError(DatasetError, RuntimeError):
    """Stored bytes are damaged, or are not what the schema says."""


class NoDataAvailableError(DatasetError):
    """A location holds no data files."""


class CellError(DatasetError):
    """One cell of a column is bad. Codecs raise it; their callers know which file and row that is."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)
        self.index = index
        self.reason = reason

    def __str__(self) -> str:
        return f"cell {self.index}: {self.reason}"


class CheckpointError(DatasetError, ValueError):
    """A saved state does not belong to this reader's data or selection."""


class TransformError(DatasetError):
    """A transform's result does not fit the schema, or it raised the exception that is `__cause__`."""


class TimestampError(DatasetError, NotImplementedError):
    """The timestamps of an NGram are missing or out of order. The second base is what Petastorm raises."""


class WorkerError(DatasetError, RuntimeError):
    """A worker process has died."""


class ConfigError(DatasetError, ValueError):
    """A build's config is wrong."""


class StaleBuildError(DatasetError):
    """A build was made from another config, other files or other code. `changes` lists the differences."""

    def __init__(self, message: str, changes: list[str] | None = None) -> None:
        super().__init__(message)
        self.changes = changes or []


class SplitError(DatasetError, KeyError, ValueError):
    """A build has no such split or slice. It is a `KeyError` because a build is a mapping."""

    __str__ = Exception.__str__
