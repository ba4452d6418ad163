"""Several SGD steps at once, for many lanes with no L1 part and no optimizer.

Earlier steps reach a later row's prediction only through the rows' inner products. So the
coefficients are read and written once per group of rows, each time by a matrix product, and the
result is that of `descent.update` applied row by row, up to rounding.
"""

import jax.numpy as jnp
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.losses import Family
from jaxlin.solvers.descent import Params

# The work within a group grows with the square of this; the products' overhead falls with it.
ROWS = 8


def several_steps(
    family: Family, params: Params, X: Array, y: Array, push: Array, keep: Array, intercept: bool
) -> Params:
    """Row `t` multiplies `coef` by `keep[t]` and moves it by `push[t]` times the row's gradient.

    `params` have lanes first, `y` is (outputs, rows), and `push` and `keep` are (rows, lanes).
    """
    lanes, features = len(params.coef), X.shape[1]
    coef = params.coef.reshape(lanes, -1, features)
    inner, order = jnp.triu(matmul(X, X.T), 1), jnp.arange(ROWS)[:, None, None]

    def step(row: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """`table` holds the moves of the rows already taken, then the predictions of the rest."""
        table, level = carry
        move = push[row] * family.derivative(y[:, row, None], table[row] + level)
        table = jnp.where(order == row, move, keep[row] * table - inner[row][:, None, None] * move)
        return table, level - move if intercept else level

    predictions = matmul(X, coef.swapaxes(0, 1).reshape(-1, features).T).reshape(ROWS, -1, lanes)
    moves, level = lax.fori_loop(
        0, ROWS, step, (predictions, params.intercept.reshape(lanes, -1).T)
    )
    coef = keep.prod(0)[:, None, None] * coef - matmul(moves.transpose(2, 1, 0), X)
    return Params(coef.reshape(params.coef.shape), level.T.reshape(params.intercept.shape))
