"""One training set, on centred columns of unit size."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.lax import stop_gradient

from jaxlin.arrays import Array, matmul
from jaxlin.losses import Family
from jaxlin.penalty import Penalty

# A row without weight counts as at most this far out, or its square would overflow into NaN.
FARTHEST = 1e15


class Form(NamedTuple):
    """What is static about a problem."""

    family: Family
    fit_intercept: bool
    standardize: bool
    kinked: bool  # whether there may be an L1 part or a bound


class Rows(NamedTuple):
    X: Array  # (rows, columns)
    y: Array  # (outputs, rows)
    share: Array  # (rows,): each row's weight in the mean loss, zero outside the training set
    offset: Array  # (rows,), or None


class Columns(NamedTuple):
    """`values` is `(X - centre) / scale`. No result depends on that choice: it is held fixed."""

    values: Array
    centre: Array  # (features,), as are the rest
    scale: Array
    live: Array  # false where the column is constant, and `values` zero
    penalty_unit: Array  # the penalty applies to coef * penalty_unit

    @classmethod
    def of(cls, X: Array, share: Array, fit_intercept: bool, standardize: bool) -> "Columns":
        weight, anchor = stop_gradient((share, X[share.argmax()]))
        apart = X - anchor
        # Only a standardised penalty depends on the variance.
        measured, share = (apart, share) if standardize else (stop_gradient(apart), weight)
        shift = matmul(share, measured)
        # Squares are taken relative to this, so that odd units stay in range.
        reach = stop_gradient(jnp.where(weight[:, None] > 0, abs(apart), 0).max(0))
        reach = jnp.where(reach > 0, reach, 1)
        variance = matmul(share, ((measured - shift) / reach).clip(-FARTHEST, FARTHEST) ** 2)
        mean, shift = stop_gradient((anchor + shift, shift))
        varies = jnp.sqrt(stop_gradient(variance)) * reach > jnp.finfo(X.dtype).eps * abs(mean)
        deviation = jnp.sqrt(jnp.where(varies, variance, 1)) * reach
        spread = stop_gradient(deviation) * varies
        if fit_intercept:
            X = apart - shift
        else:
            mean, spread = 0 * mean, jnp.hypot(mean, spread)
        live, unit = spread > 0, jnp.where(varies & standardize, deviation, 1)
        scale = jnp.where(live, spread, 1)
        return cls(X * (live / scale), mean, scale, live, unit)

    def weights(self, factor: Array, bounds: Array) -> Penalty:
        """The penalty on the coefficients of `values`, at unit strength."""
        most = float(jnp.finfo(self.scale.dtype).max) ** 0.42
        weight = jnp.clip(self.penalty_unit / self.scale, 1 / most, most)
        limits = None if bounds is None else (*(bounds * self.scale),)
        return Penalty(factor * weight, factor * weight**2, limits)


def within(coef: Array, bounds: Array) -> Array:
    """Undoes a change of units' rounding. Unlike `clip`, it has a plain derivative at a bound."""
    if bounds is None:
        return coef
    return jnp.where(coef < bounds[0], bounds[0], jnp.where(coef > bounds[1], bounds[1], coef))
