"""All the epochs of plain full-batch descent on a quadratic, in about sqrt(epochs) products.

Constant steps move by a polynomial in the Hessian times the first gradient. In Chebyshev form that
polynomial is short, and every `eta` shares its terms. The result is that of `descent.update`
applied step by step, up to rounding.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.losses import Squared
from jaxlin.solvers.descent import Params
from jaxlin.solvers.sources import MomentSource


def degree_for(epochs: int) -> int:
    """The terms that give `(1 - x)**epochs` on [0, 2] to rounding: they fall as a Gaussian."""
    return 32 * (1 + int(min(epochs, 8.8 * epochs**0.5 + 16)) // 32)


@partial(jax.jit, static_argnames="degree")
def leap(
    source: MomentSource,
    hessian: Array,
    start: Params,
    ridge: Array,
    top: Array,
    eta: Array,
    epochs: Array,
    degree: int,
) -> Params:
    """The lanes of `ridge` (alphas,) x `eta` (alphas, etas) after `epochs` steps from one `start`.

    `hessian` has the intercept last, as zeros if there is none. `top` (alphas,) is its largest
    eigenvalue with each ridge added.
    """
    slopes, bias = source.gradient(Squared(), start)
    origin = jnp.append(start.coef[0], start.intercept)
    ridges = ridge[:, None] * (jnp.arange(len(hessian)) < len(hessian) - 1)
    gradient = jnp.append(slopes[0], bias * hessian[-1, -1]) + ridges * origin

    def mapped(vector: Array) -> Array:
        return (matmul(vector, hessian) + ridges * vector) * (2 / top[:, None]) - vector

    def recur(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        return (pair[1], 2 * mapped(pair[1]) - pair[0]), pair[0]

    terms = lax.scan(recur, (gradient, mapped(gradient)), length=degree)[1]

    # The polynomial is (1 - (1 - eta * x)**epochs) / x. Its values at the nodes give its terms.
    angle = np.pi * (np.arange(degree) + 0.5) / degree
    nodes = top[:, None, None] * np.cos(angle / 2) ** 2
    bite = eta[..., None] * nodes
    removed = -jnp.expm1(epochs * jnp.log1p(jnp.where(bite < 1, -bite, bite - 2)))
    removed = jnp.where((bite > 1) & (epochs % 2 == 1), 2 - removed, removed)
    transform = (
        np.cos(np.outer(angle, np.arange(degree))) * np.r_[1, np.full(degree - 1, 2)] / degree
    )
    move = matmul(matmul(removed / nodes, transform), terms.swapaxes(0, 1))
    end = origin - move.reshape(-1, len(origin))
    return Params(end[:, :-1], end[:, -1])
