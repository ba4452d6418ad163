"""The model with no features, against which gaps are measured and from which paths start."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.arrays import EPS, Array
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import Accuracy, Lanes
from jaxlin.losses import Squared
from jaxlin.solvers import constant


class Empty(NamedTuple):
    level: Array  # (folds, outputs)
    loss: Array  # (folds,), as are the next two
    null: Array  # the loss less that of perfect predictions, floored at rounding level
    unbounded: Array  # whether the intercept can always fall further
    # Where the moments give it, the gradient: (folds, outputs, features) and (folds, outputs, 1).
    slope: Array = None
    bias: Array = None
    floor: Array = None


def empty_model(data: FoldData) -> Empty:
    problem, family, features = data.problem, data.problem.family, data.problem.features
    mean = data.train.mean[:, features:]
    unbounded = family.lacks_minimum(mean) & problem.fit_intercept
    plain, floor = problem.offset is None and family.saturates, None
    if plain and family.classifies:
        level = family.link(np.clip(mean, EPS, 1 - EPS)) * problem.fit_intercept
        loss = family.value(mean[..., None], level[..., None])[:, 0]
        null = np.maximum(loss, np.sqrt(EPS))
    else:
        found = constant.fit(family, *data.host_rows(), problem.fit_intercept, data.gather)
        level, null, floor = jax.device_get(found)
        loss = null
    if not plain:
        return Empty(level, np.full(data.folds, np.inf), null, unbounded, floor=floor)
    bias = family.derivative(mean[..., None], level[..., None])
    slope = bias * data.train.mean[:, None, :features] - data.train.product
    return Empty(level, loss, null, unbounded, slope, bias)


def unpenalised(data: FoldData, solver_for: Callable[[FoldData, int], Any]) -> Lanes:
    """Each fold's fit on the columns whose penalty factor is zero: shape (folds, 1)."""
    free = data.problem.penalty_factor == 0
    narrow = replace(data.problem.columns(free), penalty_factor=np.ones(free.sum()))
    solver = solver_for(data.same_folds(narrow, isinstance(narrow.family, Squared)), 1)
    return solver.path(np.zeros(1), 0.0, Accuracy(1e-6, 1000, True), lambda lanes: None)
