"""The `format_options` of the text formats. Their names are MLIO's wherever it has one."""

import codecs
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import limits
from unischema_io.formats.options import FormatOptions
from unischema_io.formats.text.framing import Framing

DETECT: Any = "auto"
_NULL_WORDS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N")


@dataclass(frozen=True)
class LineOptions(FormatOptions):
    encoding: str = "utf-8"
    skip_blank_lines: bool = False
    max_line_length: int = limits.LINE_BYTES

    def __post_init__(self) -> None:
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise self.refusal("encoding", "the name of a text encoding") from None
        self.check_count("max_line_length", 1)

    @property
    def framing(self) -> Framing:
        return Framing(skips_blank_lines=bool(self.skip_blank_lines), longest=int(self.max_line_length))


@dataclass(frozen=True)
class JsonOptions(LineOptions):
    skip_blank_lines: bool = True
    column_types: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle_types("column_types")

    def settle_types(self, name: str) -> None:
        given = getattr(self, name)
        if not isinstance(given, Mapping):
            raise self.refusal(name, "a dict whose values are types")
        self.set(name, {key: _arrow_type(kind) for key, kind in given.items()})


@dataclass(frozen=True)
class CsvOptions(JsonOptions):
    delimiter: str = DETECT
    quote_char: str | None = '"'
    comment_char: str | None = None
    allow_quoted_new_lines: bool = True
    skip_initial_space: bool = DETECT
    header_row_index: int | None = DETECT
    has_single_header: bool = False
    column_names: Sequence[str] = ()
    name_prefix: str = ""
    dedupe_column_names: bool = True
    use_columns: Collection[str] = ()
    use_columns_by_index: Collection[int] = ()
    default_data_type: Any = None
    column_types_by_index: Mapping[int, Any] = field(default_factory=dict)
    max_field_length: int | None = None
    max_field_length_handling: str = "treat_as_bad"
    null_values: Collection[str] = _NULL_WORDS
    nan_values: Collection[str] = ()
    parser_options: Mapping[str, Any] = field(default_factory=dict)
    decimal_point: str = "."
    thousands_separator: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle_types("column_types_by_index")
        if self.default_data_type is not None:
            self.set("default_data_type", _arrow_type(self.default_data_type))
        parser = {"nan_values": self.nan_values, "number_base": 10, **self.parser_options}
        self.set("nan_values", parser.pop("nan_values"))
        if parser != {"number_base": 10}:
            raise self.refusal("parser_options", "a dict with nan_values, and no number_base but 10")
        for name in ("column_names", "use_columns", "use_columns_by_index", "null_values", "nan_values"):
            if isinstance(getattr(self, name), str) or not isinstance(getattr(self, name), Collection):
                raise self.refusal(name, "a list")
            self.set(name, list(getattr(self, name)))
        self._check_characters()
        if self.header_row_index not in (None, DETECT):
            self.check_count("header_row_index", 0)
        if self.max_field_length is not None:
            self.check_count("max_field_length", 1)
        self.set("max_field_length_handling", str(self.max_field_length_handling).lower())
        if self.max_field_length_handling not in ("treat_as_bad", "truncate"):
            raise self.refusal("max_field_length_handling", '"treat_as_bad" or "truncate"')

    def _check_characters(self) -> None:
        optional = ("quote_char", "comment_char", "thousands_separator")
        for name in ("delimiter", "decimal_point", *optional):
            value = getattr(self, name)
            if (name, value) == ("delimiter", DETECT) or (value is None and name in optional):
                continue
            if not isinstance(value, str) or len(value.encode()) != 1 or value in "\r\n":
                raise self.refusal(name, "one ASCII character that is no line break")
        if self.delimiter == self.quote_char:
            raise self.refusal("delimiter", "another character than quote_char")
        if self.thousands_separator == self.decimal_point:
            raise self.refusal("thousands_separator", "another character than decimal_point")

    @property
    def framing(self) -> Framing:
        return super().framing._replace(
            quote=self.quote_char,
            comment=self.comment_char,
            allows_quoted_new_lines=bool(self.allow_quoted_new_lines),
        )

    @property
    def spelling(self) -> tuple[Any, ...]:
        """For the native survey."""
        return self.null_values, self.nan_values, self.decimal_point, self.thousands_separator


def _arrow_type(given: Any) -> pa.DataType:
    if isinstance(given, pa.DataType):
        return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(given, given)
    try:
        if isinstance(given, str):
            name = given.lower()
            return pa.float64() if name == "float" else _arrow_type(pa.type_for_alias(name))
        return pa.from_numpy_dtype(np.dtype(given))
    except (TypeError, ValueError, NotImplementedError):
        raise ValueError(
            f'{given!r} is no column type. Give a NumPy or Arrow type, or a name such as "float32".'
        ) from None
