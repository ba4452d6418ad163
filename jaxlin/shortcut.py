"""A small, plain least-squares `fit`, for which planning a study would take most of the time."""

from typing import Any

import numpy as np

from jaxlin import inputs
from jaxlin.engine import direct
from jaxlin.engine.least_squares import MOST_POLISHED_CONDITION
from jaxlin.inputs import settings
from jaxlin.model import Model
from jaxlin.penalty import Penalty
from jaxlin.status import Status
from jaxlin.study import DEFAULT_TOL

# Past this many values, or features, the study's share of the time is small.
MOST_VALUES, MOST_FEATURES = 2**16, 64
# A column that varies by less than this share of its mean needs the study's careful centring.
LEAST_VARIATION = 1e-4
_HANDLED = {"X", "y", "loss", "alpha", "l1_ratio", "degree", "standardize", "fit_intercept"}


def _applies(arguments: dict[str, Any]) -> bool:
    X, y = arguments["X"], arguments["y"]
    return (
        (type(X) is np.ndarray or hasattr(X, "iloc"))
        and X.size <= MOST_VALUES
        and getattr(y, "ndim", 0) == 1
        and all(
            isinstance(arguments[name], int | float) for name in ("alpha", "l1_ratio", "degree")
        )
        and (arguments["loss"], arguments["degree"]) == ("squared", 1)
        and all(value is None for name, value in arguments.items() if name not in _HANDLED)
    )


@np.errstate(all="ignore")
def fit(arguments: dict[str, Any]) -> Model | None:
    """None unless the answer is easy. The study then solves it, or says what is wrong."""
    if not _applies(arguments):
        return None
    ratio = settings.number(arguments["l1_ratio"], "l1_ratio", high=1)
    alpha = settings.number(arguments["alpha"], "alpha")
    options = {name: arguments[name] for name in ("X", "y", "standardize", "fit_intercept")}
    problem, schema = inputs.problem.problem(**options, squares=None, reads=False)
    if problem.features > MOST_FEATURES or (problem.standardize and not problem.fit_intercept):
        return None
    columns = np.column_stack([problem.X, problem.y])
    mean = columns.sum(0) * (problem.fit_intercept / problem.rows)
    columns -= mean
    products = columns.T @ columns / problem.rows
    scale = np.sqrt(products.diagonal())
    if not ((scale > LEAST_VARIATION * abs(mean) + 1e-100) & (scale < 1e100)).all():
        return None
    products = products[:-1] / scale[:-1, None]
    unit = np.ones(problem.features) if problem.standardize else 1 / scale[:-1]
    l1, ridge, _ = Penalty.elastic_net(alpha, ratio).times(Penalty(unit, unit**2))
    hessian = products[:, :-1] / scale[:-1] + np.diag(ridge)
    if not (condition := direct.condition_of(hessian)) <= MOST_POLISHED_CONDITION * len(unit):
        return None
    coef, gap, rounds = direct.solve(hessian, products[:, -1], l1, 0 * unit, condition)
    coef, gap = coef / scale[:-1], gap / (scale[-1] ** 2 / 2)
    if not gap <= DEFAULT_TOL:
        return None
    counts = np.int32(Status.CONVERGED), np.int32(rounds)
    intercept = mean[-1] - mean[:-1] @ coef
    return Model(coef, intercept, counts[0], gap, counts[1], np.float64(alpha), None, None, schema)
