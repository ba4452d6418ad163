"""The textbook's gradient step, for one lane."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin.arrays import Array, matmul, namespace
from jaxlin.losses import Family
from jaxlin.penalty import Penalty, soft_threshold


class Params(NamedTuple):
    coef: Array  # (features,) or (classes, features)
    intercept: Array  # () or (classes,)


class State(NamedTuple):
    params: Params
    opt_state: Any
    step: Array  # the number of updates so far


class Rule(NamedTuple):
    """The structure of an update. It is static; the numbers arrive as arguments."""

    schedule: Callable[[Array], Array] | None
    per_epoch: bool  # whether the schedule counts epochs, not steps
    optimizer: Callable[[Array], Any] | None
    proximal: bool
    fit_intercept: bool

    def rate(self, eta: Array, step: Array, epoch: Array) -> Array:
        if self.schedule is None:
            return eta
        return eta * self.schedule(epoch if self.per_epoch else step)


def linear(params: Params, X: Array, offset: Array = None) -> Array:
    """Shape (outputs, rows)."""
    xp = namespace(*params, X)
    z = matmul(xp.atleast_2d(params.coef), X.T) + xp.reshape(params.intercept, (-1, 1))
    return z if offset is None else z + offset[None]


def loss_gradient(
    family: Family, params: Params, X: Array, y: Array, share: Array, offset: Array = None
) -> Params:
    """The gradient of `sum(share * loss)`. `y` is encoded, of shape (outputs, rows)."""
    residual = family.derivative(y, linear(params, X, offset)) * share[None]
    coef, intercept = matmul(residual, X), residual.sum(-1)
    return Params(coef, intercept) if params.coef.ndim > 1 else Params(coef[0], intercept[0])


def init(rule: Rule, params: Params, eta: Array) -> State:
    opt_state = () if rule.optimizer is None else rule.optimizer(eta).init(params)
    return State(params, opt_state, jnp.zeros((), int))


def update(
    rule: Rule, state: State, gradient: Params, eta: Array, penalty: Penalty, epoch: Array
) -> State:
    """One step, given the gradient of the batch's mean loss."""
    (coef, intercept), opt_state, step = state
    rate = jnp.asarray(rule.rate(eta, step, epoch), coef.dtype)
    pull = penalty.ridge * coef if rule.proximal else penalty.subgradient(coef)
    gradient = Params(gradient.coef + pull, gradient.intercept * rule.fit_intercept)
    if rule.optimizer is None:
        move = jax.tree.map(lambda part: -rate * part, gradient)
    else:
        move, opt_state = rule.optimizer(rate).update(gradient, opt_state, state.params)
    coef = coef + move.coef
    if rule.proximal and rule.optimizer is None:
        coef = soft_threshold(coef, rate * penalty.l1)
    coef = penalty.clip(coef)
    return State(Params(coef, intercept + move.intercept * rule.fit_intercept), opt_state, step + 1)
