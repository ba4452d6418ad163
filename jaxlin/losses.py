"""Per-row losses as functions of the linear predictor.

`y` and `z` have shape (..., outputs, rows): rows come last so that they vectorise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import numpy as np

from jaxlin.arrays import Array, namespace, precision_of


def pair_positions(outputs: int) -> np.ndarray:
    """Where each entry of a symmetric matrix lies in its upper triangle."""
    first, second = np.triu_indices(outputs)
    position = np.zeros((outputs, outputs), int)
    position[first, second] = position[second, first] = np.arange(len(first))
    return position


def _uncoupled(curvature: Array) -> Array:
    """The upper triangles of diagonal Hessians."""
    first, second = np.triu_indices(len(curvature))
    return curvature[first] * (first == second)[:, None]


@dataclass(frozen=True)
class Family:
    """A smooth convex loss. Its derivative is `mean(z) - y`, unless it is the user's own."""

    name: ClassVar[str]
    scoring: ClassVar[str]
    classifies: ClassVar[bool] = False
    per_class: ClassVar[bool] = False  # one output for each class
    # True when adding one number to every output changes nothing.
    shift_invariant: ClassVar[bool] = False
    # The largest second derivative, which sets the stable step of gradient descent.
    max_curvature: ClassVar[float]
    # True when `excess` can fall to zero and no further.
    saturates: ClassVar[bool] = True

    def value(self, y: Array, z: Array) -> Array:
        """Shape (..., rows)."""
        raise NotImplementedError

    def excess(self, y: Array, z: Array) -> Array:
        """`value` less that of a perfect prediction."""
        return self.value(y, z)

    def mean(self, z: Array) -> Array:
        raise NotImplementedError

    def link(self, mean: Array) -> Array:
        raise NotImplementedError

    def curvature(self, y: Array, z: Array) -> Array:
        """Positive weights, shaped like `z`: scaling them all scales the Hessian no less."""
        raise NotImplementedError

    def derivative(self, y: Array, z: Array) -> Array:
        return self.mean(z) - y

    def hessian(self, y: Array, z: Array) -> Array:
        """Each row's Hessian as its upper triangle, shape (pairs of outputs, rows)."""
        return self.curvature(y, z)

    def shrinkage(self, y: Array, z: Array, move: Array) -> Array:
        """The share of each row's residual that a small `move` of `z` removes, (..., rows).

        It is zero where a residual may take either sign, as no minimum can then be at infinity.
        """
        return namespace(z).zeros_like(z[..., 0, :])

    def lacks_minimum(self, mean: Array) -> Array:
        """Whether an intercept can always fall further, given y's `mean` (..., outputs)."""
        return ((mean == 0) | (mean == 1)).any(-1) & self.classifies

    def surprise(self, y: Array, z: Array) -> Array:
        """Minus the log of the probability that a classifier gives the true class."""
        return self.value(y, z)

    def encode(self, y: Array, outputs: int) -> Array:
        """Targets or class codes of shape (..., rows), as (..., outputs, rows)."""
        y = y[..., None, :]
        return (y == np.arange(outputs)[:, None]).astype(y.dtype) if self.per_class else y

    def predict(self, z: Array) -> Array:
        """The mean of a single output, shape (..., rows)."""
        return self.mean(z)[..., 0, :]

    def probabilities(self, z: Array) -> Array:
        """A classifier's, shape (..., rows, classes)."""
        raise NotImplementedError

    def codes(self, z: Array) -> Array:
        """A classifier's likeliest class, shape (..., rows)."""
        return z.argmax(-2) if self.per_class else (z[..., 0, :] > 0).astype(int)


@dataclass(frozen=True)
class Squared(Family):
    name = "squared"
    scoring = "mse"
    max_curvature = 1.0

    def value(self, y: Array, z: Array) -> Array:
        return ((z - y) ** 2).sum(-2) / 2

    def mean(self, z: Array) -> Array:
        return z

    def link(self, mean: Array) -> Array:
        return mean

    def curvature(self, y: Array, z: Array) -> Array:
        return namespace(z).ones_like(z)


