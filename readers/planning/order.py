"""Random orders as pure functions of a key. They avoid NumPy's generators, whose streams may change."""

import hashlib

import numpy as np

from unischema_io import arrays
from unischema_io._native import hash_each as fill_hash_each
from unischema_io._native import merge_counts as fill_merge_counts
from unischema_io._native import merge_picks as fill_merge_picks
from unischema_io._native import permutation as fill_permutation
from unischema_io._native import permute as fill_permute


def derive_key(*parts: int | str) -> int:
    """A 64-bit key for one purpose. Neighbouring seeds and epochs give unrelated keys."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def permutation(key: int, count: int) -> np.ndarray:
    out = np.empty(count, np.int64)
    fill_permutation(key, out)
    return out


def spread_permutation(key: int, count: int) -> np.ndarray:
    """A random permutation of which every stretch is spread evenly over `range(count)`.

    Halves alternate, quarters within them, and so on, each pair in a random order (Owen's scrambling). On
    sorted data a window then holds the classes in their true proportions, which a uniform draw often misses.
    """
    starts, sizes = np.zeros(1, np.int64), np.array([count])
    while len(starts) < count:
        leads_left = (hash_each(derive_key(key, len(starts)), starts) & np.uint64(1)).astype(bool)
        leading, following = (sizes + 1) // 2, sizes // 2
        starts = np.concatenate([starts + following * ~leads_left, starts + leading * leads_left])
        sizes = np.concatenate([leading, following])
    return starts[:count]


def permutation_range(key: int, count: int, start: int, stop: int) -> np.ndarray:
    """A stretch of a permutation too large to hold. It is not the one that `permutation` gives."""
    return permutation_at(key, count, np.arange(start, stop))


def permutation_at(key: int, count: int, positions: np.ndarray) -> np.ndarray:
    """Any positions of the permutation that `permutation_range` gives."""
    out = positions.astype(np.int64)
    fill_permute(key, count, out)
    return out


def hash_each(key: int, values: np.ndarray) -> np.ndarray:
    out = np.empty(len(values), np.uint64)
    fill_hash_each(key, values, out)
    return out


def merge_picks(key: int, sizes: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """These positions of a random merge of sequences: whose turn it is, and which of its items comes."""
    sequences, ordinals = arrays.allocate([2, stop - start], np.int32)
    fill_merge_picks(key, sizes, start, sequences, ordinals)
    return sequences, ordinals


def merge_counts(key: int, sizes: np.ndarray, position: int) -> np.ndarray:
    """How many items of each sequence that merge has taken before `position`."""
    out = np.empty(len(sizes), np.int64)
    fill_merge_counts(key, sizes, position, out)
    return out
