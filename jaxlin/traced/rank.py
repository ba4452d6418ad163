"""What a square root of the Hessian says about dependent columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from jaxlin.arrays import Array, matmul
from jaxlin.engine.reduction import significant
from jaxlin.penalty import Penalty
from jaxlin.solvers.forms import cholesky, damping

# Columns this many deviations from zero lose more digits to their offset than to the solver.
FAR = 16


class Rank(NamedTuple):
    """`engine.reduction.RowSpace`, in shapes that do not depend on the rank."""

    singular: Array  # (columns,), exactly zero in the directions that rounding alone made
    directions: Array  # (columns, columns), one to a row
    target: Array  # (columns,): the target in the left singular vectors
    lost: Array  # (columns,): the singular values that float32 dropped for the columns' offsets

    @classmethod
    def of(cls, root: Array, offsets: Array = 0.0, target: Array = None) -> "Rank":
        """`root` has columns of unit length, which were stored with these `offsets`."""
        size = root.shape[1]
        both = jnp.column_stack([root, root[:, 0] if target is None else target])
        upper = jnp.linalg.qr(jnp.pad(both, ((0, size + 1), (0, 0))), mode="r")[:size]
        left, singular, directions = jnp.linalg.svd(upper[:, :size])
        kept = significant(singular, directions, offsets)
        # An exact dependency leaves less than this, unless the columns' own rounding hides it.
        lost = ~kept & (singular > 2 * jnp.finfo(root.dtype).eps * singular[0])
        lost &= (jnp.linalg.norm(directions * offsets, axis=1) > FAR) & (root.dtype == jnp.float32)
        return cls(
            singular * kept, directions, matmul(upper[:, size], left) * kept, singular * lost
        )

    def stiffness(self, penalty: Penalty) -> Array:
        """How firmly each lane's penalty holds each direction: shape (lanes, columns)."""
        return matmul(penalty.ridge + penalty.l1.clip(0, 1) ** 2, self.directions.T**2)

    def has_lost(self, penalty: Penalty, tol: float) -> Array:
        """Whether a lane might gain along a direction that more precision would have kept."""
        return (self.lost**2 > tol * self.stiffness(penalty)).any(1)

    def inverse_root(self, ridge_weight: Array) -> Array:
        """`R` such that `R @ R.T` inverts the Hessian as the limit of that ridge does."""
        inverse = jnp.where(self.singular > 0, 1 / self.singular, 0)
        return self.shortest(inverse[:, None] * self.directions, ridge_weight).T

    def shortest(self, coef: Array, ridge_weight: Array) -> Array:
        """Each row of `coef`, moved along the null directions to where that ridge is least."""
        null = self.directions * (self.singular == 0)[:, None]
        eps = jnp.finfo(null.dtype).eps
        # A column outside every dependency has only rounding here, which its weight could magnify.
        null = null * (jnp.linalg.norm(null, axis=0) > eps**0.45)
        least = jnp.where(ridge_weight > 0, ridge_weight, jnp.inf).min().clip(max=1)
        weighted = null * jnp.maximum(ridge_weight, eps**0.5 * least)
        inner = matmul(weighted, null.T)
        shift = jnp.where(self.singular > 0, 1, damping(inner) * jnp.diagonal(inner))
        move = cho_solve((cholesky(inner, shift), True), matmul(weighted, coef.T))
        return coef - matmul(move.T, null)
