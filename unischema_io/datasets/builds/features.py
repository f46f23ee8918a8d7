"""The fields of a build, and how a source's values become theirs."""

import io
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import limits
from unischema_io.codecs import (
    CompressedImageCodec,
    CompressedNdarrayCodec,
    ListCodec,
    NdarrayCodec,
    SparseCodec,
)
from unischema_io.datasets.builds.config import Config, check_known
from unischema_io.errors import ConfigError
from unischema_io.extras import require
from unischema_io.fields import UnischemaField
from unischema_io.formats.text.options import CsvOptions
from unischema_io.schema import Unischema

_SETTINGS = {
    "text": (),
    "text_list": (),
    "label": ("names",),
    "image": ("shape",),
    "audio": ("sample_rate", "channels"),
}
_CODECS: dict[str, Callable[[], Any]] = {
    "png": lambda: CompressedImageCodec("png"),
    "jpeg": lambda: CompressedImageCodec("jpeg"),
    "list": ListCodec,
    "ndarray": NdarrayCodec,
    "compressed_ndarray": CompressedNdarrayCodec,
    "sparse": SparseCodec,
}
_MISSING = {"text": "", "label": -1, "text_list": []}
_JSON_TYPES = {"i": pa.int64(), "u": pa.int64(), "f": pa.float64(), "b": pa.bool_()}
# libsndfile reads what there is of a WAV or AIFF file, and only logs that its header promised more.
_PROMISED_BYTES = re.compile(r"(?:data|SSND|Riff size) : (\d+) \(should be (\d+)\)")
_UNKNOWN_LENGTH = 0x7F00_0000  # Programs that write to a pipe promise this or more.
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}


@dataclass(frozen=True)
class Feature:
    field: UnischemaField
    kind: str
    key: str = ""  # In the source's records.
    names: tuple[str, ...] = ()  # Of a label's classes.
    sample_rate: int | None = None

    @property
    def plain_type(self) -> pa.DataType | None:
        """The type in which a whole column can be parsed, if no value needs Python."""
        if self.field.shape or self.names or self.kind == "sample_rate":
            return None
        return pa.string() if self.field.numpy_dtype is np.str_ else _JSON_TYPES.get(self.field.dtype.kind)

    def of_column(self, cells: pa.Array) -> pa.Array:
        """Raises ValueError where a value must be looked at by itself."""
        if self.plain_type != pa.string() and cells.type in (pa.string(), pa.large_string()):
            texts, cells = cells, cells.cast(self.plain_type)
            if pa.types.is_integer(cells.type) and not cells.cast(texts.type).equals(texts):
                raise ValueError("pyarrow also reads hexadecimal numbers.")
        return cells.fill_null(_MISSING[self.kind]) if cells.null_count and self.kind in _MISSING else cells

    def of_value(self, value: Any, load: Callable[[Any], bytes]) -> Any:
        """`load` reads the file that a value names. The field's codec checks the result."""
        field = self.field
        if isinstance(value, float) and field.numpy_dtype in (np.str_, Decimal):
            value = getattr(value, "text", value)  # The digits that a JSON number was written with.
        if field.numpy_dtype is np.str_ and not field.shape:
            if isinstance(value, int | float | list | dict):  # As the JSON Lines reader has it.
                return json.dumps(value, ensure_ascii=False)
        elif isinstance(value, str) and field.numpy_dtype is not np.object_ and not value.strip():
            value = None
        elif isinstance(value, str) and field.dtype.kind in "iufbMm" and value not in self.names:
            value = None if value.strip() in CsvOptions.null_values else value
        if value is None:
            return _MISSING.get(self.kind)
        if self.kind in ("audio", "sample_rate"):
            return self._sound(value, load)
        if isinstance(field.codec, CompressedImageCodec):
            return load(value) if isinstance(value, str) or hasattr(value, "__fspath__") else value
        value = self._parsed(value) if isinstance(value, str) else value
        if self.names and not -1 <= value < len(self.names):
            raise ValueError(f"{value} is no label, since there are {len(self.names)} names")
        return value

    def _parsed(self, text: str) -> Any:
        field, kind = self.field, self.field.dtype.kind
        if text in self.names:
            return self.names.index(text)
        if field.numpy_dtype in (np.str_, np.bytes_, np.object_) and not field.shape:
            return text.encode() if field.numpy_dtype is np.bytes_ else text
        text = text.strip()
        try:
            if field.shape:
                return json.loads(text)
            # Among names that are numbers, a stray one must not pass for a position.
            if text in self.names or any(name.lstrip("-").isdecimal() for name in self.names):
                return self.names.index(text)
            if kind in "iu":
                return _whole(Decimal(text))
            if kind in "Mm":
                return np.datetime64(text) if kind == "M" else text
            return _TRUTHS[text.lower()] if kind == "b" else (Decimal if kind == "O" else float)(text)
        except (ValueError, TypeError, KeyError, ArithmeticError):
            wanted = "JSON list" if field.shape else field.dtype_name
            if self.kind == "label":
                wanted = f"label among {self.names}" if self.names else "label number (classes go in `names`)"
            raise ValueError(f"{text!r:.60} is no {wanted}") from None

    def _sound(self, value: Any, load: Callable[[Any], bytes]) -> Any:
        if isinstance(value, list | np.ndarray):
            return None if self.kind == "sample_rate" else value
        soundfile = require("soundfile", "audio")
        try:
            sound = soundfile.SoundFile(io.BytesIO(value if isinstance(value, bytes) else load(value)))
            with sound:
                if self.sample_rate not in (None, sound.samplerate):
                    raise ValueError(f"its sample rate is {sound.samplerate}, not {self.sample_rate}")
                if (samples := sound.frames * sound.channels) > limits.AUDIO_SAMPLES:
                    raise ValueError(
                        f"it claims {samples} samples, above the limit of {limits.AUDIO_SAMPLES}. Split it, "
                        "or encode it again if it does not state its length"
                    )
                sizes = _PROMISED_BYTES.search(sound.extra_info)
                if sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_LENGTH:
                    raise ValueError(f"{value!r:.60} is cut off: it has {sizes[2]} of {sizes[1]} bytes")
                return sound.samplerate if self.kind == "sample_rate" else sound.read(dtype="float32")
        except soundfile.LibsndfileError as error:
            raise ValueError(f"{value!r:.60} cannot be decoded: {error.error_string}") from None


