"""What all augmentation steps have in common."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


class Step:
    """One step of an `augment` list. Steps are values: they compare, print and pickle by their arguments."""

    @property
    def is_random(self) -> bool:
        """Whether the step draws numbers, so that its result differs between epochs."""
        return True

    def _set(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _refuse(self, name: str, expected: str) -> ValueError:
        return ValueError(f"{type(self).__name__}: {name} must be {expected}, not {getattr(self, name)!r}")

    def _number(self, name: str, highest: float = math.inf) -> float:
        value = getattr(self, name)
        if not isinstance(value, Real) or not math.isfinite(value) or not 0 <= float(value) <= highest:
            raise self._refuse(name, "a number, 0 or more" if highest == math.inf else f"from 0 to {highest}")
        return float(value)

    def _integers(self, name: str, lengths: Sequence[int], allowed: range, expected: str) -> tuple[int, ...]:
        items = listed(getattr(self, name))
        if len(items) not in lengths or not all(isinstance(n, Integral) and int(n) in allowed for n in items):
            raise self._refuse(name, expected)
        return tuple(map(int, items))


def listed(value: Any) -> list[Any]:
    """The items of an argument that is one number or several."""
    return np.array(value, object).reshape(-1).tolist()


class Draws:
    """The random numbers of one step, for every row. Each is a hash of the row's key and its own place."""

    def __init__(self, keys: np.ndarray, step_number: int) -> None:
        self._keys = keys[:, None]
        self._drawn = step_number << 32

    def uniform(self, low: float = 0.0, high: float = 1.0, count: int = 1) -> np.ndarray:
        """`count` numbers in [low, high) for each row."""
        places = np.arange(self._drawn + 1, self._drawn + 1 + count, dtype=np.uint64)
        self._drawn += count
        bits = _mix(self._keys ^ _mix(places))
        return low + (bits >> np.uint64(11)) * ((high - low) / 2**53)

    def up_to(self, limits: np.ndarray) -> np.ndarray:
        """Integers from 0 to `limits`, both included. `limits` has a line for each row."""
        return (self.uniform(count=limits.shape[1]) * (limits + 1)).astype(np.int64)

    def chance(self, probability: float) -> np.ndarray:
        """One boolean for each row."""
        return self.uniform()[:, 0] < probability

    def normal(self, count: int) -> np.ndarray:
        """`count` standard normal numbers for each row."""
        radius = np.sqrt(-2 * np.log1p(-self.uniform(count=count)))
        return radius * np.cos(self.uniform(0, 2 * np.pi, count))


def _mix(bits: np.ndarray) -> np.ndarray:
    """One round of SplitMix64."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
