"""What the engine asks of a canonical CSR array, in time proportional to its non-zeros."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlin import moments
from jaxlin.arrays import Array, chunks
from jaxlin.moments import Moments

# A column with at most this share of its weight on non-zeros has a variance of at least three
# quarters of its mean square, so centring it afterwards cancels nothing.
MOST_FILLED = 0.25
PIECE_VALUES = 2**18


def is_sparse(X: Any) -> bool:
    return hasattr(X, "toarray")


def dense(piece: Array) -> Array:
    """A few rows or columns, whichever way they are stored."""
    return piece.toarray() if is_sparse(piece) else piece


def with_values(X: Array, values: Array) -> Array:
    """The pattern of `X`, shared with it, holding other values."""
    return type(X)((values, X.indices, X.indptr), X.shape)


def over(X: Array, unit: Array) -> Array:
    """Each column of a dense or sparse `X` over its unit."""
    if (unit == 1).all():
        return X
    return with_values(X, X.data / unit[X.indices]) if is_sparse(X) else X / unit


def measure(X: Array, y: Array, weight: Array | None, into: Moments, index: int) -> None:
    """Writes the moments of `X` and `y` (rows, outputs) as one set of `into`.

    The targets and the well filled columns are centred first, as dense pieces.
    """
    (rows, features), outputs = X.shape, y.shape[1]
    if not rows:
        return
    _, anchor, offset, square, product = (part[index] for part in into)
    gram = len(product) > outputs
    share = np.full(rows, 1 / rows) if weight is None else weight / weight.sum()
    shares = share.repeat(np.diff(X.indptr))
    filled = np.bincount(X.indices, shares, features) > MOST_FILLED
    full, thin = np.flatnonzero(filled), np.flatnonzero(~filled)
    centred = np.r_[full, features : features + outputs]
    offset[:features] = share @ X
    square[:features] = share @ with_values(X, X.data**2)
    square -= offset**2
    F, S = X[:, full], X[:, thin] if len(full) else X

    def pieces() -> Iterator[tuple[slice, Array]]:
        for part in chunks(rows, PIECE_VALUES // len(centred)):
            yield part, np.column_stack([F[part].toarray(), y[part]])

    weighted = ((piece, None if weight is None else weight[part]) for part, piece in pieces())
    small = Moments(*(part[0] for part in moments.measure([weighted], len(full), outputs, gram, 0)))
    into.weight[index] = small.weight
    anchor[centred], offset[centred], square[centred] = small[1:4]
    lines = centred if gram else np.arange(outputs)
    product[np.ix_(lines, full)] = small.product
    kept = np.s_[..., -len(lines) :]
    product[np.ix_(lines, thin)] = sum(
        ((piece[kept] - small.anchor[kept] - small.offset[kept]).T * share[part]) @ S[part]
        for part, piece in (pieces() if gram else [(slice(None), y)])
    )
    if gram:
        product[np.ix_(thin, full)] = product[np.ix_(full, thin)].T
        S = with_values(S, S.data * np.sqrt(share).repeat(np.diff(S.indptr)))
        product[np.ix_(thin, thin)] = (S.T @ S).toarray() - np.outer(offset[thin], offset[thin])
