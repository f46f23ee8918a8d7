"""Plain pyarrow expressions, which mean what they mean to `Table.filter`."""

import re
from collections.abc import Sequence
from functools import reduce
from operator import and_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow import acero, fs

from unischema_io import arrays
from unischema_io.errors import SchemaError
from unischema_io.predicates.decoded import OpaqueTest, distinct_constants
from unischema_io.predicates.nodes import Node
from unischema_io.predicates.operands import Operand, unknown_field
from unischema_io.predicates.statistics import Pieces, Verdict
from unischema_io.predicates.translation import translate
from unischema_io.schema import Unischema


def compile_expression(expression: pc.Expression, schema: Unischema) -> Node:
    """Check an expression, and make it one of our own tests if it is simple enough."""
    if re.search(r"FieldPath\(\d", str(expression)):
        raise SchemaError(f"The expression {expression} refers to a field by position. Use its name.")
    operands = [Operand(schema, name) for name in schema.fields]
    try:
        result = _result_type(expression, operands)
    except pa.ArrowException as error:
        if missing := re.match(r"No match for FieldRef\.Name\((.*?)\) in ", str(error)):
            raise unknown_field(schema, missing[1]) from None
        raise SchemaError(f"The expression {expression} does not fit the dataset: {error}") from error
    if result != pa.bool_():
        raise SchemaError(f"The expression {expression} gives {result}, but a predicate must give bool.")
    # An expression without fields still needs a column to tell the number of rows.
    used = _used(expression, operands, []) or [min(operands, key=lambda operand: operand.scale is None)]
    simple = translate(expression, used)
    return ArrowTest(expression, used) if simple is None else simple._compile(schema)


class ArrowTest(OpaqueTest):
    """An expression that pyarrow evaluates, over the logical columns."""

    def __init__(self, expression: pc.Expression, operands: list[Operand]) -> None:
        self.expression, self.operands = expression, operands
        self.fields = tuple(operand.name for operand in self.operands)

    def evaluate(self, outcome: bool, batch: pa.RecordBatch) -> np.ndarray:
        columns = [operand.column(batch).cast(operand.type) for operand in self.operands]
        table = pa.Table.from_arrays(columns, list(self.fields))
        projection = acero.ProjectNodeOptions([self.expression if outcome else ~self.expression])
        source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
        result = acero.Declaration("project", projection, [source]).to_table(use_threads=False)
        return arrays.is_true(arrays.single_array(result.column(0)))

    def prune(self, outcome: bool, pieces: Pieces) -> Verdict:
        constants = [operand for operand in self.operands if pieces.statistics(operand.name).constant]
        if len(constants) in (0, len(self.operands)):
            return super().prune(outcome, pieces)
        values, positions = distinct_constants(pieces, [operand.name for operand in constants])
        columns = [[_equals(operand.name, cell) for cell in operand.column(values)] for operand in constants]
        # pyarrow simplifies an expression under what a partition guarantees. These files are never opened.
        partitions = ds.FileSystemDataset.from_paths(
            [str(index) for index in range(values.num_rows)],
            _schema(self.operands),
            ds.IpcFileFormat(),
            fs.LocalFileSystem(),
            [reduce(and_, terms) for terms in zip(*columns, strict=True)],
        )
        try:
            kept = list(partitions.get_fragments(self.expression if outcome else ~self.expression))
        except pa.ArrowException:
            return Verdict.undecided(len(positions))
        possible = np.isin(positions, [int(fragment.path) for fragment in kept])
        return Verdict(possible, np.zeros_like(possible))

    def identity(self) -> object:
        return "arrow", self.expression


def _equals(name: str, value: pa.Scalar) -> pc.Expression:
    return pc.field(name) == value if value.is_valid else pc.field(name).is_null()


def _schema(operands: Sequence[Operand]) -> pa.Schema:
    return pa.schema([(operand.name, operand.type) for operand in operands])


def _result_type(expression: pc.Expression, operands: Sequence[Operand]) -> pa.DataType:
    scanner = ds.Scanner.from_batches(iter(()), schema=_schema(operands), columns={"result": expression})
    return scanner.projected_schema.field(0).type


def _used(expression: pc.Expression, candidates: list[Operand], others: list[Operand]) -> list[Operand]:
    """The candidates without which the expression does not bind. pyarrow has no call that lists them."""
    try:
        _result_type(expression, others)
    except pa.ArrowInvalid:
        if len(candidates) == 1:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        return _used(expression, first, others + second) + _used(expression, second, others + first)
    return []
