"""Standard errors, tests and intervals for an unpenalised model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxlin import distributions, inputs, parallel
from jaxlin.arrays import EPS, Array, each_chunk, is_traced
from jaxlin.display import Report, term_names
from jaxlin.inputs import settings, tables
from jaxlin.losses import Loss, OneVsAll, Softmax, Squared
from jaxlin.model import Model
from jaxlin.problem import Problem
from jaxlin.sparse import dense
from jaxlin.status import Status

# The power of `1 - leverage` that divides a row's squared score.
SANDWICHES = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
COLUMNS = "estimate", "std_error", "statistic", "p_value", "lower", "upper"
# Pieces of this many values are factorised in cache.
PIECE_VALUES = 2**16
# How many standard errors a model may lie from the minimum, by the bytes in one of its floats.
MOST_DISTANCE = {8: 1e-3, 4: 5e-2}
# What rounding may leave of a quantity that is zero, relative to the numbers that it is made of.
ROUNDING = 64 * EPS


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Each array has one entry for each of `names`, the intercept first if there is one.

    A softmax model has one such run of entries for each class after the first.
    """

    names: tuple[str, ...]
    estimate: Array
    std_error: Array
    statistic: Array
    p_value: Array
    """Two-sided, against a coefficient of zero."""
    lower: Array
    upper: Array
    level: float
    loss: str
    rows: int
    """Those with some weight."""
    df: float
    """The degrees of freedom of the t tests. Infinite for z tests."""
    errors: str
    """"classical", or the type of the sandwich."""
    baseline: Any = None
    """For softmax, the class that the others are measured against."""

    def to_frame(self) -> Any:
        """A pandas DataFrame, indexed by `names`."""
        import pandas as pd

        return pd.DataFrame({name: getattr(self, name) for name in COLUMNS}, list(self.names))

    def _report(self) -> Report:
        tests = "z tests" if self.df == np.inf else f"t tests on {self.df:,} degrees of freedom"
        lines = [
            f"Summary of loss={self.loss!r} on {self.rows:,} rows",
            f"{self.errors} standard errors, {tests}, {100 * self.level:g}% intervals",
        ]
        if self.baseline is not None:
            lines[0] += f", each class against {tables.listing([self.baseline])}"
        rows = zip(self.names, *(getattr(self, name) for name in COLUMNS), strict=True)
        table = [[name, *(f"{value:.5g}" for value in values)] for name, *values in rows]
        return Report(lines, [["", *COLUMNS], *table])

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()


class _Piece(NamedTuple):
    design: Array  # (rows, terms)
    slope: Array  # (equations, rows): the loss's derivative
    root: Array  # (outputs, equations, rows): its second derivative is `root.T @ root` in each row
    weight: Array  # (rows,)

    def spread(self, values: Array) -> Array:
        """From (..., equations, rows) to (... * rows, coefficients), by the chain rule."""
        product = np.moveaxis(values, -2, 0)[..., None, :] * self.design.T
        return np.moveaxis(product, -2, 1).reshape(len(self.slope) * self.design.shape[1], -1).T

    def curved(self) -> Array:
        """The matrix whose Gram matrix is this piece's part of the Hessian."""
        return self.spread(self.root * np.sqrt(self.weight))


