"""From Spark and Dask to a training loop: plain Parquet, read fast and exactly."""

import contextlib
from typing import TYPE_CHECKING

# pandas and fsspec, which load on first use, import this. That fails once the main thread has ended.
with contextlib.suppress(RuntimeError):
    import concurrent.futures.thread  # noqa: F401

if TYPE_CHECKING:
    from unischema_io.codecs import (
        ArrowCodec,
        CompressedImageCodec,
        CompressedNdarrayCodec,
        DataframeColumnCodec,
        ListCodec,
        MxnetArrayCodec,
        NdarrayCodec,
        ScalarCodec,
        SparseCodec,
        TensorCodec,
    )
    from unischema_io.converting.copying import convert_dataset
    from unischema_io.converting.packing import pack_images
    from unischema_io.converting.recoding import Recoding
    from unischema_io.datasets import (
        Build,
        Database,
        Dataset,
        DictDatabase,
        DynamicBucket,
        FilterException,
        JsonDatabase,
        build_dataset,
        list_builds,
        load_dataset,
        new,
        open_dataset,
        remove_build,
    )
    from unischema_io.errors import (
        CheckpointError,
        ConfigError,
        DatasetError,
        DecodeError,
        EncodeError,
        NoDataAvailableError,
        SchemaError,
        SplitError,
        StaleBuildError,
        TimestampError,
        TransformError,
        WorkerError,
    )
    from unischema_io.fields import UnischemaField
    from unischema_io.formats.locating import image_classes
    from unischema_io.indexes import (
        FieldNotNullIndexer,
        IntersectIndexSelector,
        RowGroupIndexerBase,
        RowGroupSelectorBase,
        SingleFieldIndexer,
        SingleIndexSelector,
        UnionIndexSelector,
        build_rowgroup_index,
        get_row_group_indexes,
    )
    from unischema_io.inference import infer_schema
    from unischema_io.inspection.page import report_html
    from unischema_io.inspection.summary import inspect_dataset
    from unischema_io.predicates import (
        PredicateBase,
        col,
        in_intersection,
        in_lambda,
        in_negate,
        in_pseudorandom_split,
        in_reduce,
        in_set,
    )
    from unischema_io.read import make_batch_reader, make_reader
    from unischema_io.readers import augment
    from unischema_io.readers.interop import to_arrow, to_dlpack, to_pandas, to_scipy
    from unischema_io.readers.mixing import WeightedSamplingReader
    from unischema_io.readers.ngram import NGram
    from unischema_io.readers.pipes import SageMakerPipe
    from unischema_io.readers.reader import Reader
    from unischema_io.readers.transforms import TransformSpec, edit_field, transform_schema
    from unischema_io.schema import Unischema, insert_explicit_nulls, match_unischema_fields
    from unischema_io.write import write_dataset
    from unischema_io.writing.indexing import index_dataset
    from unischema_io.writing.removing import remove_dataset
    from unischema_io.writing.task import WriteSummary
    from unischema_io.writing.verifying import Verification, verify_dataset

__version__ = "0.1.0"

__all__ = [
    "ArrowCodec",
    "Build",
    "CheckpointError",
    "CompressedImageCodec",
    "CompressedNdarrayCodec",
    "ConfigError",
    "Database",
    "DataframeColumnCodec",
    "Dataset",
    "DatasetError",
    "DecodeError",
    "DictDatabase",
    "DynamicBucket",
    "EncodeError",
    "FieldNotNullIndexer",
    "FilterException",
    "IntersectIndexSelector",
    "JsonDatabase",
    "ListCodec",
    "MxnetArrayCodec",
    "NGram",
    "NdarrayCodec",
    "NoDataAvailableError",
    "PredicateBase",
    "Reader",
    "Recoding",
    "RowGroupIndexerBase",
    "RowGroupSelectorBase",
    "SageMakerPipe",
    "ScalarCodec",
    "SchemaError",
    "SingleFieldIndexer",
    "SingleIndexSelector",
    "SparseCodec",
    "SplitError",
    "StaleBuildError",
    "TensorCodec",
    "TimestampError",
    "TransformError",
    "TransformSpec",
    "UnionIndexSelector",
    "Unischema",
    "UnischemaField",
    "Verification",
    "WeightedSamplingReader",
    "WorkerError",
    "WriteSummary",
    "augment",
    "build_dataset",
    "build_rowgroup_index",
    "col",
    "convert_dataset",
    "edit_field",
    "get_row_group_indexes",
    "image_classes",
    "in_intersection",
    "in_lambda",
    "in_negate",
    "in_pseudorandom_split",
    "in_reduce",
    "in_set",
    "index_dataset",
    "infer_schema",
    "insert_explicit_nulls",
    "inspect_dataset",
    "list_builds",
    "load_dataset",
    "make_batch_reader",
    "make_reader",
    "match_unischema_fields",
    "new",
    "open_dataset",
    "pack_images",
    "remove_build",
    "remove_dataset",
    "report_html",
    "to_arrow",
    "to_dlpack",
    "to_pandas",
    "to_scipy",
    "transform_schema",
    "verify_dataset",
    "write_dataset",
]

# The modules above, the light and common ones first. None is loaded until a name is asked for.
_HOMES = (
    "errors",
    "fields",
    "codecs",
    "schema",
    "inference",
    "predicates",
    "readers",
    "read",
    "write",
    "formats.locating",
    "indexes",
    "readers.interop",
    "readers.mixing",
    "readers.ngram",
    "readers.pipes",
    "readers.reader",
    "readers.transforms",
    "writing.indexing",
    "writing.task",
    "writing.verifying",
    "writing.removing",
    "converting.packing",
    "converting.copying",
    "inspection.summary",
    "inspection.page",
    "datasets",
)

if not TYPE_CHECKING:  # A type checker would take any misspelt name for an export.

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in _HOMES:
                module = __import__(f"{__name__}.{home}", fromlist=[name])
                if hasattr(module, name):
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
