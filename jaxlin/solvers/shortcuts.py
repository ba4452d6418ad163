"""Many plain descent steps at once, where no L1 part or optimizer bends them.

Both give the numbers of `descent.update` applied step by step, up to rounding.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.losses import Family
from jaxlin.solvers.descent import Params


def chebyshev_degree(epochs: int) -> int:
    """The terms that give `(1 - x)**epochs` on [0, 2] to rounding: they fall as a Gaussian."""
    return max(64, 1 << int(min(epochs, 8.6 * epochs**0.5 + 8)).bit_length())


def full_batch_move(
    hessian: Array, ridge: Array, top: Array, gradient: Array, eta: Array, epochs: Array, degree: int
) -> Array:
    """How far `epochs` constant steps move on a quadratic: (folds, alphas, etas, coordinates).

    The move is a polynomial in the Hessian times the first `gradient` (folds, alphas, coordinates).
    In Chebyshev form it takes about `sqrt(epochs)` products, which every `eta` shares. `top`
    (folds, alphas) is the largest eigenvalue of `hessian + diag(ridge)`.
    """

    def mapped(vector: Array) -> Array:
        return 2 * (matmul(vector, hessian) + ridge * vector) / top[..., None] - vector

    def recur(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        return (pair[1], 2 * mapped(pair[1]) - pair[0]), pair[0]

    terms = lax.scan(recur, (gradient, mapped(gradient)), length=degree)[1]

    angle = np.pi * (np.arange(degree) + 0.5) / degree
    eigenvalue = top[:, :, None, None] * np.cos(angle / 2) ** 2
    bite = eta[..., None] * eigenvalue
    logarithm = epochs * jnp.log1p(jnp.where(bite < 1, -bite, bite - 2))
    removed = jnp.where((bite > 1) & (epochs % 2 == 1), 2 + jnp.expm1(logarithm), -jnp.expm1(logarithm))
    transform = np.cos(np.outer(angle, np.arange(degree))) * np.r_[1, np.full(degree - 1, 2)] / degree
    return -matmul(matmul(removed / eigenvalue, transform), jnp.moveaxis(terms, 0, 2))


def stochastic_run(
    family: Family, params: Params, X: Array, y: Array, push: Array, keep: Array, intercept: bool
) -> Params:
    """One SGD step per row of `X` (rows, features), for all lanes of one fold.

    Step `t` multiplies `coef` by `keep[t]` and moves it by `push[t]` (both (rows, lanes)) times the
    row's gradient. Earlier steps reach a later row's prediction only through the rows' inner
    products, so the coefficients are read and written once, each time by a matrix product.
    """
    lanes, features = len(params.coef), X.shape[1]
    coef = params.coef.reshape(lanes, -1, features)
    level = params.intercept.reshape(lanes, -1).T
    start = matmul(X, coef.swapaxes(0, 1).reshape(-1, features).T).reshape(len(X), -1, lanes)
    inner = matmul(X, X.T)
    moves: list[Array] = []
    for row in range(len(X)):
        z = start[row]
        for earlier, move in enumerate(moves):
            z = keep[earlier] * z - inner[earlier, row] * move
        move = push[row] * family.derivative(y[:, row, None], z + level)
        moves.append(lax.optimization_barrier(move))
        level = level - moves[-1] * intercept
    kept = jnp.ones_like(keep[0])
    for row in reversed(range(len(X))):
        moves[row], kept = moves[row] * kept, kept * keep[row]
    total = matmul(jnp.stack(moves).transpose(2, 1, 0), X)
    new = Params(kept[:, None, None] * coef - total, level.T)
    return jax.tree.map(lambda part, old: part.reshape(old.shape), new, params)
