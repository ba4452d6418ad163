"""A whole ridge path from one factorisation per fold."""

import jax.numpy as jnp
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.penalty import Path
from jaxlin.solvers.forms import Gram
from jaxlin.solvers.lanewise import each_matrix


def _solve_tridiagonal(diagonal: Array, off_diagonal: Array, right: Array) -> Array:
    """Positive definite systems, along the leading axis. `off_diagonal[0]` is zero."""

    def eliminate(last: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple, tuple]:
        (last_pivot, last_value), (entry, off, value) = last, row
        ratio = off / last_pivot
        reduced = entry - ratio * off, value - ratio * last_value
        return reduced, reduced

    def substitute(carried: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        pivot, off, value = row
        solution = (value - carried) / pivot
        return off * solution, solution

    zeros = jnp.zeros_like(diagonal[0])
    pivots, values = lax.scan(eliminate, (zeros + 1, zeros), (diagonal, off_diagonal, right))[1]
    return lax.scan(substitute, zeros, (pivots, off_diagonal, values), reverse=True)[1]


def _tridiagonalize(matrix: Array) -> tuple[Array, Array, Array]:
    """The two diagonals, and the rotation of every coordinate but the first."""
    packed, diagonal, off_diagonal, scales = lax.linalg.tridiagonal(matrix)
    return diagonal, off_diagonal, lax.linalg.householder_product(packed[1:, :-1], scales)


def solve(form: Gram, path: Path) -> Array:
    """Ridge solutions for lanes that share their slope at zero.

    Reducing the Hessian to tridiagonal form is the first quarter of an eigendecomposition, and
    all that a shifted solve needs. Badly graded columns defeat it, so the caller checks the result.
    """
    unit = lax.rsqrt(jnp.maximum(path.weights.ridge, jnp.finfo(form.hessian.dtype).tiny ** 0.25))
    scaled = form.hessian * unit[:, :, None] * unit[:, None, :]
    diagonal, off_diagonal, rotation = each_matrix(_tridiagonalize, scaled)

    def rotate(rows: Array, matrix: Array) -> Array:
        return jnp.concatenate([rows[..., :1], matmul(rows[..., 1:], matrix)], axis=-1)

    right = rotate(-form.slope[:, :1] * unit[:, None], rotation)
    solution = _solve_tridiagonal(
        diagonal.T[:, :, None] + path.alpha,
        jnp.pad(off_diagonal, ((0, 0), (1, 0))).T[:, :, None],
        right.transpose(2, 0, 1),
    )
    coef = rotate(solution.transpose(1, 2, 0), rotation.mT) * unit[:, None]
    return jnp.where(jnp.isfinite(coef), coef, 0)
