"""The objective that every solver minimises, and its gradient, as pure functions."""

from typing import Any

from jaxlin.arrays import Array, precision_of
from jaxlin.inputs import batch, tables
from jaxlin.solvers.descent import Params, linear, loss_gradient


def objective(
    params: Params,
    X: Any,
    y: Any,
    *,
    loss: Any = "squared",
    alpha: Any = 0.0,
    l1_ratio: Any = 0.0,
    sample_weight: Any = None,
    penalty_factor: Any = None,
    offset: Any = None,
) -> Array:
    """The weighted mean loss plus `alpha * (l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 * |coef|^2)`.

    >>> float(jl.objective(jl.Params(coef=[1.0], intercept=0.0), [[1], [2]], [1, 4], alpha=0.5))
    1.25
    """
    given = batch.checked(
        params, X, y, loss, alpha, l1_ratio, sample_weight, penalty_factor, offset
    )
    with precision_of(given):
        losses = given.family.value(given.y, linear(given.params, given.X, given.offset))
    penalty = given.penalty.value(given.params.coef).sum()
    return tables.like_input((losses * given.share).sum() + penalty, X)


def gradient(
    params: Params,
    X: Any,
    y: Any,
    *,
    loss: Any = "squared",
    alpha: Any = 0.0,
    l1_ratio: Any = 0.0,
    sample_weight: Any = None,
    penalty_factor: Any = None,
    offset: Any = None,
) -> Params:
    """The gradient of `objective`, taking `sign(0) = 0` in the L1 part."""
    given = batch.checked(
        params, X, y, loss, alpha, l1_ratio, sample_weight, penalty_factor, offset
    )
    with precision_of(given):
        coef, intercept = loss_gradient(*given[:5], given.offset)
    return tables.like_input(
        Params(coef + given.penalty.subgradient(given.params.coef), intercept), X
    )