@dataclass(frozen=True)
class Targets(Squared):
    """The sum of the squared losses of several targets."""

    def encode(self, y: Array, outputs: int) -> Array:
        return y.swapaxes(-1, -2)

    def predict(self, z: Array) -> Array:
        return z.swapaxes(-1, -2)

    def hessian(self, y: Array, z: Array) -> Array:
        return _uncoupled(self.curvature(y, z))


@dataclass(frozen=True)
class Poisson(Family):
    name = "poisson"
    scoring = "poisson_deviance"
    max_curvature = np.inf

    def value(self, y: Array, z: Array) -> Array:
        return (self.mean(z) - y * z).sum(-2)

    def excess(self, y: Array, z: Array) -> Array:
        xp = namespace(y, z)
        miss = z - xp.log(xp.where(y > 0, y, 1))
        # Near a perfect fit, the series keeps the digits that the difference loses.
        series = y * miss**2 * (1 / 2 + miss * (1 / 6 + miss * (1 / 24 + miss / 120)))
        return xp.where((y > 0) & (abs(miss) < 4e-3), series, self.mean(z) - y * (1 + miss)).sum(-2)

    def mean(self, z: Array) -> Array:
        # Capped so that a row without weight adds zero to a sum, and not NaN.
        xp = namespace(z)
        return xp.exp(xp.minimum(z, 0.85 * math.log(xp.finfo(z.dtype).max)))

    def link(self, mean: Array) -> Array:
        return namespace(mean).log(mean)

    def curvature(self, y: Array, z: Array) -> Array:
        return self.mean(z)

    def shrinkage(self, y: Array, z: Array, move: Array) -> Array:
        return ((y == 0) * -move).max(-2)

    def lacks_minimum(self, mean: Array) -> Array:
        return mean[..., 0] == 0


@dataclass(frozen=True)
class Loss(Family):
    """A loss of your own: `fn(y, z)` for one row, convex in `z` with a continuous derivative.

    Write it with `jax.numpy`. `predict` gives `inverse_link(z)`, by default `z` itself.

    >>> import optax
    >>> huber = jl.Loss(lambda y, z: optax.huber_loss(z, y))
    >>> x = np.arange(9.0)
    >>> jl.fit(x, np.where(x == 4, 1000, x), loss=huber).coef.round(9)
    array([1.])
    """

    fn: Callable[[Array, Array], Array]
    inverse_link: Callable[[Array], Array] | None = None

    name = "custom"
    scoring = "loss"
    max_curvature = np.inf
    saturates = False

    def _each(self, order: int, y: Array, z: Array) -> Array:
        return _like(_derivative(self.fn, order, y, z), y, z)

    def value(self, y: Array, z: Array) -> Array:
        return self._each(0, y, z).sum(-2)

    def derivative(self, y: Array, z: Array) -> Array:
        return self._each(1, y, z)

    def curvature(self, y: Array, z: Array) -> Array:
        return self._each(2, y, z).clip(0)

    def mean(self, z: Array) -> Array:
        if self.inverse_link is None:
            return z
        with precision_of(z):
            return _like(self.inverse_link(z), z)


def _like(result: Array, *arguments: Array) -> Array:
    return np.array(result) if namespace(*arguments) is np else result


@partial(jax.jit, static_argnums=(0, 1))
def _derivative(fn: Callable[[Array, Array], Array], order: int, y: Array, z: Array) -> Array:
    def one(y: Array, z: Array) -> Array:
        return fn(y, z).astype(z.dtype)

    for _ in range(order):
        one = jax.jacfwd(one, 1)
    y, z = jax.numpy.broadcast_arrays(y, z)
    return jax.vmap(one)(y.ravel(), z.ravel()).reshape(z.shape)


