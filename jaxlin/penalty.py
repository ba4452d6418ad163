"""The elastic-net penalty, one weight per coordinate."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.arrays import Array, namespace


def soft_threshold(values: Array, threshold: Array) -> Array:
    return values - namespace(values, threshold).clip(values, -threshold, threshold)


class Penalty(NamedTuple):
    """`sum(l1 * |coef| + ridge / 2 * coef**2)` over the last axis, within any `bounds`."""

    l1: Array
    ridge: Array
    bounds: tuple[Array, Array] | None = None

    @classmethod
    def elastic_net(cls, alpha: Array, l1_ratio: Array) -> "Penalty":
        return cls(alpha * l1_ratio, alpha * (1 - l1_ratio))

    @classmethod
    def grid(cls, alphas: Array, l1_ratios: Array) -> "Penalty":
        """Every pair, with `alphas` varying fastest."""
        xp = namespace(alphas, l1_ratios)
        return jax.tree.map(xp.ravel, cls.elastic_net(alphas, xp.asarray(l1_ratios)[:, None]))

    def times(self, weights: "Penalty") -> "Penalty":
        return Penalty(self.l1 * weights.l1, self.ridge * weights.ridge, weights.bounds)

    def take(self, index: Any) -> "Penalty":
        return jax.tree.map(lambda part: part[index], self)

    def kinked(self) -> Array:
        """Which coordinates are not smooth everywhere."""
        if self.bounds is None:
            return self.l1 > 0
        return (self.l1 > 0) | (self.bounds[0] > -np.inf) | (self.bounds[1] < np.inf)

    def clip(self, coef: Array) -> Array:
        if self.bounds is None:
            return coef
        return namespace(coef, *self.bounds).clip(coef, *self.bounds)

    def is_smooth_at(self, coef: Array) -> Array:
        smooth = (coef != 0) | (self.l1 == 0)
        if self.bounds is None:
            return smooth
        return smooth & (self.bounds[0] < coef) & (coef < self.bounds[1])

    def value(self, coef: Array) -> Array:
        # Unlike abs, this has a derivative of zero at zero.
        magnitude = coef * namespace(coef).sign(coef)
        return (self.l1 * magnitude + self.ridge * coef * coef / 2).sum(-1)

    def subgradient(self, coef: Array) -> Array:
        return self.ridge * coef + self.l1 * namespace(coef).sign(coef)

    def change(self, old: Array, new: Array) -> Array:
        """`value(new) - value(old)`, without cancellation when the two are close."""
        ridge = self.ridge * (new - old) * (new + old) / 2
        return (self.l1 * (abs(new) - abs(old)) + ridge).sum(-1)

    def prox(self, values: Array, step: Array) -> Array:
        return self.clip(soft_threshold(values, step * self.l1) * (1 / (1 + step * self.ridge)))

    def residual(self, coef: Array, gradient: Array) -> Array:
        """The smallest subgradient of loss plus penalty, which is zero only at the minimum."""
        xp = namespace(coef, gradient)
        smooth = gradient + self.ridge * coef
        least = xp.where(
            coef == 0, soft_threshold(smooth, self.l1), smooth + self.l1 * xp.sign(coef)
        )
        if self.bounds is None:
            return least
        return xp.where(
            xp.where(least > 0, coef <= self.bounds[0], coef >= self.bounds[1]), 0, least
        )


class Path(NamedTuple):
    """The penalties of folds x alphas lanes, kept as factors until a solver needs them."""

    alpha: Array  # (alphas,), descending
    l1_ratio: Array  # ()
    weights: Penalty  # (folds, coordinates): what one unit of each part costs in solver units

    def penalty(self) -> Penalty:
        """Shape (folds, alphas, coordinates)."""
        strength = Penalty.elastic_net(self.alpha[:, None], self.l1_ratio)
        penalty = strength.times(self.weights.take(np.s_[:, None]))
        xp, shape = namespace(penalty.l1), penalty.l1.shape
        return jax.tree.map(lambda part: xp.broadcast_to(part, shape), penalty)
