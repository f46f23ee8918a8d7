"""Thrift's compact protocol, without definitions: a struct is a dict by field number."""

from typing import Any

Struct = dict[int, Any]

_TRUE, _FALSE, _BYTE, _SHORT, _INT, _LONG, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)


class Cursor:
    """Raises ValueError where the bytes end early or make no sense."""

    def __init__(self, content: bytes) -> None:
        self._content, self.position = content, 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._content) - self.position:
            raise ValueError("a structure ends early")
        self.position += size
        return self._content[self.position - size : self.position]

    def big_endian(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big", signed=True)

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("a number is too long")

    def struct(self) -> Struct:
        fields, number = {}, 0
        while head := self.take(1)[0]:
            step, kind = divmod(head, 16)
            number = number + step if step else self._value(_SHORT)
            fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (_TRUE, _FALSE, _BYTE):
            return self.take(1)[0] if kind == _BYTE else self.take(1)[0] == _TRUE
        if kind in (_SHORT, _INT, _LONG):
            return (value := self.varint()) >> 1 ^ -(value & 1)
        if kind in (_DOUBLE, _BINARY):
            return self.take(8 if kind == _DOUBLE else self.varint())
        if kind in (_LIST, _SET):
            count, item = divmod(self.take(1)[0], 16)
            return [self._value(item) for _ in range(self.varint() if count == 15 else count)]
        if kind == _MAP:
            count = self.varint()
            key, item = divmod(self.take(1)[0], 16) if count else (0, 0)
            return [(self._value(key), self._value(item)) for _ in range(count)]
        if kind == _STRUCT:
            return self.struct()
        raise ValueError(f"a structure has the unknown type {kind}")
