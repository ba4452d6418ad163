"""Metrics, with scikit-learn's argument order and conventions.

All but `roc_curve` also work under `jit`, `vmap` and `grad`. There, labels are numbers, and those
whose output has one entry per class need `labels=`. Several targets' scores are averaged.
"""

import math
from typing import Any

import numpy as np

from jaxlin.arrays import Array, is_traced, namespace
from jaxlin.inputs import predictions, settings, tables
from jaxlin.metrics import formulas

__all__ = [
    "accuracy", "confusion_matrix", "f1", "log_loss", "mae", "mse", "poisson_deviance", "precision",
    "r2", "recall", "rmse", "roc_auc", "roc_curve", "validation_bound", "validation_rows",
]  # fmt: skip


def _result(value: Array, like: Any) -> Array:
    return tables.like_input(value[()], like)


def mse(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Array:
    """The mean squared error.

    >>> float(jl.metrics.mse([1, 2], [1, 4]))
    2.0
    """
    return _result(
        formulas.mse(*predictions.quantities(y_true, y_pred, sample_weight)).mean(), y_pred
    )


def rmse(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Array:
    """The root of the mean squared error."""
    return _result(
        formulas.rmse(*predictions.quantities(y_true, y_pred, sample_weight)).mean(), y_pred
    )


def mae(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Array:
    """The mean absolute error."""
    return _result(
        formulas.mae(*predictions.quantities(y_true, y_pred, sample_weight)).mean(), y_pred
    )


def r2(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Array:
    """The share of the variance explained. It is NaN for a single row."""
    y, prediction, weight = predictions.quantities(y_true, y_pred, sample_weight)
    return _result(
        formulas.r2(y, prediction, weight).mean() * (1 if len(weight) > 1 else np.nan), y_pred
    )


def poisson_deviance(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Array:
    """The mean Poisson deviance of positive predictions of counts."""
    y, prediction, weight = predictions.quantities(y_true, y_pred, sample_weight)
    if not is_traced(y) and (y.min() < 0 or prediction.min() <= 0):
        raise ValueError("poisson_deviance needs y_true of zero or more, and positive y_pred.")
    return _result(formulas.poisson_deviance(y, prediction, weight).mean(), y_pred)


def log_loss(y_true: Any, y_proba: Any, sample_weight: Any = None, *, labels: Any = None) -> Array:
    """Cross entropy. `y_proba` has a column per sorted label, or is the greater label's."""
    _, codes, proba, weight = predictions.scored(y_true, y_proba, sample_weight, labels)
    xp = namespace(proba)
    if xp is np and not 0 <= proba.min() <= proba.max() <= 1:
        raise ValueError("y_proba holds values outside 0 to 1. Pass model.predict_proba(X).")
    if proba.shape[1] == 1:
        own = xp.where(codes == 1, proba[:, 0], 1 - proba[:, 0])
    else:
        own = xp.take_along_axis(proba, codes[:, None], axis=1)[:, 0] * 1.0
    surprise = -xp.log(xp.maximum(own, xp.finfo(own.dtype).eps))
    return _result(formulas.log_loss(surprise, weight), y_proba)


def accuracy(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Array:
    """The share of labels predicted rightly."""
    pair, weight = predictions.label_pair(y_true, y_pred, sample_weight)
    y, predicted = pair.values() if is_traced(pair) else predictions.coded(pair, None)[1]
    return _result(formulas.accuracy(y, predicted, weight), y_pred)


def confusion_matrix(
    y_true: Any, y_pred: Any, sample_weight: Any = None, *, labels: Any = None
) -> Array:
    """Counts, with a row for each true label and a column for each predicted one."""
    pair, weight = predictions.label_pair(y_true, y_pred, sample_weight)
    labels, (y, predicted) = predictions.coded(pair, labels)
    size = len(labels) + 1
    table = formulas.tally(y * size + predicted, weight, size**2).reshape(size, size)[:-1, :-1]
    return _result(table.astype(int) if sample_weight is None else table, y_pred)


def _class_metric(name: str, meaning: str) -> Any:
    def metric(
        y_true: Any,
        y_pred: Any,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        pos_label: Any = 1,
        average: str | None = "binary",
    ) -> Array:
        if average is not None:
            settings.choice(average, "average", ["binary", "micro", "macro", "weighted"])
        pair, weight = predictions.label_pair(y_true, y_pred, sample_weight)
        if average != "binary":
            labels, (y, predicted) = predictions.coded(pair, labels)
            return _result(
                formulas.class_score(name, y, predicted, weight, len(labels), average), y_pred
            )
        found, codes = predictions.coded(pair, [pos_label] if is_traced(pair) else None)
        if len(found) > 2:
            raise ValueError(f'There are {len(found)} classes. Pass average="macro", or None.')
        if len(found) == 2 and pos_label not in found.tolist():
            raise ValueError(
                f"Choose pos_label= among {tables.listing(found)}; it is {pos_label!r}."
            )
        positive = [*found.tolist(), pos_label].index(pos_label)
        y, predicted = ((code != positive).astype(int) for code in codes)
        return _result(formulas.class_score(name, y, predicted, weight, 1, "macro"), y_pred)

    metric.__name__ = metric.__qualname__ = name
    metric.__doc__ = f"""{meaning} It is zero where that is undefined.

    `average` is "binary" (for `pos_label`), "micro", "macro", "weighted", or None for each label.
    """
    return metric


precision = _class_metric("precision", "The share of a class's predictions that are right.")
recall = _class_metric("recall", "The share of a class's rows that are found.")
f1 = _class_metric("f1", "The harmonic mean of precision and recall.")


def _positive(classes: np.ndarray, pos_label: Any) -> int:
    return (
        1
        if pos_label is None
        else int(tables.recode(np.array([pos_label]), classes, "pos_label")[0])
    )


def _require_every_class(classes: np.ndarray, totals: Array) -> None:
    if not is_traced(totals) and not totals.all():
        raise ValueError(
            f"y_true has no row of class {tables.listing(classes[totals == 0])}. "
            "ROC needs every class."
        )


def roc_auc(
    y_true: Any,
    y_score: Any,
    sample_weight: Any = None,
    *,
    labels: Any = None,
    pos_label: Any = None,
    average: str | None = "macro",
) -> Array:
    """The area under the ROC curve. A vector scores `pos_label`, by default the greater label.

    With more than two classes each is set against the rest, and `average` is "macro", "weighted"
    or None.
    """
    classes, codes, score, weight = predictions.scored(y_true, y_score, sample_weight, labels)
    totals = formulas.tally(codes, weight, len(classes))
    _require_every_class(classes, totals)
    if len(classes) == 2:
        positive = _positive(classes, pos_label)
        return _result(
            formulas.roc_auc(codes == positive, score[:, positive % score.shape[1]], weight),
            y_score,
        )
    xp = namespace(score)
    areas = xp.stack(
        [formulas.roc_auc(codes == k, score[:, k], weight) for k in range(len(classes))]
    )
    if average is None:
        return _result(areas, y_score)
    weighted = settings.choice(average, "average", ["macro", "weighted"]) == "weighted"
    return _result(formulas.mean(areas, totals) if weighted else areas.mean(), y_score)


def roc_curve(
    y_true: Any,
    y_score: Any,
    sample_weight: Any = None,
    *,
    pos_label: Any = None,
    drop_intermediate: bool = True,
) -> tuple[Array, Array, Array]:
    """False and true positive rates, and the falling thresholds at or above which they hold."""
    if is_traced(y_true, y_score, sample_weight):
        raise TypeError("The length of roc_curve depends on the data. Call it outside jit.")
    classes, codes, score, weight = predictions.scored(y_true, y_score, sample_weight, None)
    if len(classes) > 2:
        raise ValueError(
            "roc_curve takes two classes. Pass y_true == label and that label's scores."
        )
    _require_every_class(classes, formulas.tally(codes, weight, 2))
    positive = _positive(classes, pos_label)
    score = score[:, positive % score.shape[1]]
    order = np.argsort(score)[::-1]
    order = order[weight[order] > 0]
    ends = np.flatnonzero(np.diff(score[order], append=-np.inf))
    false, true = (
        (weight * ((codes == positive) == side))[order].cumsum()[ends] for side in (False, True)
    )
    kept = np.ones(len(ends), bool)
    if drop_intermediate:
        kept[1:-1] = (np.diff(false, 2) != 0) | (np.diff(true, 2) != 0)
    curve = (
        np.r_[0, false[kept] / false[-1]],
        np.r_[0, true[kept] / true[-1]],
        np.r_[np.inf, score[order[ends[kept]]]],
    )
    return tables.like_input(curve, y_score)


def validation_bound(n: Any, delta: Any = 0.05) -> Array:
    """Hoeffding's bound on how far an error rate on `n` held-out rows is from the true one.

    It holds with probability `1 - delta`, for a model that was chosen without those rows.
    """
    if not is_traced(n, delta):
        n, delta = np.asarray(n, float), np.asarray(delta, float)
        if not ((n > 0).all() and ((delta > 0) & (delta < 1)).all()):
            raise ValueError("validation_bound needs a positive n, and delta between 0 and 1.")
    xp = namespace(n, delta)
    return xp.sqrt(xp.log(2 / delta) / (2 * n))


def validation_rows(error: float, delta: float = 0.05) -> int:
    """The fewest held-out rows whose `validation_bound` is at most `error`.

    >>> jl.metrics.validation_rows(0.01)
    18445
    """
    ratio = validation_bound(1, delta) / settings.number(error, "error", above=True)
    return math.ceil(ratio**2 * (1 - 1e-12))
