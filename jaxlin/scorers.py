"""What `scoring=` means: metrics as functions of many lanes' linear predictors."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import metrics
from jaxlin.arrays import Array, namespace
from jaxlin.inputs import settings, traceable
from jaxlin.losses import Family, Squared
from jaxlin.metrics import formulas

# Maps the family, y (rows,), z (lanes, outputs, rows) and weights (rows,) to (lanes,).
Score = Callable[[Family, Array, Array, Array], Array]


class Scorer(NamedTuple):
    name: str
    score: Score
    higher_is_better: bool = False
    # Whether it is undefined on rows that lack a class, or whose target is constant.
    needs_variety: bool = False
    # Maps the mean loss to the score, where that determines it.
    from_loss: Callable[[Array], Array] | None = None
    uses_labels: bool = False


def _on_values(formula: Callable[..., Array]) -> Score:
    def score(family: Family, y: Array, z: Array, weight: Array) -> Array:
        return formula(family.encode(y, 1), family.mean(z), weight[..., None, :]).mean(-1)

    return score


def _mean_loss(family: Family, y: Array, z: Array, weight: Array) -> Array:
    return formulas.mean(family.value(family.encode(y, z.shape[-2]), z), weight)


def _log_loss(family: Family, y: Array, z: Array, weight: Array) -> Array:
    return formulas.log_loss(family.surprise(family.encode(y, z.shape[-2]), z), weight)


def _accuracy(family: Family, y: Array, z: Array, weight: Array) -> Array:
    return formulas.accuracy(y, family.codes(z), weight)


def _class_score(name: str, family: Family, y: Array, z: Array, weight: Array) -> Array:
    arguments = name, y.astype(int), family.codes(z), weight
    if z.shape[-2] > 2:
        return formulas.class_score(*arguments, z.shape[-2], "present")
    return formulas.class_score(*arguments, 2, None)[..., 1]


def _roc_auc(family: Family, y: Array, z: Array, weight: Array) -> Array:
    if z.shape[-2] == 1:
        return formulas.roc_auc(y == 1, z[:, 0], weight)
    proba = family.probabilities(z)
    classes = z.shape[-2]
    return sum(formulas.roc_auc(y == k, proba[..., k], weight) for k in range(classes)) / classes


_QUANTITIES = [
    Scorer("mse", _on_values(formulas.mse), from_loss=lambda loss: 2 * loss),
    Scorer("rmse", _on_values(formulas.rmse), from_loss=lambda loss: np.sqrt(2 * loss)),
    Scorer("mae", _on_values(formulas.mae)),
    Scorer("r2", _on_values(formulas.r2), True, True),
    Scorer("poisson_deviance", _on_values(formulas.poisson_deviance)),
    Scorer("loss", _mean_loss),
]
_CLASSES = [
    Scorer("log_loss", _log_loss),
    Scorer("accuracy", _accuracy, True, uses_labels=True),
    Scorer("roc_auc", _roc_auc, True, True),
    *(
        Scorer(name, partial(_class_score, name), True, True, uses_labels=True)
        for name in ("precision", "recall", "f1")
    ),
]
_NAMED = {scorer.name: scorer for scorer in _QUANTITIES + _CLASSES}


def _metric_name(scoring: Any) -> str | None:
    """The metric that a name, one of `jl.metrics`, or a `partial` of one stands for."""
    if isinstance(scoring, str):
        return settings.choice(scoring, "scoring", _NAMED)
    function = scoring.func if isinstance(scoring, partial) else scoring
    return next((name for name in _NAMED if function is getattr(metrics, name, _NAMED)), None)


def is_named(scorer: Scorer) -> bool:
    return scorer.score in [named.score for named in _NAMED.values()]


def _listed(scoring: Any) -> list[Any]:
    return list(scoring) if isinstance(scoring, list | tuple) else [scoring]


def wants_classes(scoring: Any) -> bool | None:
    """None if only a function of the user's is given, which may want either."""
    names = [name for name in map(_metric_name, _listed(scoring)) if name]
    return _NAMED[names[0]] in _CLASSES if names else None


def _with_options(scorer: Scorer, function: partial, classes: np.ndarray | None) -> Scorer:
    """A metric with the user's options, which may name labels, called lane by lane."""

    def score(family: Family, y: Array, z: Array, weight: Array) -> Array:
        assert classes is not None
        call = (
            function
            if scorer.uses_labels or "labels" in function.keywords
            else partial(function, labels=classes)
        )
        predicted = classes[family.codes(z)] if scorer.uses_labels else family.probabilities(z)
        return np.array([call(classes[y.astype(int)], one, weight) for one in predicted])

    return scorer._replace(score=score)


@partial(jax.jit, static_argnames="function")
def _mapped(function: Callable[..., Array], y: Array, prediction: Array, weight: Array) -> Array:
    each_set = function if weight.ndim == 1 else jax.vmap(function)
    return jax.vmap(each_set, (None, 0, None))(y, prediction, weight)


def _custom(function: Any, classes: np.ndarray | None, targets: int) -> Scorer:
    if not callable(function):
        raise TypeError(f"scoring must be the name of a metric, or a function, not {function!r}.")
    rows = np.ones(64)
    y = np.ones((64, targets)) if targets else rows
    example = (y, y) if classes is None else (rows.astype(int), np.ones((64, len(classes))))
    try:
        traced = traceable.Traced(function, function, *example, rows)
        shape = jnp.shape(jax.eval_shape(traced, *example, rows))
    except TypeError as error:
        raise TypeError(
            "scoring must take (y, prediction, sample_weight) and be written with jax.numpy."
        ) from error
    if shape:
        raise ValueError(f"scoring must return one number, not an array of shape {shape}.")

    def score(family: Family, y: Array, z: Array, weight: Array) -> Array:
        pair = (
            (y.astype(int), family.probabilities(z))
            if family.classifies
            else (y, family.predict(z))
        )
        return namespace(z).asarray(_mapped(traced, *pair, weight))

    return Scorer(getattr(function, "__name__", "custom"), score)


def resolve(
    scoring: Any, family: Family, classes: np.ndarray | None, targets: int = 0
) -> list[Scorer]:
    scorers: list[Scorer] = []
    for item in _listed(family.scoring if scoring is None else scoring):
        name = _metric_name(item)
        scorer = _custom(item, classes, targets) if name is None else _NAMED[name]
        suitable = _CLASSES if family.classifies else _QUANTITIES
        if name is not None and scorer not in suitable:
            names = ", ".join(one.name for one in suitable)
            raise ValueError(
                f'scoring="{name}" does not suit loss="{family.name}". Choose from {names}.'
            )
        if family != Squared() and name != ("mse" if targets else None):
            scorer = scorer._replace(from_loss=None)
        if isinstance(item, partial) and scorer in _CLASSES and scorer.needs_variety:
            scorer = _with_options(scorer, item, classes)
        if scorer.name in [earlier.name for earlier in scorers]:
            scorer = scorer._replace(name=f"{scorer.name}_{len(scorers)}")
        scorers.append(scorer)
    if not scorers:
        raise ValueError("scoring is empty. Name at least one metric.")
    return scorers
