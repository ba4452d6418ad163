"""`fit` and `sweep`."""

from typing import Any

import jax
import numpy as np

from jaxlin import diagnosis, parallel, selection
from jaxlin import scoring as scores_of
from jaxlin.arrays import Array
from jaxlin.descent import GradientDescent
from jaxlin.engine.lanes import Lanes, join
from jaxlin.folds import Fold
from jaxlin.history import History
from jaxlin.inputs import settings, tables
from jaxlin.model import Model
from jaxlin.planning import plan
from jaxlin.progress import Progress
from jaxlin.result import Choice, Sweep
from jaxlin.scoring import SCORERS, Scorer
from jaxlin.status import Status
from jaxlin.study import Study


def fit(
    X: Any,
    y: Any,
    *,
    loss: Any = "squared",
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    degree: int = 1,
    standardize: bool = False,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    solver: GradientDescent | None = None,
    validation: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    n_classes: int | None = None,
    dtype: Any = None,
    progress: bool | str = "auto",
) -> Model:
    """Minimise the weighted mean `loss` plus the elastic-net penalty.

        sum(s * loss(y, X @ coef + intercept)) / sum(s)
            + alpha * (l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 * |coef|_2^2)

    `loss` is "squared", "logistic" or "softmax". `degree` fits polynomial features, and
    `standardize` applies the penalty and any gradient steps to columns of unit variance; `coef` is
    in the units of the input either way. `solver=None` finds the minimum to nearly full precision.

    >>> model = jl.fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[10]]).round(9)
    array([21.])
    """
    dtype, progress = settings.float_dtype(dtype), settings.progress(progress)
    with parallel.computing():
        study = plan(
            X, y, sweeping=False, loss=loss, alpha=alpha, l1_ratio=l1_ratio, degree=degree,
            standardize=standardize, fit_intercept=fit_intercept, sample_weight=sample_weight,
            solver=solver, validation=validation, tol=tol, max_iter=max_iter, n_classes=n_classes,
        )  # fmt: skip
        with Progress(1, progress) as bar:
            ((_, lanes),) = study.run(True, bar.advance)
        diagnosis.warn(study, lanes.status, diverged_matters=True)
    return tables.like_input(study.model(lanes.take((0, 0))), X, dtype)


def sweep(
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    scoring: Any = None,
    seed: int = 0,
    keep_fold_models: bool = False,
    progress: bool | str = "auto",
    loss: Any = "squared",
    alpha: Any = 0.0,
    l1_ratio: Any = 0.0,
    degree: Any = 1,
    standardize: bool = False,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    solver: GradientDescent | None = None,
    validation: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    n_classes: int | None = None,
    dtype: Any = None,
) -> Sweep:
    """Cross-validate a whole grid. Takes the arguments of `fit`; each sequence becomes an axis.

    `alpha="auto"` is 100 values from an empty model to a nearly unpenalised one. `cv` is a number
    of folds (shuffled by `seed`, stratified for classes), one fold id per row, or None for the path
    alone. Every lane reaches the objective of `fit` on its fold's training rows, within `tol`.

    >>> X = np.arange(20.0)[:, None]
    >>> jl.sweep(X, 2 * X + 1, alpha=[0, 1, 10]).best_params()
    {'alpha': 0.0}
    """
    dtype, progress = settings.float_dtype(dtype), settings.progress(progress)
    with parallel.computing():
        study = plan(
            X, y, sweeping=True, cv=cv, seed=seed, loss=loss, alpha=alpha, l1_ratio=l1_ratio,
            degree=degree, standardize=standardize, fit_intercept=fit_intercept,
            sample_weight=sample_weight, solver=solver, validation=validation, tol=tol,
            max_iter=max_iter, n_classes=n_classes,
        )  # fmt: skip
        default = study.problem.family.scoring
        scorers = [SCORERS[settings.choice(scoring or default, "scoring", [default])]]
        with Progress(study.points * len(study.folds), progress) as bar:
            lanes, scores = _cross_validate(study, scorers, bar)
        result = _assemble(study, scorers, lanes, scores, keep_fold_models)
        diverged = (lanes.status == Status.DIVERGED).any(0)
        diagnosis.warn(study, lanes.status, diverged_matters=diverged.all())
    return tables.like_input(result, X, dtype)


def _cross_validate(study: Study, scorers: list[Scorer], bar: Progress) -> tuple[Lanes, Array]:
    """All lanes, and their scores of shape (folds, scorers, points)."""
    problem, parts, scores = study.problem, [], []

    def score(item: tuple[Fold, Lanes]) -> Array:
        fold, lanes = item
        values = scores_of.score(
            problem, scorers, fold.test, lanes.coef, lanes.intercept, lanes.held_out_loss
        )
        return np.where(lanes.status == Status.DIVERGED, np.nan, values)

    for batch, lanes in study.run(False, bar.advance):
        parts.append(lanes)
        items = [(fold, lanes.take(index)) for index, fold in enumerate(batch.folds)]
        unknown = np.isnan(lanes.held_out_loss).sum(1) @ [len(fold.test) for fold in batch.folds]
        scores += parallel.run(score, items, unknown * problem.outputs * (problem.features + 50))
    return join(parts, axis=0), np.array(scores[:-1])


def _assemble(
    study: Study, scorers: list[Scorer], lanes: Lanes, scores: Array, keep_fold_models: bool
) -> Sweep:
    def on_axes(tree: Any) -> Any:
        """From (folds, points, ...) to (*axes, folds, ...)."""
        return jax.tree.map(
            lambda part: part.swapaxes(0, 1).reshape(*study.shape, len(part), *part.shape[2:]), tree
        )

    path = jax.tree.map(lambda part: part[-1:].copy(), lanes)
    models = study.model(
        jax.tree.map(lambda part: part.reshape(study.shape + part.shape[2:]), path)
    )
    header = study.axes, scorers[0].name, scorers[0].higher_is_better, models
    if len(study.folds) == 1:
        return Sweep(*header, models.status, models.gap, models.history)

    folds = on_axes(lanes.take(np.s_[:-1]))
    history: History | None = folds.history
    if history is not None and not keep_fold_models:
        history = history._replace(coef=None, intercept=None)
    weight = np.array([study.problem.weights(fold.test).sum() for fold in study.folds[:-1]])
    mean, error = selection.summarize(on_axes(scores[:, 0]), weight)
    cost = np.where(
        models.status == Status.DIVERGED, np.nan, -mean if scorers[0].higher_is_better else mean
    )
    points = selection.choose(study.axes, cost, error, study.alphas)
    choices = None
    if points is not None:
        best, simplest = study.finish(path, points)
        choices = Choice(np.int32(points[0]), best), Choice(np.int32(points[1]), simplest)
    fold_models = study.model(folds) if keep_fold_models else None
    return Sweep(
        *header,
        folds.status,
        folds.gap,
        history,
        on_axes(scores[:, 0]),
        mean,
        error,
        fold_models,
        choices,
    )
