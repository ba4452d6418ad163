"""The elastic-net penalty, one weight per coordinate."""

from typing import NamedTuple

from jaxlin.arrays import Array, namespace


def soft_threshold(values: Array, threshold: Array) -> Array:
    return values - namespace(values, threshold).clip(values, -threshold, threshold)


class Penalty(NamedTuple):
    """`sum(l1 * |coef| + ridge / 2 * coef**2)` over the last axis."""

    l1: Array
    ridge: Array

    @classmethod
    def elastic_net(cls, alpha: Array, l1_ratio: Array) -> "Penalty":
        return cls(alpha * l1_ratio, alpha * (1 - l1_ratio))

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
        return soft_threshold(values, step * self.l1) * (1 / (1 + step * self.ridge))

    def residual(self, coef: Array, gradient: Array) -> Array:
        """The smallest subgradient of loss plus penalty, which is zero only at the minimum."""
        xp = namespace(coef, gradient)
        smooth = gradient + self.ridge * coef
        return xp.where(
            coef == 0, soft_threshold(smooth, self.l1), smooth + self.l1 * xp.sign(coef)
        )


class Path(NamedTuple):
    """The penalties of folds x alphas lanes, kept as factors until a solver needs them."""

    alpha: Array  # (alphas,), descending
    l1_ratio: Array  # ()
    weights: Penalty  # (folds, coordinates): what one unit of each part costs in solver units

    def penalty(self) -> Penalty:
        """Shape (folds, alphas, coordinates)."""
        strength = Penalty.elastic_net(self.alpha[:, None], self.l1_ratio)
        return Penalty(*(s * w[:, None] for s, w in zip(strength, self.weights, strict=True)))
