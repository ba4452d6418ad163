"""`fit` and `sweep`."""

from dataclasses import replace
from typing import Any

from jaxlin import diagnosis, parallel, per_target, shortcut
from jaxlin.arrays import lenient
from jaxlin.assembly import assemble
from jaxlin.descent import GradientDescent
from jaxlin.evaluation import evaluate, study_scorers
from jaxlin.inputs import settings, shards, tables
from jaxlin.model import Model
from jaxlin.planning import plan
from jaxlin.progress import Progress
from jaxlin.result import Sweep
from jaxlin.sharded import study as sharded
from jaxlin.status import Status
from jaxlin.traced import study as traced
from jaxlin.traced.arguments import is_any_traced

_OF_RESULTS = "scoring", "keep_fold_models", "keep_train_scores", "alpha_per_target"


def _presentation(arguments: dict[str, Any]) -> tuple[Any, bool | str]:
    """Takes out the arguments that change no lane."""
    return settings.float_dtype(arguments.pop("dtype")), settings.progress(
        arguments.pop("progress")
    )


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
    class_weight: Any = None,
    penalty_factor: Any = None,
    offset: Any = None,
    bounds: Any = None,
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

    `loss` is "squared" (`y` may have several columns), "logistic", "softmax", "one_vs_all",
    "poisson" or a `Loss`. `degree` fits polynomial features, and `standardize` applies the penalty
    and any gradient steps to columns of unit variance; `coef` and `bounds=(lower, upper)` are in
    the units of the input either way. `penalty_factor` multiplies each coefficient's penalty, and
    `offset` is added to each row's score. `class_weight` is a dict or "balanced". `solver=None`
    finds the minimum to nearly full precision.

    >>> model = jl.fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[10]]).round(9)
    array([21.])
    """
    arguments = dict(locals())
    dtype, progress = _presentation(arguments)
    if is_any_traced(arguments):
        with lenient():
            return tables.like_input(traced.fit(arguments), X, dtype)
    spread = shards.is_spread(X)
    if not spread and (model := shortcut.fit(arguments)) is not None:
        return tables.like_input(model, X, dtype)
    with sharded.in_step() if spread else parallel.computing():
        study = sharded.plan(arguments) if spread else plan(**arguments)
        with Progress(1, progress) as bar:
            ((_, lanes),) = study.run(True, bar.advance)
        diagnosis.warn(study, lanes.status, diverged_matters=True)
    return tables.like_input(study.model(lanes.take((0, 0))), X, dtype)


def sweep(
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    scoring: Any = None,
    seed: int = 0,
    keep_fold_models: bool = False,
    keep_train_scores: bool = False,
    alpha_per_target: bool = False,
    progress: bool | str = "auto",
    loss: Any = "squared",
    alpha: Any = 0.0,
    l1_ratio: Any = 0.0,
    degree: Any = 1,
    standardize: bool = False,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    penalty_factor: Any = None,
    offset: Any = None,
    bounds: Any = None,
    solver: GradientDescent | None = None,
    validation: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    n_classes: int | None = None,
    dtype: Any = None,
) -> Sweep:
    """Cross-validate a whole grid. Takes the arguments of `fit`; each sequence becomes an axis.

    `alpha="auto"` is 100 values from an empty model to a nearly unpenalised one. `cv` is a number
    of folds (shuffled by `seed`, stratified for classes), whole `groups` together), "loo", its
    approximation "alo", one fold id per row, a splitter, (train, test) pairs, or None. `scoring` is
    a name in `jl.metrics`, a JAX function `(y, prediction, sample_weight)` to minimise, or a list.
    Every lane reaches the objective of `fit` on its fold's training rows, within `tol`.

    >>> X = np.arange(20.0)[:, None]
    >>> jl.sweep(X, 2 * X + 1, alpha=[0, 1, 10]).best_params()
    {'alpha': 0.0}
    """
    arguments = {name: value for name, value in locals().items() if name not in _OF_RESULTS}
    dtype, progress = _presentation(arguments)
    purpose: dict[str, Any] = {
        "sweeping": True,
        "scored": True,
        "scores_training": keep_train_scores,
    }
    if is_any_traced(arguments):
        if alpha_per_target:
            raise ValueError("alpha_per_target cannot be traced. Sweep one target at a time.")
        with lenient():
            result = traced.sweep(arguments, scoring, keep_fold_models, **purpose)
        return tables.like_input(result, X, dtype)
    spread, arguments = shards.is_spread(X), arguments | purpose | {"keeps_folds": keep_fold_models}
    with sharded.in_step() if spread else parallel.computing():
        study = sharded.plan(arguments, scoring) if spread else plan(**arguments)
        metrics = study_scorers(study, scoring)
        if settings.flag(alpha_per_target, "alpha_per_target"):
            per_target.require_possible(study, metrics[0])
        lanes = study.points * (len(study.folds) + (study.shortcut == "alo"))
        with Progress(lanes, progress) as bar:
            found = (sharded.evaluate if spread else evaluate)(study, metrics, bar.advance)
        result = assemble(study, metrics, found, keep_fold_models)
        if spread:
            result = replace(result, held_out=None)
        if alpha_per_target:
            result = per_target.choose(study, metrics[0], found, result)
        diverged = (found.lanes.status == Status.DIVERGED).any(0)
        diagnosis.warn(study, found.lanes.status, diverged_matters=diverged.all())
    return tables.like_input(result, X, dtype)