def _negative_magnitude(z: Array) -> Array:
    # Not -abs(z): automatic differentiation must take the same side at zero as its callers.
    return namespace(z).where(z >= 0, -z, z)


@dataclass(frozen=True)
class Logistic(Family):
    name = "logistic"
    scoring = "log_loss"
    classifies = True
    max_curvature = 0.25

    def value(self, y: Array, z: Array) -> Array:
        xp = namespace(y, z)
        return (xp.log1p(xp.exp(_negative_magnitude(z))) + xp.where(z >= 0, 1 - y, -y) * z).sum(-2)

    def mean(self, z: Array) -> Array:
        xp = namespace(z)
        odds = xp.exp(_negative_magnitude(z))
        return xp.where(z >= 0, 1, odds) / (1 + odds)

    def link(self, mean: Array) -> Array:
        xp = namespace(mean)
        return xp.log(mean) - xp.log1p(-mean)

    def curvature(self, y: Array, z: Array) -> Array:
        odds = namespace(z).exp(_negative_magnitude(z))
        return odds / (1 + odds) ** 2

    def shrinkage(self, y: Array, z: Array, move: Array) -> Array:
        side = 2 * y - 1
        return (self.mean(side * z) * side * move).max(-2)

    def probabilities(self, z: Array) -> Array:
        xp, z = namespace(z), z[..., 0, :]
        odds, positive = xp.exp(_negative_magnitude(z)), z >= 0
        likelier = 1 / (1 + odds)
        other = odds * likelier
        return xp.stack(
            [xp.where(positive, other, likelier), xp.where(positive, likelier, other)], -1
        )


@dataclass(frozen=True)
class Softmax(Family):
    name = "softmax"
    scoring = "log_loss"
    classifies = True
    per_class = True
    shift_invariant = True
    max_curvature = 0.5

    def value(self, y: Array, z: Array) -> Array:
        xp = namespace(y, z)
        z = z - z.max(-2, keepdims=True)
        return xp.log(xp.exp(z).sum(-2)) - (y * z).sum(-2)

    def mean(self, z: Array) -> Array:
        odds = namespace(z).exp(z - z.max(-2, keepdims=True))
        return odds / odds.sum(-2, keepdims=True)

    def link(self, mean: Array) -> Array:
        return namespace(mean).log(mean)

    def curvature(self, y: Array, z: Array) -> Array:
        return self.mean(z)

    def hessian(self, y: Array, z: Array) -> Array:
        probability = self.mean(z)
        first, second = np.triu_indices(len(z))
        # Summing the other classes keeps the digits that 1 - p loses when p is near 1.
        others = ((1 - np.eye(len(z), dtype=z.dtype))[:, :, None] * probability).sum(1)
        diagonal = (first == second)[:, None]
        return probability[first] * namespace(z).where(
            diagonal, others[first], -probability[second]
        )

    def shrinkage(self, y: Array, z: Array, move: Array) -> Array:
        return ((1 - y) * ((self.mean(z) * move).sum(-2, keepdims=True) - move)).max(-2)

    def probabilities(self, z: Array) -> Array:
        return self.mean(z).swapaxes(-1, -2)


@dataclass(frozen=True)
class OneVsAll(Logistic):
    """The sum of one logistic loss per class. Its probabilities are normalised."""

    name = "one_vs_all"
    per_class = True

    def hessian(self, y: Array, z: Array) -> Array:
        return _uncoupled(self.curvature(y, z))

    def surprise(self, y: Array, z: Array) -> Array:
        return Softmax().value(y, -namespace(z).logaddexp(0, -z))

    def probabilities(self, z: Array) -> Array:
        return Softmax().probabilities(-namespace(z).logaddexp(0, -z))


FAMILIES: dict[str, Family] = {
    family.name: family for family in (Squared(), Logistic(), Softmax(), OneVsAll(), Poisson())
}
