"""SciPy's sparse matrices. Whoever passes one has loaded SciPy; nothing else here does."""

from typing import Any

import numpy as np

from jaxlin.arrays import Array
from jaxlin.sparse import with_values


def canonical(X: Any, name: str) -> Array:
    """A float64 CSR array with sorted indices, no duplicates and no stored zeros.

    It shares the caller's arrays where they are in that form already.
    """
    from scipy import sparse

    if X.ndim > 2 or X.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} is sparse with dtype {X.dtype} and shape {X.shape}. Convert it to real "
            "numbers of shape (rows, features)."
        )
    X = sparse.csr_array(X if X.ndim == 2 else X.reshape(-1, 1))
    if not (X.has_canonical_format and X.data.all()):
        X = X.copy()
        X.sum_duplicates()
        X.eliminate_zeros()
    return with_values(X, X.data.astype(float, copy=False))


def stacked(top: Array, bottom: Array) -> Array:
    """One above the other, of which either may be dense."""
    from scipy import sparse

    parts = [sparse.csr_array(part, dtype=float) for part in (top, bottom)]
    return canonical(sparse.vstack(parts, format="csr"), "X")


def place(X: Array, entry: int) -> tuple[int, int]:
    """The row and column of a stored entry."""
    return int(np.searchsorted(X.indptr, entry, "right")) - 1, int(X.indices[entry])
