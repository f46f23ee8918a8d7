from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

def crc32_ranges(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> None: ...
def permutation(key: int, out: np.ndarray) -> None: ...
def permute(key: int, count: int, out: np.ndarray) -> None: ...
def hash_each(key: int, values: np.ndarray, out: np.ndarray) -> None: ...
def merge_order(key: int, sizes: np.ndarray, start: int, sequences: np.ndarray, ordinals: np.ndarray) -> None: ...
def merge_counts(key: int, sizes: np.ndarray, position: int, out: np.ndarray) -> None: ...
class PackedRows:
    def __init__(
        self, batch: object, layouts: Sequence[tuple[int, int]], allocator: Callable[[int], Any]
    ) -> None: ...

def unpack_rows(
    packs: Sequence[PackedRows], chunks: np.ndarray, rows: np.ndarray, allocator: Callable[[int], Any]
) -> list[list[Any]]: ...
def gather(
    batches: Sequence[object],
    layouts: Sequence[tuple[int, int]],
    chunks: np.ndarray,
    rows: np.ndarray,
    allocator: Callable[[int], Any],
) -> list[list[Any]]: ...

MAX_IMAGE_PIXELS: int

def read_image_shapes(
    data: np.ndarray, ranges: np.ndarray, field: Sequence[int], sample_bytes: int, shapes: np.ndarray
) -> tuple[int, str] | None: ...
def render_images(
    data: np.ndarray,
    ranges: np.ndarray,
    shapes: np.ndarray,
    is_encoded: bool,
    sample_bytes: int,
    stages: np.ndarray,
    out: np.ndarray,
    out_starts: np.ndarray,
    means: np.ndarray | None,
) -> tuple[int, str] | None: ...
def apply_colour(pixels: np.ndarray, matrices: np.ndarray, channels_first: bool, out: np.ndarray) -> None: ...
def set_image_fast_paths(vector_code: bool, own_decoders: bool) -> None: ...