class _Design:
    """The rows that have weight, as `[1, X] - centre`: a column's offset then costs no digits.

    There is one equation, or for softmax one for each class against the first.
    """

    def __init__(self, problem: Problem, model: Model) -> None:
        self.problem, self.first = problem, int(problem.fit_intercept)
        self.rows = np.flatnonzero(problem.weights(np.arange(problem.rows)))
        self.unit = np.r_[1.0, problem.unit][1 - self.first :]
        fitted = np.c_[np.ravel(model.intercept), np.atleast_2d(model.coef)].astype(float)
        self.estimate = (fitted[1:] - fitted[0] if len(fitted) > 1 else fitted)[:, 1 - self.first :]
        self.centre = np.zeros(len(self.unit))
        if self.first:
            # Any typical value will do, as the column of ones finishes the centring.
            sample = dense(problem.X[self.rows[:: len(self.rows) // 32 + 1]])
            self.centre[1:] = np.sort(sample, 0)[len(sample) // 2]
        self.coef = self.estimate * self.unit  # (equations, terms)
        self.coef[:, 0] += self.coef @ self.centre

    def pieces(self) -> Iterator[_Piece]:
        problem, family, count = self.problem, self.problem.family, self.coef.size
        size = max(PIECE_VALUES // count, 8 * count) // problem.outputs
        for part in each_chunk(len(self.rows), size):
            rows = self.rows[part]
            design = np.ones((len(rows), len(self.unit)), order="F")
            design[:, self.first :] = dense(problem.X[rows])
            design -= self.centre
            y, z = problem.encoded(rows), self.coef @ design.T
            if isinstance(family, Softmax):
                chance = family.mean(np.r_[np.zeros_like(z[:1]), z])
                slope = (chance - y)[1:]
                root = np.sqrt(chance)[:, None] * (np.eye(len(y))[:, 1:, None] - chance[1:])
            else:
                z += problem.offsets(rows)
                slope, root = family.derivative(y, z), np.sqrt(family.curvature(y, z))[None]
            yield _Piece(design, slope, root, problem.weights(rows))


class _Sums(NamedTuple):
    factor: Array  # (coefficients, coefficients), triangular: the Hessian is `factor.T @ factor`
    gradient: Array
    residual: float  # the weighted sum of squared slopes
    variance: float  # of a row's score, for each unit of its curvature


def _measure(design: _Design) -> _Sums:
    """By QR: forming the Hessian would square its condition number."""
    count = design.coef.size
    factor: Array = np.zeros((count, count))
    gradient, sums = np.zeros(count), np.zeros(3)
    for piece in design.pieces():
        score = piece.weight * piece.slope
        gradient += np.ravel(score @ piece.design)
        sums += np.vdot(score, piece.slope), np.sum(score**2), np.sum(piece.root**2 @ piece.weight)
        factor = np.linalg.qr(np.concatenate([factor.T, piece.curved().T], axis=1).T, "r")
    return _Sums(factor, gradient, sums[0], sums[1] / sums[2])


def _require_full_rank(design: _Design, factor: Array, names: tuple[str, ...]) -> None:
    # Below the intercept's row, the factor is that of the centred columns.
    first = design.first
    centred = factor[first : len(names), first : len(names)]
    length = np.linalg.norm(centred, axis=0)
    # Each column over its length with its offset, as its values were rounded at that size.
    scaled = centred / np.hypot(length, design.centre[first:] * factor[0, 0]).clip(1e-300)
    if np.linalg.svd(scaled, compute_uv=False)[-1] > EPS * (8 + len(design.rows) ** 0.5):
        return
    null = abs(np.linalg.svd(scaled)[2][-1])
    involved = [name for name, part in zip(names[first:], null, strict=True) if part > 1e-6]
    where = " on the rows where the loss curves" * isinstance(design.problem.family, Loss)
    raise ValueError(
        f"The columns {tables.listing(involved)} are constant or linearly dependent{where}, so "
        "their coefficients are not determined. Drop one and refit."
    )


def _require_minimum(design: _Design, sums: _Sums, inverse: Array, allowed: float) -> None:
    """Measures the Newton step, in standard errors."""
    problem, variance = design.problem, sums.variance
    if not isinstance(problem.family, Squared | Loss):
        # These have a variance of their own, even where they fit perfectly.
        variance = max(variance, problem.weights(design.rows).mean())
    lengths = np.linalg.norm(sums.factor, axis=0).reshape(design.coef.shape)
    lengths += abs(design.centre * sums.factor[0, 0])
    size = np.vdot(lengths, abs(design.estimate * design.unit))
    if problem.offset is not None:
        size += np.linalg.norm(problem.offset[design.rows])
    if not np.linalg.norm(sums.gradient @ inverse) <= allowed * variance**0.5 + ROUNDING * size:
        raise ValueError(
            "This model is not the unconstrained minimum on these data, so the formulas do not "
            "hold. Pass the X, y, sample_weight and offset that it was fitted on. If it came from "
            "active bounds, class_weight, a loose tol, float32 or lda, refit with plain jl.fit."
        )


def _sandwich(design: _Design, inverse: Array, root: Array, kind: str) -> Array:
    """Each estimate's variance, as the sum of the rows' squared influences on it."""
    variance = np.zeros(len(root))
    for piece in design.pieces():
        square = (piece.spread(piece.weight * piece.slope) @ inverse @ root.T) ** 2
        if SANDWICHES[kind]:
            rest = 1 - np.sum((piece.curved() @ inverse) ** 2, 1, keepdims=True)
            if rest.min() < 1e-10:
                raise ValueError(
                    f"Some row alone decides a coefficient (its leverage is one), so {kind} is "
                    'undefined. Use robust="HC1", or drop that row and its column.'
                )
            square /= rest ** SANDWICHES[kind]
        variance += square.sum(0)
    count = len(design.rows)
    return variance * (count / (count - len(root)) if kind == "HC1" else 1)


def _require_suitable(model: Any) -> None:
    if not isinstance(model, Model):
        raise TypeError(
            f"summary takes a Model from jl.fit, not a {type(model).__name__}. A sweep has "
            "best_model(), and an estimator model_."
        )
    if model.shape:
        raise ValueError(f"This is a batch of models, of shape {model.shape}. Index one of them.")
    if model.schema.targets or isinstance(model.schema.family, OneVsAll):
        kind = "several targets" if model.schema.targets else 'loss="one_vs_all"'
        raise ValueError(f"summary does not cover {kind}. Fit one target, or class, at a time.")
    if model.alpha > 0:
        raise ValueError(
            f"This model is penalised (alpha={float(model.alpha):g}), so its estimates are biased "
            "and the usual tests do not hold. Refit with alpha=0, or use jl.bootstrap."
        )
    if (status := Status(int(model.status))) != Status.CONVERGED:
        remedy = "Refit with solver=None and the default tol and max_iter"
        if status == Status.SEPARABLE:
            remedy = "No finite estimate exists: drop or merge the columns that separate the rows"
        raise ValueError(f"This model has not converged: its status is {status.name}. {remedy}.")


def _read(model: Model, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Problem, float]:
    """The data, with weights near one, and the factor that restores those."""
    schema = model.schema
    table = tables.matching_table(X, schema.names, schema.features)
    problem, found = inputs.problem.problem(
        table, tables.vector(y, "y", table.shape[0], X), loss=schema.loss, degree=schema.degree,
        fit_intercept=schema.fit_intercept,
        offset=None if offset is None else tables.vector(offset, "offset", table.shape[0], X),
    )  # fmt: skip
    if found.labels != schema.labels:
        raise ValueError(
            f"y holds the classes {tables.listing(found.labels)}, but the model was fitted on "
            f"{tables.listing(schema.labels)}. Pass the y of the fit."
        )
    weight = tables.weights(sample_weight, table.shape[0], X, rescale=False)
    if weight is None:
        return problem, 1.0
    return replace(problem, weight=weight / weight.max()), weight.max()


def summary(
    model: Model,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    robust: bool | str = False,
    level: float = 0.95,
) -> Summary:
    """Standard errors, tests and intervals, given the data that `model` was fitted on.

    The squared loss gets t tests, and its weights are precisions. The others get z tests, and
    their weights count rows. `robust` is a sandwich, "HC0" to "HC3". True means "HC0", which is
    also the default for a `Loss`.

    >>> x, y = [0, 1, 2, 3], [1, 3, 4, 8]
    >>> jl.summary(jl.fit(x, y), x, y).std_error.round(3)
    array([0.794, 0.424])
    """
    if is_traced(model, X, y, sample_weight, offset):
        raise TypeError("summary needs concrete data. Call it outside jit, vmap and grad.")
    _require_suitable(model)
    family, level = model.schema.family, settings.number(level, "level", -np.inf)
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    if isinstance(robust, str):
        kind = settings.choice(robust, "robust", SANDWICHES)
    else:
        # A loss that is no likelihood says nothing of the variance, so it has only the sandwich.
        kind = "HC0" if settings.flag(robust, "robust") or isinstance(family, Loss) else "classical"
    names = terms = ("intercept",) * model.schema.fit_intercept + tuple(term_names(model.schema))
    baseline = None
    if isinstance(family, Softmax):
        if SANDWICHES.get(kind):
            raise ValueError(f'{kind} is not defined for loss="softmax". Use "HC0" or "HC1".')
        baseline, *others = model.schema.output_names
        names = tuple(f"{label}: {term}" for label in others for term in terms)
    with parallel.computing():
        problem, weight_unit = _read(model, X, y, sample_weight, offset)
        design = _Design(problem, model)
        rows, squared = len(design.rows), isinstance(family, Squared)
        if rows < len(names) + (squared or kind in SANDWICHES):
            raise ValueError(
                f"{rows} rows are too few to give errors for {len(names)} coefficients. Use more "
                "rows or fewer columns."
            )
        sums = _measure(design)
        _require_full_rank(design, sums.factor, terms)
        inverse = np.linalg.inv(sums.factor)
        _require_minimum(design, sums, inverse, MOST_DISTANCE[model.coef.dtype.itemsize])
        # Back from the centred intercept: the inverse Hessian is `root @ root.T`.
        root = inverse.copy()
        root[:: len(terms)] -= design.centre @ inverse.reshape(*design.coef.shape, -1)
        df = rows - len(names) if squared else np.inf
        if kind in SANDWICHES:
            variance = _sandwich(design, inverse, root, kind)
        else:
            variance = (root**2).sum(1) * (sums.residual / df if squared else 1 / weight_unit)
        estimate = design.estimate.ravel()
        error = np.sqrt(variance) / np.tile(design.unit, len(design.coef))
        statistic, reach = estimate / error, distributions.critical_value(level, df) * error
    p_value = np.array([distributions.tail(value, df) for value in statistic.tolist()])
    columns = estimate, error, statistic, p_value, estimate - reach, estimate + reach
    return Summary(
        names, **tables.like_input(dict(zip(COLUMNS, columns, strict=True)), X), level=level,
        loss=family.name, rows=rows, df=df, errors=kind, baseline=baseline,
    )  # fmt: skip
