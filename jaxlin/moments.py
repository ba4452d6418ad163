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
    product: Array  # (sets, kept, features): the last `kept` columns' covariances with the features

    @property
    def mean(self) -> Array:
        return self.anchor + self.offset

    @property
    def row_cost(self) -> float:
        """The multiply-adds of measuring one row."""
        return self.anchor.shape[1] * (self.product.shape[1] / 2 + 20)

    def merge(self, counts: Array, kept: int | None = None) -> "Moments":
        """The moments of unions; `counts` (unions, sets) says how often each set is in each.

        Only adds. Subtracting a fold from a total would lose the digits that an outlier took.
        """
        used = np.flatnonzero(counts.any(0))
        if len(used) == len(counts) == 1:
            one = Moments(*(part[used] for part in self[:4]), self.product[used, -(kept or 0) :])  # type: ignore[call-arg]
            return one._replace(weight=one.weight * counts[0, used])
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
        sets, kept, features = self.product.shape
        product = (share @ self.product.reshape(sets, -1)).reshape(-1, kept, features)
        product += weighted[:, :, -kept:].swapaxes(1, 2) @ apart[:, :, :features]
        square = share @ self.square + (weighted * apart).sum(1)
        return Moments(weight, anchor, offset + shift, square, product)


def add(pieces: Iterable[Piece], into: Moments, index: int) -> None:
    """More rows for one set, which holds sums until `finish`."""
    _, anchor, offset, square, product = (part[index] for part in into)
    (kept, features), total = product.shape, into.weight[index]
    gram = kept == len(anchor)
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
        X, y = rows[:, :features], rows[:, features:]
        product[-y.shape[1] :] += y.T @ X
        if gram:
            product[:features] += X.T @ X  # one operand, so that BLAS uses the symmetry
        rest = y if gram else rows
        square[-rest.shape[1] :] += np.einsum("ij,ij->j", rest, rest)
    into.weight[index] = total


def finish(into: Moments, index: int) -> None:
    total, anchor, offset, square, product = (part[index] for part in into)
    kept, features = product.shape
    if total:
        if kept == len(anchor):
            square[:features] = product.diagonal()
        offset /= total
        square[:] = np.maximum(square / total - offset**2, 0)
        product /= total
        product -= offset[-kept:, None] * offset[:features]


def zeros(sets: int, features: int, outputs: int, gram: bool) -> Moments:
    columns = features + outputs
    shapes = (), (columns,), (columns,), (columns,), (columns if gram else outputs, features)
    return Moments(*(np.zeros((sets, *shape)) for shape in shapes))


def measure(
    sets: list[Iterable[Piece]], features: int, outputs: int, gram: bool, rows: int
) -> Moments:
    """The moments of each set, read once in pieces. `rows` counts them all."""
    moments = zeros(len(sets), features, outputs, gram)

    def one(index: int) -> None:
        add(sets[index], moments, index)
        finish(moments, index)

    parallel.run(one, range(len(sets)), rows * moments.row_cost)
    return moments
