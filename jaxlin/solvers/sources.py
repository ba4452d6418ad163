"""Where one fold's descent gets its losses and gradients: from moments, or from the rows.

`params` have the lanes on their leading axis. Losses have shape (lanes, 3), for the training rows,
the held-out rows, and the rows that early stopping watches; they are NaN for an empty set.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxlin.arrays import Array, matmul, namespace
from jaxlin.blocks import Blocks
from jaxlin.losses import Family
from jaxlin.solvers.descent import Params


class MomentSource(NamedTuple):
    """The squared loss, from the moments of the features followed by the target."""

    mean: Array  # (3, columns)
    covariance: Array  # (3, columns, columns)

    def losses(self, family: Family, params: Params) -> Array:
        xp = namespace(params.coef)
        signed = xp.concatenate([params.coef, -xp.ones_like(params.coef[:, :1])], axis=1)
        bias = matmul(signed, self.mean.T) + params.intercept[:, None]
        spread = xp.vecdot(matmul(signed, self.covariance), signed).T
        return (abs(spread) + bias**2) / 2

    def gradient(self, family: Family, params: Params) -> Params:
        mean, covariance = self.mean[0], self.covariance[0]
        bias = matmul(params.coef, mean[:-1]) + params.intercept - mean[-1]
        centred = matmul(params.coef, covariance[:-1, :-1]) - covariance[-1, :-1]
        return Params(centred + bias[:, None] * mean[:-1], bias)


class RowSource(NamedTuple):
    """Any loss. The fold steps on the columns of `blocks` times `scale` plus `shift`."""

    blocks: Blocks  # whose shares are those of the three sets
    scale: Array  # (features,)
    shift: Array  # (features,)

    def _on_blocks(self, params: Params) -> Array:
        """The same models as coefficients of the blocks: (lanes, outputs * columns)."""
        level = params.intercept + matmul(params.coef, self.shift)
        joined = jnp.concatenate([params.coef * self.scale, level[..., None]], axis=-1)
        return joined.reshape(len(joined), -1)

    def losses(self, family: Family, params: Params) -> Array:
        blocks, coef = self.blocks, self._on_blocks(params)

        def add(index: Array, total: Array) -> Array:
            loss = family.value(blocks.y[index], blocks.predictor(index, coef))
            share = blocks.share[index]
            return total + jnp.where(
                share == 0, 0, share * matmul(loss, blocks.weight[index, 0])[:, None]
            )

        return lax.fori_loop(0, blocks.used, add, jnp.zeros((len(coef), 3), coef.dtype))

    def gradient(self, family: Family, params: Params) -> Params:
        blocks, coef = self.blocks, self._on_blocks(params)
        trained = (blocks.share[:, 0] > 0) & (jnp.arange(len(blocks.X)) < blocks.used)
        order = jnp.argsort(~trained)

        def add(position: Array, total: Array) -> Array:
            index = order[position]
            X, weight = blocks.X[index], blocks.weights(index)[0]
            residual = family.derivative(blocks.y[index], blocks.predictor(index, coef)) * weight
            return total + matmul(residual.reshape(-1, len(X)), X)

        zeros = jnp.zeros_like(coef).reshape(-1, blocks.X.shape[-1])
        total = lax.fori_loop(0, trained.sum(), add, zeros).reshape(*params.intercept.shape, -1)
        return Params(total[..., :-1] * self.scale + total[..., -1:] * self.shift, total[..., -1])

    def gather(self, places: Array) -> Array:
        """The rows at `places` of the blocks, as the fold steps on them."""
        rows = self.blocks.X.reshape(-1, self.blocks.X.shape[-1])
        return rows.at[places, :-1].get(mode="promise_in_bounds") * self.scale + self.shift
