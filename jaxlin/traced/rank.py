"""What a square root of the Hessian says about dependent columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from jaxlin.arrays import Array, matmul
from jaxlin.engine.reduction import significant
from jaxlin.solvers.forms import cholesky, damping


class Rank(NamedTuple):
    """`engine.reduction.RowSpace`, in shapes that do not depend on the rank."""

    singular: Array  # (columns,), exactly zero in the directions that rounding alone made
    directions: Array  # (columns, columns), one to a row
    target: Array  # (columns,): the target in the left singular vectors

    @classmethod
    def of(cls, root: Array, offsets: Array = 0.0, target: Array = None) -> "Rank":
        """`root` has columns of unit length, which were stored with these `offsets`."""
        size = root.shape[1]
        both = jnp.column_stack([root, root[:, 0] if target is None else target])
        upper = jnp.linalg.qr(jnp.pad(both, ((0, size + 1), (0, 0))), mode="r")[:size]
        left, singular, directions = jnp.linalg.svd(upper[:, :size])
        kept = significant(singular, directions, offsets)
        return cls(singular * kept, directions, matmul(upper[:, size], left) * kept)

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
