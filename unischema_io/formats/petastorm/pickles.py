"""Loads a pickle as a description of itself. Every name becomes a stand-in that only records its use."""

import io
import pickle
import pickletools
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, TypeVar

from unischema_io import limits
from unischema_io.errors import SchemaError

T = TypeVar("T")

_NUMPY_TYPES = (
    "bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 longlong ulonglong float16 float32 float64 "
    "complex64 complex128 datetime64 timedelta64 str_ bytes_ string_ unicode_ object_"
)
_SPARK_TYPES = (
    "Boolean Byte Short Integer Long Float Double String Binary Date Timestamp TimestampNTZ Decimal "
    "Array Map Struct"
)
_NAMES = {
    "petastorm.unischema": "Unischema UnischemaField",
    "petastorm.codecs": "ScalarCodec NdarrayCodec CompressedNdarrayCodec CompressedImageCodec",
    "petastorm.etl.rowgroup_indexers": "SingleFieldIndexer FieldNotNullIndexer",
    "pyspark.serializers": "_restore",
    "pyspark.sql.types": " ".join([*(f"{name}Type" for name in _SPARK_TYPES.split()), "StructField"]),
    "numpy": f"{_NUMPY_TYPES} dtype",
    "numpy.core.multiarray": "scalar",
    "decimal": "Decimal",
    "datetime": "date datetime",
    "collections": "OrderedDict defaultdict",
    "copyreg": "_reconstructor",
    "builtins": "object tuple set int long float bool str unicode bytes",
}
_KNOWN = {f"{module}.{name}" for module, names in _NAMES.items() for name in names.split()}
_RENAMED = {
    "av.experimental.deepdrive.dataset_toolkit": "petastorm",
    "av.ml.dataset_toolkit": "petastorm",
    "dataset_toolkit": "petastorm",
    "numpy._core": "numpy.core",
    "copy_reg": "copyreg",
    "__builtin__": "builtins",
}


class StandIn:
    """What a pickle asked for: a call of `name` with `args`, then a `state` and some `pairs` to set."""

    name: ClassVar[str]
    args: tuple[Any, ...]
    state: Any
    pairs: list[tuple[Any, Any]]

    def __new__(cls, *args: Any) -> "StandIn":
        # Older protocols reach a class through one of these two functions.
        if cls.name == "copyreg._reconstructor":
            return args[0](*(args[2] or ()))
        self = object.__new__(cls)
        self.args = tuple(args[2]) if cls.name == "pyspark.serializers._restore" else args
        self.state, self.pairs = None, []
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    @property
    def is_known(self) -> bool:
        return self.name in _KNOWN

    def items(self) -> list[tuple[Any, Any]]:
        """Those of a mapping. Python 2 passes an OrderedDict's as an argument."""
        given = self.args[0] if self.name == "collections.OrderedDict" and self.args else ()
        return [*map(tuple, given), *self.pairs]


class _Loader(pickle.Unpickler):
    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content), encoding="latin1")
        self.unknown: list[str] = []

    def find_class(self, module: str, name: str) -> type[StandIn]:
        for old, new in _RENAMED.items():
            if f"{module}.".startswith(f"{old}."):
                module = new + module[len(old) :]
        if f"{module}.{name}" not in _KNOWN:
            self.unknown.append(f"{module}.{name}")
        return type("StandIn", (StandIn,), {"name": f"{module}.{name}"})


def interpret(content: bytes, read: Callable[[Any, list[str]], T], what: str, advice: str) -> T:
    """Call `read` with the pickle's description and its unknown names. Those that it leaves are refused."""
    loader = _Loader(content)
    try:
        _check_opcodes(content)
        described = loader.load()
        limits.check_extent(described, partial(parts_of, seen=set()), len(content))  # Its text may be vast.
        result = read(described, loader.unknown)
    except Exception as error:  # A pickle can be wrong in any way.
        if not loader.unknown:
            raise SchemaError(f"{what} is damaged: {error!r}. {advice}") from error
    if loader.unknown:
        names = ", ".join(map(repr, dict.fromkeys(loader.unknown)))
        raise SchemaError(f"{what} names {names}, which is refused. Nothing was run. {advice}")
    return result


def parts_of(value: Any, seen: set[int]) -> Iterable[Any]:
    """What a value holds. Stand-ins may hold each other, so each shows its parts only once."""
    if isinstance(value, StandIn) and id(value) not in seen:
        seen.add(id(value))
        return value.args, value.state, value.pairs
    if isinstance(value, dict):
        return [*value, *value.values()]
    return value if isinstance(value, list | tuple | set | frozenset) else ()


def _check_opcodes(content: bytes) -> None:
    """The unpickler allocates what any length or memo number says, and EXT may bypass `find_class`.

    Python hashes nested tuples by unchecked recursion. So this follows the stack, with each tuple's size.
    """
    stack: list[int] = []
    marks: list[int] = []
    memo: dict[Any, int] = {}
    for opcode, argument, _ in pickletools.genops(content):
        name, before = opcode.name, opcode.stack_before
        if name.startswith("EXT") or (name.endswith("PUT") and int(argument or 0) > len(content)):
            raise ValueError(f"{name} {argument}")
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET") or name == "DUP":
            stack.append(stack[-1] if name == "DUP" else memo[argument])
        elif name == "POP" and marks[-1:] == [len(stack)]:
            marks.pop()
        else:
            is_marked = pickletools.markobject in before
            first = (
                marks.pop() - before.index(pickletools.markobject) if is_marked else len(stack) - len(before)
            )
            taken = stack[first:]
            size = 1 + sum(taken) if name.startswith("TUPLE") else 1
            if size > limits.TUPLE_VALUES:
                raise ValueError(f"a tuple of more than {limits.TUPLE_VALUES} values, nested ones included")
            is_kept = name.startswith(("APPEND", "SETITEM", "ADDITEMS", "BUILD"))
            stack[first:] = taken[:1] if is_kept else [size] * len(opcode.stack_after)
