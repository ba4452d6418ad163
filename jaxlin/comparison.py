"""Cross-validation of any fitting function."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlin import inputs, scorers, selection
from jaxlin import scoring as lane_scores
from jaxlin.arrays import Array, float64
from jaxlin.inputs import settings, tables
from jaxlin.inputs.problem import quantities
from jaxlin.losses import Softmax, Squared, Targets
from jaxlin.predictor import classes_of
from jaxlin.problem import Problem
from jaxlin.result import Sweep
from jaxlin.scorers import Scorer


class CrossValidation(NamedTuple):
    scores: Array  # (folds,), by the first metric
    models: list[Any]  # what `fit_fn` returned for each fold
    mean_score: Array
    score_se: Array
    all_scores: dict[str, Array]


def _as_predictor(model: Any, X: Any, classes: np.ndarray | None, by_labels: bool) -> Array:
    """Any model's answers, as the z (1, outputs, rows) of a model that would give the same."""
    count = tables.row_count(X)
    if classes is None:
        return np.atleast_2d(
            quantities(Squared(), model.predict(X), "the prediction", count, None).T
        )[None]
    proba = np.zeros((len(classes), count))
    if by_labels:
        found, codes = tables.distinct(
            tables.vector(model.predict(X), "the prediction", count), "y"
        )
        proba[tables.recode(found, classes, "the prediction")[codes], np.arange(count)] = 1
    else:
        proba[tables.recode(np.asarray(classes_of(model)), classes, "the model")] = np.transpose(
            model.predict_proba(X)
        )
    return np.log(proba.clip(np.finfo(float).tiny))[None]


def cross_validate(
    fit_fn: Callable[[Any, Any], Any],
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    scoring: Any,
    seed: int = 0,
) -> CrossValidation:
    """Scores `fit_fn(X, y)`, which is given each fold's training rows only.

    It may return a model of this library or of scikit-learn, or a `Sweep`, whose best model is
    scored. The folds are those that `sweep` makes from the same `cv`, `groups` and `seed`.

    >>> X = np.arange(20.0)[:, None]
    >>> float(jl.cross_validate(jl.fit, X, 2 * X + 1, scoring="r2").mean_score.round(9))
    1.0
    """
    tables.require_in_memory(X, "cross_validate")
    count, targets = tables.row_count(X), math.prod(tables.shape_of(y, "y")[1:])
    labels = tables.vector(y, "y", count, X) if targets == 1 else np.zeros(count)
    classifies = scorers.wants_classes(scoring)
    stratify = labels.dtype.kind != "f" if classifies is None else classifies
    strata = tables.distinct(labels, "y")[1] if stratify else None
    group_codes = inputs.cv.group_codes(groups, count, X)
    folds = inputs.cv.resolve(cv, X, y, count, strata, group_codes, settings.count(seed, "seed", 0))
    if not folds or (isinstance(cv, str) and cv == "alo"):
        raise ValueError(f"cross_validate refits on real folds, so it cannot take cv={cv!r}.")
    trains = (fold.training_rows(count) for fold in folds)
    models = [fit_fn(tables.take(X, rows), tables.take(y, rows)) for rows in trains]
    chosen = [model.best_model() if isinstance(model, Sweep) else model for model in models]

    if classifies or (classifies is None and classes_of(chosen[0]) is not None):
        classes, codes = tables.distinct(labels, "y")
        problem = Problem.of_targets(codes.astype(float), Softmax(), len(classes))
    else:
        family = Squared() if targets == 1 else Targets()
        classes, problem = (
            None,
            Problem.of_targets(quantities(family, y, "y", count, X), family, targets),
        )
    with float64():
        metrics = scorers.resolve(scoring, problem.family, classes, targets * (targets > 1))

    def score(scorer: Scorer, rows: Array, z: Array) -> float:
        with float64():
            return lane_scores.score_rows(problem, [scorer], rows, 1, lambda _: z).item()

    tests, all_scores, answers = [fold.test for fold in folds], {}, {}
    for scorer in metrics:
        if (by_labels := scorer.uses_labels) not in answers:
            pairs = zip(chosen, tests, strict=True)
            answers[by_labels] = [
                _as_predictor(model, tables.take(X, rows), classes, by_labels)
                for model, rows in pairs
            ]
        all_scores[scorer.name] = np.array(
            [score(scorer, *pair) for pair in zip(tests, answers[by_labels], strict=True)]
        )
    first = metrics[0]
    mean, error = selection.summarize(all_scores[first.name], np.array(list(map(len, tests))))
    if np.isnan(mean):
        mean = np.float64(
            score(first, np.concatenate(tests), np.concatenate(answers[first.uses_labels], axis=-1))
        )
    return CrossValidation(all_scores[first.name], models, mean, error, all_scores)
