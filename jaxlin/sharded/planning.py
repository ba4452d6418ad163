"""The arguments of a call on sharded rows, as one study that every host agrees on."""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxlin import inputs, planning
from jaxlin.arrays import Array
from jaxlin.engine.grid import POINTS
from jaxlin.evaluation import study_scorers
from jaxlin.folds import ALL_ROWS, Fold
from jaxlin.inputs import settings, shards, tables
from jaxlin.losses import Loss
from jaxlin.problem import Problem
from jaxlin.scorers import is_named
from jaxlin.sharded.data import ShardedData, ShardedProblem
from jaxlin.sharded.hosts import Hosts
from jaxlin.study import Study

# The metrics whose power of this order is a weighted mean over the rows.
POWERS = {"rmse": 2} | dict.fromkeys(
    ("mse", "mae", "poisson_deviance", "loss", "log_loss", "accuracy"), 1
)
_PER_ROW = "y", "sample_weight", "offset", "cv"


class _Checked(NamedTuple):
    """One shard. Its labels and fold ids are positions among its own distinct ones."""

    rows: slice
    X: Array
    y: Array
    weight: Array
    offset: Array
    ids: Array
    labels: Array
    fold_names: Array


def _refuse(what: str, remedy: str = "") -> None:
    raise ValueError(
        f"{what} is not supported on sharded rows. {remedy or 'Leave it out, or use one device.'}"
    )


def _has_ids(arguments: dict[str, Any]) -> bool:
    """Whether `cv` gives each row's fold. Refuses what needs all rows in one place."""
    for name in ("solver", "validation", "groups", "class_weight"):
        if arguments.get(name) is not None:
            _refuse("GradientDescent" if name == "solver" else name)
    if isinstance(arguments["loss"], Loss):
        _refuse("jl.Loss", "Use a named loss.")
    if len(shape := tables.shape_of(arguments["y"], "y")) == 2 and shape[1] > 1:
        _refuse("A y of several columns", "Fit one target at a time.")
    cv, remedy = arguments.get("cv"), "Pass a number of folds, or one fold id per row."
    if isinstance(cv, str):
        _refuse(f'cv="{cv}"', remedy)
    pairs = isinstance(cv, list | tuple) and len(cv) and settings.is_sequence(cv[0])
    if pairs or hasattr(cv, "split") or hasattr(cv, "__next__"):
        _refuse("A splitter or a list of pairs as cv", remedy)
    return cv is not None and settings.is_sequence(cv)


def _distinct(values: Array, name: str) -> tuple[Array, Array]:
    if values is None or not len(values):
        return np.zeros(0), np.zeros(0, int)
    found, codes = tables.distinct(values, name)
    if found.dtype.kind not in "biufU":
        _refuse(f"{name} of dtype {found.dtype}", "Use numbers or text.")
    return found, codes


def _check(
    shard: shards.Shard, y: Array, weight: Array, offset: Array, ids: Array, loss: Any, degree: int
) -> _Checked:
    """By the ordinary checks, less those that only all rows together can fail."""
    (rows, _), labels = shard.X.shape, np.zeros(0)
    if classifies := inputs.problem.family_of(loss).classifies:
        labels, y = _distinct(y, "y")
        if len(labels) > 1:
            tables.labels(labels, len(labels), None, None)
    if rows:
        checked, _ = inputs.problem.problem(
            shard.X, y, loss="squared" if classifies else loss, degree=degree, offset=offset
        )
        if (checked.unit != 1).any():
            _refuse("A column of a size beyond 1e100, or below 1e-100,", "Rescale it.")
        X, y, offset = checked.X, checked.y, checked.offset
    else:
        X = inputs.problem.expanded(shard.X, degree)
    if weight is not None and (weight := tables.real_vector(weight, "sample_weight", rows)).any():
        tables.weights(weight, rows)
    fold_names, ids = _distinct(ids, "cv")
    return _Checked(shard.rows, X, y, weight, offset, ids, labels, fold_names)


