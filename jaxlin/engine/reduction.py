"""A fold's row space: its rank, and a basis in which ill-conditioned columns become easy."""

from typing import NamedTuple

import numpy as np

from jaxlin.arrays import EPS, Array, namespace
from jaxlin.engine.fold_data import FoldData

# A column whose part in the null space is below this takes part in no dependency.
UNINVOLVED = 1e-7
MOST_GRAM_CONDITION = 1e5


def significant(singular: Array, directions: Array, offsets: Array) -> Array:
    """Which singular values of unit-scaled columns are more than rounding."""
    xp = namespace(singular)
    # A column that is stored with a large offset carries that offset's rounding.
    stored = xp.linalg.norm(directions * offsets, axis=1)
    noise = 2 * stored + (16 + len(singular) / 2) * singular[0]
    return singular > xp.finfo(singular.dtype).eps * noise


class RowSpace(NamedTuple):
    """The singular value decomposition of a fold's centred, unit-scaled columns."""

    singular: Array  # (features,), exactly zero in the directions that rounding alone made
    directions: Array  # (features, features), one to a row
    target: Array  # (features, outputs): the targets in the left singular vectors

    @classmethod
    def of(cls, data: FoldData, fold: int) -> "RowSpace":
        features = data.problem.features
        centre, scale, live, _ = (part[fold] for part in data.scaling)
        root = data.root(fold)[:features]
        left, singular, directions = np.linalg.svd(root[:, :features] * live / scale)
        kept = significant(singular, directions, live * centre / scale)
        return cls(singular * kept, directions, left.T @ root[:, features:] * kept[:, None])

    @classmethod
    def quickly_of(cls, data: FoldData, fold: int) -> "RowSpace":
        """From the Gram matrix where that is well conditioned, at a quarter of the cost."""
        features, (_, scale, live, _) = data.problem.features, (part[fold] for part in data.scaling)
        moments = data.second_moments([fold])[0, :, :features] / scale
        values, vectors = np.linalg.eigh(moments[:features] / scale[:, None])
        if not live.all() or values[0] < values[-1] / MOST_GRAM_CONDITION:
            return cls.of(data, fold)
        return cls(np.sqrt(values), vectors.T, (moments[features:] @ vectors / np.sqrt(values)).T)

    def with_orthonormal(self, free: Array) -> tuple["RowSpace", Array]:
        """The space of `X @ change`, in which the `free` columns are orthonormal, and `change`.

        Unpenalised columns that nearly cancel then need no huge coefficients, which neither a
        least norm nor a damped certificate would allow.
        """
        change, rank = np.eye(len(free)), np.count_nonzero(self.singular)
        if not (rank and 1 < free.sum() < len(free)):
            return self, change
        root = self.singular[:, None] * self.directions
        _, singular, right = np.linalg.svd(root[:, free], full_matrices=False)
        change[np.ix_(free, free)] = right.T / np.where(
            significant(singular, right, 0.0), singular, np.inf
        )
        left, singular, directions = np.linalg.svd(root @ change)
        kept = (np.arange(len(free)) < rank) & (singular > 0)
        return RowSpace(singular * kept, directions, left.T @ self.target * kept[:, None]), change

    def whitening(self, ridge_weight: Array) -> tuple[Array, Array, Array]:
        """A basis for every ridge solution and for their limit.

        Returns `basis` (features, rank), `rotation` (rank, rank) and `weight` (rank,). The columns
        `X @ basis @ rotation` are orthonormal, and the ridge on them is diagonal with `weight`.
        """
        kept = self.singular > 0
        basis = self.directions[kept].T / self.singular[kept]
        metric = np.sqrt(ridge_weight)[:, None]
        if kept.any() and not kept.all():
            root = self.singular[kept, None] * self.directions[kept]
            even, change = self.with_orthonormal(ridge_weight == 0)
            null = even.directions[even.singular == 0].T
            if even is not self:
                basis = np.linalg.pinv(root := root @ change, 0)
            # Unpenalised columns take all that they can.
            floor = 1e-7 * metric[metric > 0].min(initial=1)
            basis = change @ _least_norm(basis, root, null, np.maximum(metric, floor))
        _, weight, rotation = np.linalg.svd(metric * basis, full_matrices=False)
        return basis, rotation.T, weight**2


def _least_norm(basis: Array, root: Array, null: Array, metric: Array) -> Array:
    """Each column of `basis`, moved along `null` to where it is shortest in `metric`."""
    involved = np.linalg.norm(null, axis=1, keepdims=True) > UNINVOLVED
    bearable = np.maximum(10 * EPS * np.linalg.norm(basis, axis=0), UNINVOLVED / 10)
    # With units hundreds of orders apart, the shortest vector's predictions do not survive
    # rounding. Flatten the metric until they do.
    for power in 0.5 ** np.arange(8):
        for mask in (involved, True):
            flatter = (metric * mask / (metric * mask).max()) ** power
            move = (null * mask) @ np.linalg.lstsq(flatter * null, flatter * basis, rcond=1e-14)[0]
            harm = np.linalg.norm(root @ move, axis=0) + EPS * np.linalg.norm(move, axis=0)
            if (harm <= bearable).all():
                return basis - move
    return basis
