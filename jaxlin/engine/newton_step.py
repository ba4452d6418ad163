"""Minimises the penalty plus a quadratic model of the loss, by products or by factorisations."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from jaxlin import parallel
from jaxlin.arrays import EPS, Array
from jaxlin.engine.operator import Operator
from jaxlin.engine.reduction import RowSpace, significant
from jaxlin.penalty import Penalty

# A projected step is shortened this many times before it settles for its first kink.
MOST_SHORTENINGS = 4
# Keeps a preconditioner's inverse, times a gradient's square, within the range of float64.
LEAST_DIAGONAL = 1e-100


class RowHessian(NamedTuple):
    """Each row's Hessian: `diag(weight)`, less `weight * coupling.T` for the softmax."""

    weight: Array  # (outputs, rows)
    coupling: Array = None

    def times(self, move: Array) -> Array:
        if self.coupling is None:
            return self.weight * move
        return self.weight * (move - (self.coupling * move).sum(0))

    def diagonal(self) -> Array:
        if self.coupling is None:
            return self.weight
        # Summing the other classes keeps the digits that 1 - p loses when p is near 1.
        likely = self.coupling > 0.9
        return self.weight * np.where(likely, (self.coupling * ~likely).sum(0), 1 - self.coupling)

    def total(self) -> Array:
        """Summed over the rows: the Hessian of the intercepts."""
        total = np.zeros((1, 1)) if self.coupling is None else -self.weight @ self.coupling.T
        np.fill_diagonal(total, self.diagonal().sum(1))
        return total


def solve(hessian: Array, values: Array) -> Array:
    """With just enough damping to outweigh the rounding of a singular `hessian`."""
    scale = np.maximum(hessian.diagonal(), LEAST_DIAGONAL) ** -0.5
    scaled = hessian * scale * scale[:, None]
    np.fill_diagonal(scaled, 1 + 8 * EPS * len(scale))
    try:
        return np.linalg.solve(scaled, values * scale) * scale
    except np.linalg.LinAlgError:  # the rounding cancelled the damping exactly
        return np.linalg.lstsq(scaled, values * scale)[0] * scale


def full_hessian(columns: Operator, rows: RowHessian, basis: Array = None) -> Array:
    """Of the coefficients, or of their combinations in `basis`; outputs vary slowest."""
    outputs, size = len(rows.weight), columns.shape[1] + 1 if basis is None else basis.shape[1]
    hessian, diagonal = np.zeros((outputs, size, outputs, size)), rows.diagonal()
    for part, piece in columns.pieces():
        piece = piece if basis is None else piece @ basis
        for a, b in combinations_with_replacement(range(outputs), 2):
            if a == b:
                root = piece * np.sqrt(diagonal[a, part, None])
                hessian[a, :, a] += root.T @ root
            else:
                hessian[a, :, b] -= (
                    piece.T * (rows.weight[a, part] * rows.coupling[b, part]) @ piece
                )
                hessian[b, :, a] = hessian[a, :, b]
    return hessian.reshape(outputs * size, -1)


def whitening(columns: Operator, share: Array, ridge: Array, offsets: Array) -> tuple[Array, Array]:
    """Orthonormal combinations that span every ridge solution, and the map onto them."""
    size = columns.shape[1]
    root: Array = np.zeros((size, size))
    for part, piece in columns.pieces():
        root = np.linalg.qr(np.vstack([root, piece[:, :-1] * np.sqrt(share[part, None])]), "r")
    basis = np.zeros((0, 0))
    if size:
        _, singular, directions = np.linalg.svd(root)
        kept = significant(singular, directions, offsets)
        basis = np.matmul(*RowSpace(singular * kept, directions, None).whitening(ridge)[:2])

    def with_intercept(matrix: Array) -> Array:
        matrix = np.pad(matrix, (0, 1))
        matrix[-1, -1] = 1
        return matrix

    return with_intercept(basis), with_intercept(root.T @ (root @ basis))


