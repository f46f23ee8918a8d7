"""Users' functions that turn a source's record into examples."""

import inspect
import linecache
import pkgutil
import runpy
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from unischema_io.datasets.builds.config import Config, located
from unischema_io.errors import ConfigError
from unischema_io.predicates.fingerprints import fingerprint


class Preprocessor:
    """It gets those of `idx`, `data` and `extra` that it takes. Without `data`, the record comes first."""

    def __init__(self, given: Any, config: Config) -> None:
        self._function = _imported(given, config.folder) if isinstance(given, str) else given
        if not callable(self._function):
            raise ConfigError(f'A preprocessor is a function or "module:function", not {given!r:.80}.')
        self.name = getattr(self._function, "__name__", type(self._function).__name__)
        signature = inspect.signature(self._function)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        offered = {"idx": 0, "data": None, "extra": [url for urls in config.extra.values() for url in urls]}
        self._keywords = {k: v for k, v in offered.items() if takes_any or k in signature.parameters}
        self._keywords |= config.process_args
        self.counts = "idx" in self._keywords
        try:
            signature.bind(*[None] * ("data" not in self._keywords), **self._keywords)
        except TypeError as error:
            raise ConfigError(
                f"The preprocessor {self.name}{signature} cannot be called with idx, data, extra "
                f"and process_args {list(config.process_args)}: {error}."
            ) from None

    def __call__(self, record: Any, emitted: int) -> list[Any]:
        keywords = {**self._keywords, "idx": emitted} if self.counts else self._keywords
        by_name = "data" in keywords
        result = (
            self._function(**{**keywords, "data": record}) if by_name else self._function(record, **keywords)
        )
        if isinstance(result, Iterator):  # A generator may change one dict, and yield it again.
            return [dict(each) if isinstance(each, Mapping) else each for each in result if each]
        return [each for each in (result if isinstance(result, list | tuple) else [result]) if each]

    def fingerprint(self) -> str:
        """Its text, and the values and functions that it uses."""
        text = None
        with suppress(OSError, TypeError):  # Otherwise a function of an installed package counts by its name.
            text = self.name != "<lambda>" and inspect.getsource(self._function)
        return fingerprint([self._function, text])


def _imported(name: str, folder: str) -> Callable[..., Any]:
    path, _, attribute = name.rpartition(":")
    try:
        if path.endswith(".py"):
            linecache.checkcache(path := located(path, folder))
            return runpy.run_path(path)[attribute]
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, KeyError, ValueError, OSError) as error:
        raise ConfigError(f"Cannot load the preprocessor {name!r}: {error!r}.") from error
