"""Where descent gets its losses and gradients: from moments, or from the rows.

`params` have shape (folds, lanes, ...). Losses come for three sets of rows, on the leading axis:
the training rows, the held-out rows, and the rows that early stopping watches.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.blocks import Blocks
from jaxlin.losses import Family
from jaxlin.solvers.descent import Params, loss_gradient
from jaxlin.solvers.passes import predictor


class MomentSource(NamedTuple):
    """The squared loss, from the moments of the features followed by the target."""

    mean: Array  # (3, folds, columns); NaN for an empty set
    covariance: Array  # (3, folds, columns, columns)

    def losses(self, family: Family, params: Params) -> Array:
        signed = jnp.pad(params.coef, ((0, 0), (0, 0), (0, 1)), constant_values=-1)
        bias = matmul(signed, self.mean[..., None])[..., 0] + params.intercept
        spread = (matmul(signed, self.covariance) * signed).sum(-1)
        return (abs(spread) + bias**2) / 2

    def gradient(self, family: Family, params: Params) -> Params:
        mean, covariance = self.mean[0], self.covariance[0]
        bias = matmul(params.coef, mean[:, :-1, None])[..., 0] + params.intercept - mean[:, -1:]
        centred = matmul(params.coef, covariance[:, :-1, :-1]) - covariance[:, None, -1, :-1]
        return Params(centred + bias[..., None] * mean[:, None, :-1], bias)


class RowSource(NamedTuple):
    """Any loss. A fold steps on the columns of `blocks` times `scale` plus `shift`."""

    blocks: Blocks
    shares: Array  # (blocks, 3, folds); NaN for an empty set
    scale: Array  # (folds, features)
    shift: Array  # (folds, features)

    def _on_blocks(self, params: Params) -> Array:
        """The same models as coefficients of the blocks, (folds, lanes, outputs * columns)."""
        coef = params.coef.reshape(*params.coef.shape[:2], -1, self.scale.shape[1])
        level = params.intercept.reshape(coef.shape[:3]) + (coef * self.shift[:, None, None]).sum(-1)
        joined = jnp.concatenate([coef * self.scale[:, None, None], level[..., None]], axis=-1)
        return joined.reshape(*coef.shape[:2], -1)

    def losses(self, family: Family, params: Params) -> Array:
        blocks, coef = self.blocks, self._on_blocks(params)

        def add(index: Array, total: Array) -> Array:
            loss = family.value(blocks.y[index], predictor(coef, blocks.X[index]))
            share = self.shares[index][..., None]
            return total + jnp.where(share == 0, 0, share * matmul(loss, blocks.weight[index]))

        return lax.fori_loop(0, blocks.used, add, jnp.zeros((3, *coef.shape[:2]), coef.dtype))

    def gradient(self, family: Family, params: Params) -> Params:
        blocks, coef = self.blocks, self._on_blocks(params)

        def add(index: Array, total: Array) -> Array:
            X, weight = blocks.X[index], blocks.share[index][:, None] * blocks.weight[index]
            residual = family.derivative(blocks.y[index], predictor(coef, X)) * weight[:, None, None]
            return total + matmul(residual.reshape(-1, len(X)), X)

        zeros = jnp.zeros_like(coef).reshape(-1, blocks.X.shape[-1])
        total = lax.fori_loop(0, blocks.used, add, zeros).reshape(*coef.shape[:2], -1, zeros.shape[1])
        slopes = total[..., :-1] * self.scale[:, None, None] + total[..., -1:] * self.shift[:, None, None]
        return Params(slopes.reshape(params.coef.shape), total[..., -1].reshape(params.intercept.shape))

    def batch(self, places: Array) -> tuple[Array, Array]:
        """Each fold's rows at `places` (folds, rows): X, and y as (folds, outputs, rows)."""
        X, y = self.blocks.X, self.blocks.y
        rows = X.reshape(-1, X.shape[-1]).at[places].get(mode="promise_in_bounds")
        targets = y.at[places // X.shape[1], :, places % X.shape[1]].get(mode="promise_in_bounds")
        return rows[..., :-1] * self.scale[:, None] + self.shift[:, None], targets.mT

    def batch_gradient(self, family: Family, params: Params, places: Array, share: Array) -> Params:
        def one(params: Params, X: Array, y: Array, share: Array) -> Params:
            return loss_gradient(family, params, X, y, share)

        return jax.vmap(jax.vmap(one, (0, None, None, None)))(params, *self.batch(places), share)
