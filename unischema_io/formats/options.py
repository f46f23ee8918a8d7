"""Checks a format's `format_options`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, TypeVar

from unischema_io.arguments import did_you_mean

Self = TypeVar("Self", bound="FormatOptions")


@dataclass(frozen=True)
class FormatOptions:
    """A subclass has a field for each option."""

    @classmethod
    def checked(cls: type[Self], options: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        for name in options.keys() - known:
            advice = did_you_mean(name, known)
            raise ValueError(f"This format has no option {name!r} among its format_options. {advice}")
        return cls(**options)

    def set(self, name: str, value: Any) -> None:
        """While the options are being checked."""
        object.__setattr__(self, name, value)

    def refusal(self, name: str, expected: str) -> ValueError:
        return ValueError(f"The format option {name} must be {expected}, but is {getattr(self, name)!r}.")

    def check_count(self, name: str, least: int) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < 2**62:
            raise self.refusal(name, f"a whole number, {least} or more")