class Products:
    """The model as products with the rows. Its directions are conjugate gradients."""

    def __init__(self, columns: Operator, rows: RowHessian, diagonal: Array, smooth: Array) -> None:
        self.columns, self.rows, self.smooth = columns, rows, smooth
        self.inverse = 1 / np.maximum(diagonal, LEAST_DIAGONAL)
        self.moved = np.zeros(rows.weight.shape)  # the change in z so far
        self.last: tuple[Array, Array, float] | None = None

    def along(self, step: Array) -> tuple[float, Callable[[float], Array]]:
        """The loss's curvature along `step`, and a way to go along it: the gradient's change."""
        move = self.columns.times(step)
        pull = self.rows.times(move)

        def go(length: float) -> Array:
            self.moved += length * move
            return self.columns.transposed_times(length * pull)

        # Rounding must not show a flat direction as bending down.
        least = EPS * np.vdot(step, step / self.inverse)
        curvature: Array = np.vdot(move, pull)
        return max(curvature, least), go

    def direction(self, residual: Array, stuck: Array) -> tuple[Array, float]:
        """Downhill, with `stuck` coordinates moving against their residual or not at all.

        Also returns the residual's square in the preconditioner's norm.
        """
        scaled = residual * self.inverse
        if self.rows.coupling is not None:
            # Shifting every class changes only the penalty, which is least with no shift.
            scaled -= scaled.mean(0) * self.smooth
        size, step = np.vdot(scaled, residual), -scaled
        if self.last is not None:
            old_step, old_residual, old_size = self.last
            bent = max(size - np.vdot(scaled, old_residual), 0) / old_size * old_step - scaled
            if stuck is not None:
                bent *= ~stuck | (bent * residual < 0)
            if np.vdot(bent, residual) < -size / 10:
                step = bent
        self.last = step, residual, size
        return step, size


class Matrix:
    """The model as a matrix. Its directions are those of an active-set method."""

    def __init__(self, hessian: Array, ridge: Array) -> None:
        self.hessian = hessian
        self.ridge = np.tile(ridge, len(hessian) // len(ridge))

    def along(self, step: Array) -> tuple[float, Callable[[float], Array]]:
        pull = (self.hessian @ step.ravel()).reshape(step.shape)
        return max(np.vdot(step, pull), 0), lambda length: length * pull

    def direction(self, residual: Array, stuck: Array) -> tuple[Array, float]:
        slope = residual.ravel()
        stuck = np.zeros(len(slope), bool) if stuck is None else stuck.ravel()
        free = ~stuck | (slope != 0)
        while True:
            step = np.zeros_like(slope)
            square = self.hessian[np.ix_(free, free)] + np.diag(self.ridge[free])
            step[free] = -solve(square, slope[free])
            wrong = stuck & (step * slope > 0)
            if not wrong.any():
                return step.reshape(residual.shape), -step @ slope
            free &= ~wrong


def minimize(
    model: Products | Matrix,
    penalty: Penalty,
    coef: Array,
    gradient: Array,
    forcing: float,
    most: int,
    noise: float = 0,
) -> tuple[Array, float, bool]:
    """The new coefficients, the model's decrease, and whether `most` steps were enough.

    It stops once the residual's square is `forcing` times what it was, or below `noise`.
    """
    kinked, gain, stuck = penalty.kinked().any(), 0.0, None
    for count in range(most):
        parallel.checkpoint()
        if kinked:
            residual, stuck = penalty.residual(coef, gradient), ~penalty.is_smooth_at(coef)
        else:
            residual = gradient + penalty.ridge * coef
        if np.vdot(residual, residual) <= noise:
            return coef, gain, True
        step, size = model.direction(residual, stuck)
        if count == 0:
            goal = forcing * size
        if not size > goal:
            return coef, gain, True
        slope: Array = np.vdot(step, residual)
        curvature, go = model.along(step)
        length = -slope / (curvature + np.vdot(penalty.ridge * step, step))
        if isinstance(model, Matrix):
            length = min(length, 1)
        if not np.isfinite(length):
            break
        new, change = coef + length * step, length * slope / 2
        if kinked:
            wall = _walls(penalty, coef, step)
            room = np.where(step != 0, (wall - coef) / step, np.inf)
            if (first := room.min()) < length:
                for trial in np.maximum([*length / 3.0 ** np.arange(MOST_SHORTENINGS), 0], first):
                    new = np.where(room <= trial, wall, coef + trial * step)
                    moved = new - coef
                    curvature, go = model.along(moved)
                    curvature += np.vdot(penalty.ridge * moved, moved)
                    change = np.vdot(residual, moved) + curvature / 2
                    if change < first * slope / 2 or trial == first:
                        break
                length = 1
        coef, gradient, gain = new, gradient + go(length), gain - change
    return coef, gain, False


def _walls(penalty: Penalty, coef: Array, step: Array) -> Array:
    """The kink or bound that each coordinate meets first along `step`."""
    return penalty.clip(
        np.where((coef * step < 0) & (penalty.l1 > 0), 0, np.copysign(np.inf, step))
    )
