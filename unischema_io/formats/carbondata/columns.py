"""The columns of a CarbonData file, and which of them can be read."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import pyarrow as pa

from unischema_io.formats.carbondata.thrift import Struct


class Unconfirmed(Exception):
    """Names a part of the format that no real file has confirmed."""


class Type(IntEnum):
    STRING, SHORT, INT, LONG, DOUBLE, DECIMAL, TIMESTAMP, DATE, BOOLEAN = range(9)
    ARRAY, STRUCT, VARCHAR, MAP, FLOAT, BYTE, BINARY = range(20, 27)


STRINGS = Type.STRING, Type.VARCHAR, Type.BINARY

_WIDEST_DECIMAL = 18
_ARROW = {
    Type.STRING: pa.string(),
    Type.VARCHAR: pa.string(),
    Type.BINARY: pa.binary(),
    Type.SHORT: pa.int16(),
    Type.INT: pa.int32(),
    Type.LONG: pa.int64(),
    Type.DOUBLE: pa.float64(),
    Type.TIMESTAMP: pa.timestamp("ms"),
    Type.DATE: pa.date32(),
    Type.BOOLEAN: pa.bool_(),
}


class Column(NamedTuple):
    name: str
    type: Type
    chunk: int  # Its place among a blocklet's chunks.
    place: int  # In the schema as its user wrote it.
    precision: int
    scale: int
    children: Sequence["Column"]

    def arrow_type(self) -> pa.DataType:
        if self.type == Type.DECIMAL:
            if self.precision > _WIDEST_DECIMAL:
                raise Unconfirmed(f"decimals of more than {_WIDEST_DECIMAL} digits")
            return pa.decimal128(self.precision, self.scale)
        if self.type == Type.ARRAY:
            if self.children[0].type not in (Type.STRING, Type.VARCHAR):
                raise Unconfirmed(f"arrays of {self.children[0].type.name}")
            return pa.list_(pa.string())
        if self.type not in _ARROW:
            raise Unconfirmed(f"the type {self.type.name}")
        return _ARROW[self.type]

    def arrow_field(self) -> pa.Field:
        """A column that cannot be read is still listed, so that it is refused and not overlooked."""
        try:
            return pa.field(self.name, self.arrow_type())
        except Unconfirmed:
            return pa.field(self.name, pa.binary())


def columns_of(header: Struct) -> list[Column]:
    described, columns = iter(enumerate(header[2])), []
    for chunk, own in described:
        columns.append(_column(chunk, own, described))
    return sorted(columns, key=lambda column: column.place)


def _column(chunk: int, own: Struct, following: Iterator[tuple[int, Struct]]) -> Column:
    children = [_column(*next(following, (0, {})), following) for _ in range(own.get(10, 0))]
    return Column(
        own[2].decode(), Type(own[1]), chunk, own.get(16, 0), own.get(9, 0), own.get(8, 0), children
    )
