"""`fit` on resamples of the rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlin import diagnosis, inputs, parallel
from jaxlin.arrays import chunks
from jaxlin.engine.lanes import Lanes, join, padded
from jaxlin.engine.refits import Refits, chunk_size
from jaxlin.evaluation import evaluate
from jaxlin.folds import Fold
from jaxlin.inputs import settings, tables
from jaxlin.model import Model
from jaxlin.planning import plan
from jaxlin.progress import Progress
from jaxlin.status import Status
from jaxlin.study import Study

# The warning looks for absent classes in this many of the resamples that have no minimum.
MOST_EXAMINED = 20


def _drawn(study: Study, seed: int, numbers: np.ndarray) -> list[Fold]:
    """Each resample has its own generator, so none is stored and chunks may run in any order."""
    whole = study.folds[-1]
    train = whole.training_rows(study.problem.rows)
    draws = (
        np.random.default_rng([seed, number]).integers(len(train), size=len(train))
        for number in numbers.tolist()
    )
    folds = [whole._replace(train=rows if whole.train is None else train[rows]) for rows in draws]
    try:
        inputs.cv.require_weight(folds, study.problem)
    except ValueError:
        raise ValueError(
            "A resample drew only rows whose weight is zero. Drop those rows from X and y."
        ) from None
    return folds


def _refit(study: Study, seed: int, advance: Callable[[float], None]) -> Lanes:
    """Shape (resamples, 1)."""
    resamples = len(study.folds)
    size = chunk_size(study.problem, resamples)
    parts = [np.arange(resamples)[part] for part in chunks(resamples, size)]
    if study.descent is not None or not (study.problem.is_plain and study.problem.is_narrow):
        studies = (replace(study, folds=_drawn(study, seed, part), _latest={}) for part in parts)
        return join([evaluate(one, [], advance).lanes for one in studies], 0)
    refits = Refits(
        study.problem.without_offset(),
        size,
        study.alphas,
        study.l1_ratios[0],
        study.accuracy(False),
    )

    def solve(part: np.ndarray) -> Lanes:
        lanes = refits.solve(_drawn(study, seed, padded(part, size))).take(slice(len(part)))
        advance(len(part))
        return lanes

    lanes = join(parallel.run(solve, parts, np.inf), 0)
    return lanes._replace(alpha=np.tile(study.alphas, (resamples, 1)))


def bootstrap(
    X: Any,
    y: Any,
    *,
    resamples: int = 1000,
    seed: int = 0,
    dtype: Any = None,
    progress: bool | str = "auto",
    **fit_arguments: Any,
) -> Model:
    """`fit` on each of many resamples of the rows, as a batched model of shape (resamples,).

    Of `n` rows, resample `b` holds `np.random.default_rng([seed, b]).integers(n, size=n)`, each
    with its weight and offset. Its model reaches the objective of `fit` on them, within `tol`.

    >>> x = np.arange(30.0)
    >>> models = jl.bootstrap(x, 2 * x + np.sin(x), resamples=200)
    >>> np.quantile(models.coef, [0.025, 0.975]).round(1)
    array([2., 2.])
    """
    resamples, seed = settings.count(resamples, "resamples"), settings.count(seed, "seed", 0)
    dtype, progress = settings.float_dtype(dtype), settings.progress(progress)
    if unknown := {"cv", "groups"} & fit_arguments.keys():
        raise TypeError(f"bootstrap draws single rows, and takes no {min(unknown)}.")
    with parallel.computing():
        study = plan(X, y, refits=lambda _, folds: folds[-1:] * resamples, **fit_arguments)
        with Progress(resamples, progress) as bar:
            lanes = _refit(study, seed, bar.advance)
        examined = _drawn(
            study, seed, np.flatnonzero(lanes.status == Status.SEPARABLE)[:MOST_EXAMINED]
        )
        diagnosis.warn(
            replace(study, folds=[*examined, study.folds[-1]]), lanes.status, diverged_matters=True
        )
    return tables.like_input(study.model(lanes.take(np.s_[:, 0])), X, dtype)
