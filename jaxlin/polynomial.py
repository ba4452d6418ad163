"""Products of columns, in scikit-learn's order."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from jaxlin.arrays import Array, chunks, namespace

# Expanding this many values at a time keeps the temporaries in cache.
PIECE_VALUES = 2**16


def width(features: int, degree: int) -> int:
    return math.comb(features + degree, degree) - 1


def names(columns: Sequence[object], degree: int) -> list[str]:
    terms = (
        Counter(term)
        for order in range(1, degree + 1)
        for term in combinations_with_replacement(range(len(columns)), order)
    )
    return [
        " ".join(f"{columns[at]}" + f"^{power}" * (power > 1) for at, power in term.items())
        for term in terms
    ]


def _products(columns: Array, degree: int) -> Array:
    """`columns` has one feature to a row, as has the result."""
    xp = namespace(columns)
    orders, starts = [columns], np.arange(len(columns))
    for _ in range(1, degree):
        # Each column multiplies the last order's terms that hold no earlier column.
        sizes = len(orders[-1]) - starts
        tails = np.concatenate([np.arange(start, len(orders[-1])) for start in starts])
        orders.append(columns[np.repeat(np.arange(len(columns)), sizes)] * orders[-1][tails])
        starts = sizes.cumsum() - sizes
    return xp.concatenate(orders)


def expand(X: Array, degree: int) -> Array:
    """All products of one to `degree` columns. A lower degree's are the leading columns."""
    if degree == 1:
        return X
    if namespace(X) is not np:
        return _products(X.T * 1.0, degree).T
    result = np.empty((len(X), width(X.shape[1], degree)))
    with np.errstate(over="ignore", invalid="ignore"):
        for part in chunks(len(X), max(PIECE_VALUES // result.shape[1], 256)):
            result[part] = _products(X[part].T.astype(float, order="C"), degree).T
    return result
