"""Arrays that lie in files, and may be larger than the memory."""

import math
import mmap
import os
import tempfile
from typing import Any

import numpy as np

from jaxlin.arrays import Array, aligned_zeros, chunks

# A map with fewer values, 256 MiB in float64, is as cheap to copy as any other array.
FEWEST_VALUES = 2**25
# A slab stays in the page cache while each fold takes its rows from it.
SLAB_VALUES = 2**22


def is_mapped(X: Any) -> bool:
    """Whether `X` is a large memory map, or a large view of one."""
    if not isinstance(X, np.ndarray) or X.size < FEWEST_VALUES:
        return False
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


def slabs(X: Array) -> list[slice]:
    """Runs of rows, in the order of the file."""
    return chunks(len(X), SLAB_VALUES // max(math.prod(X.shape[1:]), 1))


def zeros_beside(X: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`aligned_zeros`, in an unlinked temporary file if `X` is mapped."""
    if not is_mapped(X):
        return aligned_zeros(shape)
    with tempfile.TemporaryFile() as file:
        # Or a full disk would kill the process, when it first writes to a page.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, 8 * math.prod(shape))
        return np.asarray(np.memmap(file, float, "w+", shape=shape))
