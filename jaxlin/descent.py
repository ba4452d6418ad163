"""Gradient descent: its settings, and the pure steps that `fit` and `sweep` run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax

from jaxlin.arrays import Array, float64, is_traced
from jaxlin.inputs import batch, settings, tables
from jaxlin.inputs import descent as checks
from jaxlin.solvers import descent
from jaxlin.solvers.descent import Params, Rule, State

__all__ = ["GradientDescent", "State", "init", "inverse_time", "step"]

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GradientDescent:
    """The textbook's steps. With `g` the gradient of the batch's mean loss:

        coef      <- soft_threshold(coef - eta * (g_coef + alpha * (1 - l1_ratio) * coef),
                                    eta * alpha * l1_ratio)
        intercept <- intercept - eta * g_intercept

    In `sweep`, a sequence for `eta`, `schedule`, `optimizer`, `batch_size` or `seed` is an axis.
    """

    eta: Any = "auto"
    """The step size. "auto" is one over the largest curvature, which is stable."""
    epochs: int = field(default=1000, metadata=_STATIC)
    batch_size: Any = field(default=None, metadata=_STATIC)
    """None for the full batch, 1 for SGD."""
    sampling: str = field(default="shuffle", metadata=_STATIC)
    """"shuffle", "replacement" or "cyclic"."""
    schedule: Any = field(default=None, metadata=_STATIC)
    """An optax schedule: step or epoch `t`, from 0, uses `eta * schedule(t)`."""
    schedule_unit: str = field(default="step", metadata=_STATIC)
    optimizer: Any = field(default=None, metadata=_STATIC)
    """A function from a learning rate to an optax optimizer, such as `optax.adam`."""
    l1_step: str = field(default="proximal", metadata=_STATIC)
    """"subgradient" adds `alpha * l1_ratio * sign(coef)` to `g` in place of the threshold."""
    patience: int | None = field(default=None, metadata=_STATIC)
    """Stop after this many epochs without a lower validation loss, and keep the best epoch."""
    init: Any = None
    """A `Params`, `Model` or `State`, in the units of the input. Zeros if None."""
    record: str | None = field(default=None, metadata=_STATIC)
    """"epoch" or "step" fills `history`."""
    seed: Any = field(default=0, metadata=_STATIC)


def inverse_time(t0: float, t1: float) -> Callable[[Array], Array]:
    """The schedule `t0 / (t + t1)`. With `eta=1` it is the step size itself.

    >>> jl.descent.inverse_time(5, 50)(0)
    0.1
    """
    t0, t1 = settings.number(t0, "t0", above=True), settings.number(t1, "t1", above=True)
    return lambda t: t0 / (t + t1)


def _rule(solver: GradientDescent, fit_intercept: bool, has_l1: bool) -> tuple[Rule, Any]:
    if isinstance(solver.eta, str):
        raise ValueError(
            'eta="auto" is measured on the whole data by fit. Give init and step a number.'
        )
    for name in ("schedule", "optimizer"):
        if settings.is_sequence(getattr(solver, name)):
            raise TypeError(f"{name} must be one function here. Only sweep takes several.")
    eta = solver.eta if is_traced(solver.eta) else settings.number(solver.eta, "eta", above=True)
    return checks.rule(solver, solver.schedule, solver.optimizer, fit_intercept, has_l1), eta


def _run(function: Callable[..., State], like: Any, *arguments: Any) -> State:
    """In the caller's precision when traced, and otherwise in float64."""
    if is_traced(arguments):
        return function(*arguments)
    with float64():
        state = jax.device_get(function(*arguments))
    return tables.like_input(state, like)


def init(solver: GradientDescent, params: Params) -> State:
    """The state before the first step."""
    rule, eta = _rule(solver, True, False)
    return _run(
        lambda start, eta: descent.init(rule, start, eta),
        params.coef,
        batch.parameters(params),
        eta,
    )


def step(
    solver: GradientDescent,
    state: State,
    X: Any,
    y: Any,
    *,
    loss: Any = "squared",
    alpha: Any = 0.0,
    l1_ratio: Any = 0.0,
    sample_weight: Any = None,
    penalty_factor: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    epoch: Any = None,
) -> State:
    """One update on the batch `X`, `y`.

    A schedule that counts epochs needs `epoch`, unless the solver takes the full batch.
    """
    given = batch.checked(
        state.params, X, y, loss, alpha, l1_ratio, sample_weight, penalty_factor, offset
    )
    has_l1 = all(is_traced(value) or value != 0 for value in (alpha, l1_ratio))
    rule, eta = _rule(solver, fit_intercept, has_l1)
    if epoch is None and rule.per_epoch and rule.schedule and solver.batch_size is not None:
        raise ValueError(
            'With batches and schedule_unit="epoch", pass the epoch to step as epoch=.'
        )

    def update(state: State, rows: tuple[Array, ...], *numbers: Any) -> State:
        gradient = descent.loss_gradient(given.family, state.params, *rows)
        return descent.update(rule, state, gradient, *numbers)

    state = state._replace(params=given.params)
    time = state.step if epoch is None else epoch
    return _run(
        update, X, state, (given.X, given.y, given.share, given.offset), eta, given.penalty, time
    )
