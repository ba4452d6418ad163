"""Weighted means and centred products of sets of rows, and how sets combine."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxlin import parallel
from jaxlin.arrays import Array

# Rows (rows, columns) that the reader may overwrite, and their weights, or None if all are one.
Piece = tuple[Array, Array | None]


class Moments(NamedTuple):
    """One entry per set of rows.

    A mean is `anchor + offset`. Kept in two parts, differences between means keep their digits
    beside a large common offset, and a constant column has a variance of exactly zero.
    """

    weight: Array  # (sets,)
    anchor: Array  # (sets, columns)
    offset: Array  # (sets, columns)
    square: Array  # (sets, columns): each column's variance
    product: Array  # (sets, kept, columns): the covariances of the last `kept` columns

    @property
    def mean(self) -> Array:
        return self.anchor + self.offset

    def merge(self, counts: Array, kept: int | None = None) -> "Moments":
        """The moments of unions; `counts` (unions, sets) says how often each set is in each.

        Only adds. Subtracting a fold from a total would lose the digits that an outlier took.
        """
        used = np.flatnonzero(counts.any(0))
        span = slice(used[0], used[-1] + 1) if len(used) else slice(1)
        moments = Moments(*(part[span] for part in self))
        return moments._replace(product=moments.product[:, -(kept or 0) :])._merge(counts[:, span])

    def _merge(self, counts: Array) -> "Moments":
        share = counts * self.weight
        weight = share.sum(1)
        share = share / np.where(weight > 0, weight, 1)[:, None]
        heaviest = share.argmax(1)
        anchor, offset = self.anchor[heaviest], self.offset[heaviest]
        apart = (self.anchor - anchor[:, None]) + (self.offset - offset[:, None])
        shift = (share[:, None] @ apart)[:, 0]
        apart -= shift[:, None]
        weighted = apart * share[:, :, None]
        sets, kept, columns = self.product.shape
        product = (share @ self.product.reshape(sets, -1)).reshape(-1, kept, columns)
        product += weighted[:, :, -kept:].swapaxes(1, 2) @ apart
        square = share @ self.square + (weighted * apart).sum(1)
        return Moments(weight, anchor, offset + shift, square, product)


def _measure(pieces: Iterable[Piece], into: Moments, index: int) -> None:
    _, anchor, offset, square, product = (part[index] for part in into)
    kept, total = len(product), 0.0
    for rows, weight in pieces:
        parallel.checkpoint()
        share = np.ones(len(rows)) if weight is None else weight
        if not total:
            # Near the mean, so that centring afterwards cancels nothing; exact if constant.
            heaviest = rows[share.argmax()]
            anchor[:] = heaviest + share @ (rows - heaviest) / share.sum()
        rows -= anchor
        total += share.sum()
        offset += share @ rows
        if weight is not None:
            rows *= np.sqrt(weight)[:, None]
        if kept == len(anchor):
            product += rows.T @ rows  # one operand, so that BLAS uses the symmetry
        else:
            product += rows[:, -kept:].T @ rows
            square += np.einsum("ij,ij->j", rows, rows)
    if total:
        if kept == len(anchor):
            square[:] = product.diagonal()
        into.weight[index] = total
        offset /= total
        square[:] = np.maximum(square / total - offset**2, 0)
        product /= total
        product -= offset[-kept:, None] * offset


def measure(sets: list[Iterable[Piece]], columns: int, kept: int, rows: int) -> Moments:
    """The moments of each set, read once in pieces. `rows` counts them all."""
    shapes = (), (columns,), (columns,), (columns,), (kept, columns)
    moments = Moments(*(np.zeros((len(sets), *shape)) for shape in shapes))
    work = rows * columns * (kept / 2 + 20)
    parallel.run(lambda index: _measure(sets[index], moments, index), range(len(sets)), work)
    return moments