def _whole(number: Decimal) -> int:
    if abs(number) >= 2**64 or number % 1:
        raise ValueError
    return int(number)


def features_of(config: Config) -> list[Feature]:
    """Without `features`, each output of `datamap` is text."""
    given = config.features or dict.fromkeys(config.datamap.values(), "text")
    if not given and config.dataset_format in ("text", "textlines"):
        given = {"text": "text"}
    if isinstance(given, Unischema):
        given = given.fields
    elif isinstance(given, list | tuple) and all(isinstance(each, UnischemaField) for each in given):
        given = {field.name: field for field in given}
    if not given or not isinstance(given, Mapping):
        raise ConfigError('features must map names to types, such as {"review": "text", "stars": "label"}.')
    keys: dict[str, str] = {}
    for key, name in config.datamap.items():
        if check_known(f"datamap sends {key!r} to the feature", name, given) in keys:
            raise ConfigError(f"datamap sends both {keys[name]!r} and {key!r} to {name!r}.")
        keys[name] = str(key)
    found = []
    for name, described in given.items():
        found.append(feature := replace(_feature(name, described), key=keys.get(name, str(name))))
        if feature.kind == "audio" and feature.sample_rate is None:  # The samples mean little without it.
            field = UnischemaField(f"{name}_sample_rate", np.int32, nullable=True)
            found.append(Feature(field, "sample_rate", feature.key))
    return found


def _feature(name: str, described: Any) -> Feature:
    if isinstance(described, UnischemaField):
        return Feature(described._replace(name=name), "field")
    settings = dict(described) if isinstance(described, Mapping) else {"type": described}
    kind = settings.pop("type", None)
    if isinstance(kind, str) and kind not in _SETTINGS and kind in np.sctypeDict:
        kind, settings = None, {"dtype": kind, **settings}
    if kind is not None or "dtype" not in settings:
        check_known(f"Feature {name!r} has the type", kind, _SETTINGS)
    for key in settings:
        known = ("type", *_SETTINGS[kind]) if kind else ("dtype", "shape", "codec", "nullable")
        check_known(f"Feature {name!r} has the key", key, known)
    if kind == "label":
        names = settings.get("names", ())
        if not isinstance(names, list | tuple) or not all(isinstance(each, str) for each in names):
            raise ConfigError(
                f"The names of feature {name!r} must be a list of quoted texts, but are {names!r}."
            )
        return Feature(UnischemaField(name, np.int64), kind, names=tuple(names))
    if kind == "image":
        shape = settings.get("shape", (None, None, 3))
        return Feature(UnischemaField(name, np.uint8, shape, CompressedImageCodec("png"), True), kind)
    if kind == "audio":
        shape = (None,) if settings.get("channels", 1) == 1 else (None, settings["channels"])
        field = UnischemaField(name, np.float32, shape, nullable=True)
        return Feature(field, kind, sample_rate=settings.get("sample_rate"))
    if kind == "text":
        return Feature(UnischemaField(name, str), kind)
    if kind == "text_list":
        return Feature(UnischemaField(name, str, (None,), ListCodec()), kind)
    if isinstance(codec := settings.get("codec"), str):
        settings["codec"] = _CODECS[check_known(f"Feature {name!r} has the codec", codec, _CODECS)]()
    return Feature(UnischemaField(name, settings.pop("dtype"), **settings), "field")
