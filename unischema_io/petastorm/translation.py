"""Petastorm's reader arguments as the engine's options."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from unischema_io.arguments import check_choice
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.predicates import Predicate, PredicateBase, in_lambda, in_reduce
from unischema_io.predicates.base import coerce
from unischema_io.predicates.decoded import DecodedTest
from unischema_io.predicates.nodes import Node
from unischema_io.readers.ngram import NGram
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.transforms.conforming import conform
from unischema_io.readers.transforms.frames import to_frame
from unischema_io.schema import Unischema, match_unischema_fields

_UNCHANGED = (
    *("reader_pool_type", "workers_count", "rowgroup_selector", "num_epochs", "cur_shard"),
    *("transform_spec", "filters", "storage_options", "filesystem"),
)


class NoFieldsError(SchemaError, RuntimeError):
    """`schema_fields` matches nothing."""


def options_from(given: Mapping[str, Any], batched: bool) -> ReaderOptions:
    """`given` has every argument of `make_reader`. `schema_fields` waits for the schema."""
    if (given["cur_shard"] is None) != (given["shard_count"] is None) and given["cur_shard"] != "auto":
        raise ValueError("Give cur_shard and shard_count together, or neither.")
    check_choice("cache_type", given["cache_type"], (None, "null", "local-disk", "memory"))
    options = {name: given[name] for name in _UNCHANGED}
    if given["cache_type"] not in (None, "null"):
        options |= {name: given[name] for name in ("cache_type", "cache_location", "cache_size_limit")}
    shuffle: Any = bool(given["shuffle_row_groups"]) and "row-groups"
    if given["shuffle_rows"] or (shuffle and given["shuffle_row_drop_partitions"] > 1):
        shuffle = True
    return ReaderOptions(
        **options,
        predicate=_taking_frames(given["predicate"]) if batched else given["predicate"],
        shuffle=shuffle,
        seed=given["shard_seed"] if given["seed"] is None else given["seed"],
        shard_count=1 if given["cur_shard"] is None else given["shard_count"],
        reshard_each_epoch=given["shard_seed"] is not None,
        decode=not batched,
    )


def matching_fields(schema_fields: Any, schema: Unischema) -> Any:
    """Without the patterns that match nothing, which Petastorm passes over."""
    if schema_fields is None or isinstance(schema_fields, NGram):
        return schema_fields
    wanted = [schema_fields] if isinstance(schema_fields, str | UnischemaField) else list(schema_fields)
    kept = [each for each in wanted if not isinstance(each, str) or match_unischema_fields(schema, each)]
    if not kept:
        raise NoFieldsError(f"No fields matching {wanted} were found. The fields are {list(schema.fields)}.")
    return kept


def _taking_frames(predicate: Any) -> Any:
    if isinstance(predicate, in_lambda | in_reduce):
        return _OnFrames(predicate)
    is_ours = type(predicate).__module__.startswith(PredicateBase.__module__.rpartition(".")[0])
    return _OnFrames(predicate) if hasattr(predicate, "do_include") and not is_ours else predicate


class _OnFrames(Predicate):
    """Asks a predicate about a pandas frame, as Petastorm's batch reader does, or else about each row."""

    def __init__(self, predicate: Any) -> None:
        self._predicate = predicate

    def _compile(self, schema: Unischema) -> Node:
        node = coerce(self._predicate)._compile(schema)
        if isinstance(node, DecodedTest):
            node.judge = partial(self._judge, [schema.fields[name] for name in node.fields], node.judge)
        return node

    def _judge(self, fields: Sequence[UnischemaField], by_row: Any, *columns: list[Any]) -> np.ndarray:
        with suppress(Exception):  # It was written for rows. If it is at fault, it raises again there.
            frame = to_frame({f.name: conform(f, cells) for f, cells in zip(fields, columns, strict=True)})
            answers = self._predicate.do_include(frame)
            if answers.shape == (len(frame),) and answers.dtype.kind == "b":
                return np.asarray(answers.fillna(False) if hasattr(answers, "fillna") else answers, bool)
        return by_row(*columns)