def _checked_shards(
    arguments: dict[str, Any], has_ids: bool, pieces: list[shards.Shard]
) -> list[_Checked]:
    X, given = arguments["X"], arguments | {"cv": arguments["cv"] if has_ids else None}
    degree = max(settings.axis(arguments["degree"], "degree", settings.count).values)
    columns = (shards.beside(X, pieces, given[name], name) for name in _PER_ROW)
    checked = []
    for shard, y, weight, offset, ids in zip(pieces, *columns, strict=True):
        try:
            checked.append(_check(shard, y, weight, offset, ids, arguments["loss"], degree))
        except (TypeError, ValueError) as error:
            if shard.rows.start and " row " in str(error):
                error.args = (f"Counting rows from {shard.rows.start}: {error}",)
            raise
    return checked


def _union(each: list[Array], hosts: Hosts) -> Array:
    """The sorted values that occur in any host's vectors."""
    told = hosts.tell([[one.tolist(), one.dtype.str] for one in each if len(one)])
    return np.unique(np.concatenate([np.array(*one) for host in told for one in host]))


def _template(
    arguments: dict[str, Any], features: int, labels: Array, folds: int, scoring: Any
) -> tuple[Study, list[str]]:
    """The ordinary plan on a few made-up rows, which checks every other argument."""
    rows, table = max(len(labels), folds), getattr(arguments["X"], "X", None)
    X: Any = np.zeros((rows, features))
    if hasattr(table, "columns"):
        X = tables.take(table, np.zeros(rows, int))
    made_up: dict[str, Any] = dict.fromkeys(_PER_ROW) | {"X": X, "y": np.resize(labels, rows)}
    if folds:
        made_up["cv"] = np.arange(rows) % folds
    if isinstance(arguments["alpha"], str) and arguments["alpha"] == "auto":
        made_up["alpha"] = np.ones(POINTS)
    study = planning.plan(**arguments | made_up)
    scorers = study_scorers(study, scoring)
    for scorer in scorers:
        if scorer.name not in POWERS or not is_named(scorer):
            _refuse(f'scoring="{scorer.name}"', f"Choose from {', '.join(POWERS)}.")
    return study, [scorer.name for scorer in scorers]


def _digests(facts: dict[str, Any]) -> dict[str, str]:
    def digest(value: Any) -> str:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        return hashlib.sha256(repr(value).encode()).hexdigest()[:16]

    return {name: digest(value) for name, value in facts.items()}


def _settings(study: Study) -> dict[str, Any]:
    problem = study.problem
    return {
        "alpha": study.alphas, "l1_ratio": study.l1_ratios, "degree": study.degrees,
        "tol": study.tol, "max_iter": study.max_iter, "keep_train_scores": study.scores_training,
        "standardize": problem.standardize, "fit_intercept": problem.fit_intercept,
        "penalty_factor": problem.penalty_factor, "bounds": problem.bounds,
        "the names of the columns": study.schema.names, "n_classes": study.schema.classes,
    }  # fmt: skip


def _dealt(
    folds: int, seed: int, spans: list[list[slice]], codes: list[Array] | None, hosts: Hosts
) -> list[Array]:
    """The fold ids that one device would deal. To stratify alike, hosts exchange class codes."""
    rows, strata = max(span.stop for host in spans for span in host), None
    if codes is not None:
        strata = np.empty(rows, np.uint16)
        for host, told in zip(spans, hosts.ragged(np.hstack(codes).astype(np.uint16)), strict=True):
            strata[np.hstack([np.arange(span.start, span.stop) for span in host])] = told
    ids = np.empty(rows, int)
    for index, fold in enumerate(inputs.cv.resolve(folds, None, None, rows, strata, None, seed)):
        ids[fold.test] = index
    return [ids[span] for span in spans[hosts.position]]


