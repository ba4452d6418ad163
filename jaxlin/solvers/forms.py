"""The two ways to hold a quadratic: by its Hessian, or by a square root of it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxlin.arrays import Array, matmul
from jaxlin.penalty import Penalty


def damping(matrix: Array) -> float:
    """The share of its diagonal that keeps a singular Hessian's Cholesky factor real."""
    return float(jnp.finfo(matrix.dtype).eps) * (16 + matrix.shape[-1] / 2)


def cholesky(hessian: Array, shift: Array) -> Array:
    """The lower factor of `hessian + diag(shift)`."""
    shifted = hessian + shift[..., None] * jnp.eye(hessian.shape[-1], dtype=hessian.dtype)
    return lax.linalg.cholesky(shifted, symmetrize_input=False)


class Gram(NamedTuple):
    """`slope @ step + step @ hessian @ step / 2`, where `step = coef - origin`."""

    hessian: Array  # (..., coordinates, coordinates), with a positive diagonal
    slope: Array  # (..., lanes, coordinates)
    origin: Array  # likewise

    def diagonal(self) -> Array:
        return jnp.diagonal(self.hessian, axis1=-2, axis2=-1)

    def damping(self) -> Array:
        return damping(self.hessian) * self.diagonal()

    def lane(self, index: Array) -> "Gram":
        return Gram(self.hessian, self.slope[index], self.origin[index])

    def curve(self, step: Array) -> Array:
        return matmul(step, self.hessian)

    def gradient(self, coef: Array) -> Array:
        return self.slope + self.curve(coef - self.origin)

    def decrease(self, penalty: Penalty, coef: Array, gradient: Array) -> Array:
        """How far the penalised quadratic falls from `origin` to `coef`."""
        smooth = ((self.slope + gradient) * (coef - self.origin)).sum(-1) / 2
        return -smooth - penalty.change(self.origin, coef)

    def face_step(self, index: Array, free: Array, ridge: Array, residual: Array) -> Array:
        """The Newton step in the coordinates `index[free]` of one lane."""
        whole = len(index) == len(self.hessian)
        hessian = self.hessian if whole else self.hessian[index[:, None], index]
        shift = jnp.where(free, ridge + self.damping()[index], 1)
        factor = cholesky(jnp.where(free & free[:, None], hessian, 0), shift)
        return -cho_solve((factor, True), residual)


class Root(NamedTuple):
    """`|root @ coef - target|^2 / 2`, which keeps the digits that a Gram matrix squares away."""

    root: Array  # (..., coordinates, coordinates)
    target: Array  # (..., coordinates)

    def diagonal(self) -> Array:
        return (self.root**2).sum(-2)

    def damping(self) -> Array:
        return damping(self.root) ** 2 * self.diagonal()

    def lane(self, index: Array) -> "Root":
        return self

    def curve(self, step: Array) -> Array:
        return matmul(matmul(step, self.root.T), self.root)

    def gradient(self, coef: Array) -> Array:
        return matmul(matmul(coef, self.root.T) - self.target, self.root)

    def face_step(self, index: Array, free: Array, ridge: Array, residual: Array) -> Array:
        shift = jnp.where(free, ridge + self.damping()[index], 1)
        stacked = jnp.concatenate([self.root[:, index] * free, jnp.diag(jnp.sqrt(shift))])
        upper = jnp.linalg.qr(stacked, mode="r")
        return -solve_triangular(upper, solve_triangular(upper, residual, trans=1))
