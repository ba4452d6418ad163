"""A small, plain least-squares `fit`, for which planning a study would take most of the time."""

import math
from typing import Any

import jax
import numpy as np

from jaxlin import inputs
from jaxlin.arrays import Array
from jaxlin.engine import direct
from jaxlin.engine.least_squares import MOST_POLISHED_CONDITION
from jaxlin.inputs import settings
from jaxlin.model import Model
from jaxlin.penalty import Penalty
from jaxlin.problem import Problem
from jaxlin.status import Status
from jaxlin.study import DEFAULT_TOL

# Past this many values, or features, the study's share of the time is small.
MOST_VALUES, MOST_FEATURES = 2**18, 128
# A column that varies by less than this share of its mean needs the study's careful centring.
LEAST_VARIATION = 1e-4
# Each target is solved apart.
MOST_TARGETS = 4
_OF_DATA = "X", "y", "standardize", "fit_intercept", "sample_weight", "penalty_factor", "bounds"
_HANDLED = {*_OF_DATA, "loss", "alpha", "l1_ratio", "degree"}


def _applies(arguments: dict[str, Any]) -> bool:
    X = arguments["X"]
    return (
        (type(X) is np.ndarray or hasattr(X, "columns") or isinstance(X, jax.Array))
        and math.prod(X.shape) <= MOST_VALUES
        and all(
            isinstance(arguments[name], int | float) for name in ("alpha", "l1_ratio", "degree")
        )
        and (arguments["loss"], arguments["degree"]) == ("squared", 1)
        and all(value is None for name, value in arguments.items() if name not in _HANDLED)
    )


def _products(problem: Problem) -> tuple[Array, Array]:
    """The centre of the features and targets, and their mean products about it."""
    columns = np.empty((problem.rows, problem.features + problem.outputs))
    np.concatenate([problem.X, problem.y.reshape(problem.rows, -1)], axis=1, out=columns)
    weight = np.ones(problem.rows) if problem.weight is None else problem.weight
    centre = weight @ columns * (problem.fit_intercept / weight.sum())
    columns -= centre
    if problem.weight is not None:
        columns *= np.sqrt(weight)[:, None]
    return centre, columns.T @ columns / weight.sum()


@np.errstate(all="ignore")
def fit(arguments: dict[str, Any]) -> Model | None:
    """None unless the answer is easy. The study then solves it, or says what is wrong."""
    if not _applies(arguments):
        return None
    settings.count(arguments["degree"], "degree")
    ratio = settings.number(arguments["l1_ratio"], "l1_ratio", high=1)
    alpha = settings.number(arguments["alpha"], "alpha")
    options = {name: arguments[name] for name in _OF_DATA}
    problem, schema = inputs.problem.problem(**options, squares=None, reads=False)
    features, small = problem.features, problem.outputs <= MOST_TARGETS and problem.is_narrow
    if not small or features > MOST_FEATURES or (problem.standardize and not problem.fit_intercept):
        return None
    centre, products = _products(problem)
    sizes = np.sqrt(products.diagonal())
    if not ((sizes > LEAST_VARIATION * abs(centre) + 1e-100) & (sizes < 1e100)).all():
        return None
    scale, strength = sizes[:features], Penalty.elastic_net(alpha, ratio)
    products, unit = products[:, :features] / scale, 1.0 if problem.standardize else 1 / scale
    cost = problem.penalty_factor * unit
    hessian = products[:features] / scale[:, None] + np.diag(strength.ridge * cost * unit)
    if not (condition := direct.condition_of(hessian)) <= MOST_POLISHED_CONDITION * features:
        return None
    bounds = None if problem.bounds is None else (*(problem.bounds * scale),)
    kinks = Penalty(strength.l1 * cost, 0.0, bounds)
    each = (
        direct.solve(hessian, cross, kinks, 0 * scale, condition) for cross in products[features:]
    )
    coef, gap, rounds = map(np.array, zip(*each, strict=True))
    coef, gap = (coef / scale).reshape(problem.coef_shape), (2 * gap / sizes[features:] ** 2).max()
    if not gap <= DEFAULT_TOL:
        return None
    coef = coef if problem.bounds is None else coef.clip(*problem.bounds)
    intercept = centre[features:].reshape(coef.shape[:-1]) - coef @ centre[:features]
    status, n_iter = np.int32(Status.CONVERGED), np.int32(rounds.max())
    return Model(coef, intercept, status, gap, n_iter, np.float64(alpha), None, None, schema)