def _spans(checked: list[_Checked], is_local: bool, hosts: Hosts) -> list[list[slice]]:
    """Where every host's shards lie among all rows."""
    told = hosts.tell([[one.rows.start, one.rows.stop] for one in checked])
    first = np.cumsum([0, *(np.max(host) for host in told)]) * is_local
    return [
        [slice(first[index] + start, first[index] + stop) for start, stop in host]
        for index, host in enumerate(told)
    ]


def plan(arguments: dict[str, Any], scoring: Any = None) -> Study:
    """`planning.plan` for a sharded `X`."""
    arguments, hosts = {"cv": None, "seed": 0} | arguments, Hosts.of(arguments["X"])
    cv, is_local = arguments["cv"], isinstance(arguments["X"], shards.LocalRows)
    with hosts.raising_together():
        has_ids, family = _has_ids(arguments), inputs.problem.family_of(arguments["loss"])
        pieces = sorted(shards.of_table(arguments["X"]), key=lambda shard: shard.device.id)
        checked, features = _checked_shards(arguments, has_ids, pieces), pieces[0].X.shape[1]
        count = 0 if cv is None or has_ids else settings.count(cv, "cv", 2)
        seed = settings.count(arguments["seed"], "seed", 0)
    hosts.require_same(
        {"the number of columns": features, "loss": family.name, "cv": [has_ids, count]}
        | {name: arguments[name] is None for name in ("sample_weight", "offset")}
        | {"seed": seed, "alpha": isinstance(arguments["alpha"], str)}
    )
    spans = _spans(checked, is_local, hosts)
    if not (rows := max(span.stop for host in spans for span in host)):
        raise ValueError("X has no rows on any process.")
    labels = _union([one.labels for one in checked], hosts) if family.classifies else np.zeros(1)
    if has_ids:
        names = _union([one.fold_names for one in checked], hosts)
        count = len(names)
    with hosts.raising_together():
        study, metrics = _template(arguments, features, labels, count, scoring)
        classes = study.schema.classes
        codes = [
            np.zeros(len(one.X), int)
            if classes is None
            else tables.recode(one.labels, classes, "y")[one.y.astype(int)]
            for one in checked
        ]
        if has_ids:
            ids = [tables.recode(one.fold_names, names, "cv")[one.ids] for one in checked]
    hosts.require_same(_digests(_settings(study) | {"scoring": metrics}))
    if not replace(study.problem, X=np.broadcast_to(0, (rows, study.problem.features))).is_narrow:
        _refuse(f"A wide problem, of {study.problem.features:,} columns,", "Use one device.")
    if not count:
        ids = [0 * code for code in codes]
    elif not has_ids:
        ids = _dealt(count, seed, spans, None if classes is None else codes, hosts)

    strata = 1 if classes is None else len(classes)
    kinds = np.arange(max(count, 1) * strata).reshape(-1, strata)
    problem = ShardedProblem.of(
        _problems(study.problem, checked, codes, hosts),
        [kinds[fold, code] for fold, code in zip(ids, codes, strict=True)],
        1.0 * kinds.ravel() % strata,
        hosts,
    )
    folds = [*map(Fold, kinds[:count]), ALL_ROWS]
    inputs.cv.require_weight(folds, problem)
    alphas = None if isinstance(arguments["alpha"], str) else study.alphas
    return replace(
        study, problem=problem, folds=folds, alphas=alphas, given_rows=problem.rows,
        data_type=ShardedData, _latest={},
    )  # fmt: skip


def _problems(
    template: Problem, checked: list[_Checked], codes: list[Array], hosts: Hosts
) -> list[Problem]:
    """The shards, with weights rescaled by one factor on every host."""
    weights = [one.weight for one in checked]
    if weights[0] is not None:
        largest = hosts.gather(np.hstack(weights).max(initial=0)).max(keepdims=True)
        factor = tables.weights(largest, 1) / largest
        weights = [weight * factor for weight in weights]
    return [
        replace(
            template,
            X=one.X,
            y=1.0 * code if template.family.classifies else one.y,
            weight=weight,
            offset=one.offset,
            unit=np.ones(template.features),
        )
        for one, code, weight in zip(checked, codes, weights, strict=True)
    ]
