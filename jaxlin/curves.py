"""Learning curves and the bias-variance decomposition, as batches of refits."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin import diagnosis, inputs, parallel
from jaxlin.arrays import Array
from jaxlin.assembly import on_axes
from jaxlin.evaluation import evaluate, study_scorers
from jaxlin.folds import Fold
from jaxlin.inputs import settings, tables
from jaxlin.losses import Squared
from jaxlin.planning import plan
from jaxlin.problem import Problem
from jaxlin.progress import Progress
from jaxlin.scoring import predictor
from jaxlin.status import Status


class LearningCurve(NamedTuple):
    sizes: Array  # (sizes,): training rows
    train_scores: Array  # (sizes, folds), as are the rest
    scores: Array
    status: Array
    scoring: str


def _row_counts(sizes: Any, most: int) -> Array:
    values = np.array(
        settings.axis(sizes, "sizes", lambda v, name: settings.number(v, name, above=True)).values
    )
    if values.max() <= 1 and np.asarray(sizes).dtype.kind == "f":
        values = np.maximum(np.floor(values * most + 1e-9), 1)
    if (values % 1).any() or values.max() > most:
        raise ValueError(
            f"sizes must be fractions, or whole numbers up to {most}, the smallest training set."
        )
    return values.astype(int)


def _mixed_rank(problem: Problem, seed: int) -> Array:
    """Each row's place in a random order whose every prefix holds the classes in proportion."""
    rank = np.random.default_rng([seed, 1]).permutation(problem.rows) / problem.rows
    if problem.family.classifies:
        for code in np.unique(problem.y):
            members = np.flatnonzero(problem.y == code)
            rank[members] = rank[members].argsort().argsort() / len(members)
    return rank


def learning_curve(
    X: Any,
    y: Any,
    *,
    sizes: Any,
    cv: Any = 5,
    groups: Any = None,
    scoring: Any = None,
    seed: int = 0,
    progress: bool | str = "auto",
    **fit_arguments: Any,
) -> LearningCurve:
    """Training and held-out scores of `fit` on the first `sizes` rows of each training set.

    `sizes` are row counts, or fractions of the smallest training set. With a number of folds the
    rows come in a random order; with folds of your own, in theirs.
    """
    counts: list[int] = []

    def prefixes(problem: Problem, folds: list[Fold]) -> list[Fold]:
        folds = folds[:-1]
        if not folds:
            raise ValueError(
                "learning_curve needs held-out rows. Pass cv=, or cv=None with validation=(X, y)."
            )
        trains = [fold.training_rows(problem.rows) for fold in folds]
        counts.extend(_row_counts(sizes, min(map(len, trains))))
        if isinstance(cv, int | np.integer):
            order = np.argsort(_mixed_rank(problem, seed))
            trains = [
                order[np.bincount(train, minlength=problem.rows)[order] > 0] for train in trains
            ]
        return [
            fold._replace(train=train[:count])
            for fold, train in zip(folds, trains, strict=True)
            for count in counts
        ]

    with parallel.computing():
        study = plan(
            X,
            y,
            scored=True,
            cv=cv,
            groups=groups,
            seed=seed,
            refits=prefixes,
            scores_training=True,
            **fit_arguments,
        )
        metrics = study_scorers(study, scoring)[:1]
        with Progress(len(study.folds), settings.progress(progress)) as bar:
            found = evaluate(study, metrics, bar.advance)
        diagnosis.warn(study, found.lanes.status, diverged_matters=True)
    tabled = (
        part.reshape(-1, len(counts)).T
        for part in (found.train_scores, found.scores, found.lanes.status)
    )
    return tables.like_input(LearningCurve(np.array(counts), *tabled, metrics[0].name), X)  # type: ignore[call-arg]


class BiasVariance(NamedTuple):
    """Means over the test rows, of shape `axes`, with `error = bias_squared + variance + noise`."""

    axes: dict[str, np.ndarray]
    error: Array
    bias_squared: Array
    variance: Array
    noise: Array


def bias_variance(
    X: Any,
    y: Any,
    X_test: Any,
    y_test: Any,
    *,
    noise: float = 0.0,
    resamples: int = 200,
    seed: int = 0,
    progress: bool | str = "auto",
    **fit_arguments: Any,
) -> BiasVariance:
    """Splits the squared test error of `fit` over bootstrap refits. Sequences make axes.

    Give the noiseless function as `y_test` and the noise's variance as `noise`, if known.
    With observed `y_test`, bias cannot be told from noise, and `bias_squared` holds both.
    """
    noise, resamples = settings.number(noise, "noise"), settings.count(resamples, "resamples", 2)

    def resampled(problem: Problem, folds: list[Fold]) -> list[Fold]:
        if problem.family != Squared() or problem.offset is not None:
            raise ValueError('bias_variance needs loss="squared", with one target and no offset.')
        train, generator = folds[-1].training_rows(problem.rows), np.random.default_rng(seed)
        return [
            folds[-1]._replace(train=generator.choice(train, len(train))) for _ in range(resamples)
        ]

    with parallel.computing():
        study = plan(X, y, sweeping=True, seed=seed, refits=resampled, **fit_arguments)
        test = inputs.validation.rows_like(study.problem, study.schema, X_test, y_test, "test")
        with Progress(study.points * resamples, settings.progress(progress)) as bar:
            lanes = evaluate(study, [], bar.advance).lanes
        diagnosis.warn(study, lanes.status, diverged_matters=True)
        coef = np.where((lanes.status == Status.DIVERGED)[..., None], np.nan, lanes.coef)
        parts = np.empty((2, study.points))
        for point in range(study.points):
            z = predictor(test, np.arange(test.rows), coef[:, point], lanes.intercept[:, point])[
                :, 0
            ]
            parts[:, point] = np.mean((z.mean(0) - test.y) ** 2), z.var(0).mean()
    bias, variance = np.moveaxis(on_axes(study, parts), -1, 0)
    found = tables.like_input(
        (bias + variance + noise, bias, variance, np.full(study.shape, noise)[()]), X
    )
    return BiasVariance(study.axes, *found)
