"""Linear and quadratic discriminant analysis, from each class's moments."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin import inputs, parallel
from jaxlin.arrays import EPS, Array, is_traced, matmul, namespace
from jaxlin.engine.fold_data import PIECE_VALUES, FoldData
from jaxlin.folds import ALL_ROWS, Batch
from jaxlin.inputs import settings, tables
from jaxlin.inputs.problem import Schema
from jaxlin.losses import Logistic, Squared
from jaxlin.model import Model
from jaxlin.predictor import Predictor
from jaxlin.sparse import dense
from jaxlin.status import Status

# Below this eigenvalue, a correlation matrix is singular to the accuracy of its sums.
SINGULAR = 1e-13


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class QuadraticModel(Predictor):
    """A class's score is `intercept - |(x - mean) @ whitening|^2 / 2`."""

    means: Array  # (classes, features)
    whitening: Array  # (classes, features, features)
    intercept: Array  # (classes,)
    schema: Schema = field(metadata={"static": True})

    def _predictor(self, X: Any) -> Array:
        rows = tables.matching_table(X, self.schema.names, self.schema.features)
        traced = is_traced(rows, self)
        if traced:
            tables.require_plain(rows, "A traced model")
        means, whitening, intercept = (
            part if traced else np.asarray(part, float)
            for part in (self.means, self.whitening, self.intercept)
        )

        def score(rows: Array) -> Array:
            white = matmul(dense(rows) - means[:, None], whitening)
            z = intercept[:, None] - namespace(white).einsum("krf,krf->kr", white, white) / 2
            return z if len(z) > 2 else z[1:] - z[:1]

        lines = len(means) if len(means) > 2 else 1
        return (
            score(rows)
            if traced
            else self._in_pieces(rows, lines, PIECE_VALUES // means.size // 4, score)
        )

    def __repr__(self) -> str:
        classes = tables.listing(self.schema.labels)
        return f"QuadraticModel(features={self.schema.features}, classes=[{classes}])"


class _Classes(NamedTuple):
    """On the columns that vary, each divided by its pooled standard deviation."""

    schema: Schema
    centre: Array  # (features,), in the units of the input
    projection: Array  # (features, columns): from centred input to these columns
    counts: Array  # (classes,)
    log_priors: Array
    means: Array  # (classes, columns)
    scatter: Array  # (classes, columns, columns)


def _measure(X: Any, y: Any, priors: Any, sample_weight: Any) -> _Classes:
    problem, schema = inputs.problem.problem(X, y, loss="softmax")
    weight = tables.weights(sample_weight, problem.rows, X, rescale=False)
    count, features = problem.outputs, problem.features
    everything, nothing = np.ones((1, count)), np.zeros((1, count))
    batch = Batch(
        [ALL_ROWS], problem.y.astype(np.min_scalar_type(count)), everything, nothing, nothing
    )
    data = FoldData(replace(problem, family=Squared(), outputs=1, weight=weight), batch, gram=True)
    each, live = data.cell_moments, data.scaling.live[0]
    counts = each.weight
    if not counts.all() or counts.sum() <= count:
        raise ValueError(
            "Every class needs some weight, and there must be more rows than classes. Here "
            "sample_weight counts rows, so do not scale it to sum to one."
        )
    deviation = np.sqrt(counts @ each.square[:, :features] / (counts.sum() - count))
    if (flat := live & (deviation <= EPS * abs(data.scaling.centre[0]))).any():
        names = np.array(schema.names or range(features), object)[flat]
        raise ValueError(
            f"X column {tables.listing(names)} is constant within every class, so it alone decides "
            "the class and no shrinkage helps. Drop it, or fit a penalised softmax model."
        )
    projection = np.eye(features)[:, live] / deviation[live]
    apart = (each.anchor - data.train.anchor) + (each.offset - data.train.offset)
    scatter = (
        projection.T @ each.product[:, :features, :features] @ projection * counts[:, None, None]
    )
    shares = counts / counts.sum() if priors is None else tables.real_vector(priors, "priors", None)
    if len(shares) != count or shares.min() <= 0 or abs(shares.sum() - 1) > 1e-6:
        raise ValueError(
            f"priors must be {count} positive numbers that sum to one, one per sorted class."
        )
    return _Classes(
        schema._replace(family=Logistic()) if count == 2 else schema,
        data.scaling.centre[0] * problem.unit,
        projection / problem.unit[:, None],
        counts,
        np.log(shares),
        apart[:, :features] @ projection,
        scatter,
    )


def _shrunk(covariance: Array, shrinkage: float) -> Array:
    return (1 - shrinkage) * covariance + shrinkage * np.eye(len(covariance))


def lda(
    X: Any, y: Any, *, shrinkage: float = 0.0, priors: Any = None, sample_weight: Any = None
) -> Model:
    """Gaussian classes with one covariance, whose divisor is `n - classes`: a linear `Model`.

    `shrinkage` moves the covariance towards its diagonal. `sample_weight` counts rows.

    >>> jl.lda([[0], [1], [4], [5]], ["a", "a", "b", "b"]).predict([[2], [3]]).tolist()
    ['a', 'b']
    """
    shrinkage = settings.number(shrinkage, "shrinkage", 0, 1)
    with parallel.computing():
        classes = _measure(X, y, priors, sample_weight)
        pooled = classes.scatter.sum(0) / (classes.counts.sum() - len(classes.counts))
        values, vectors = np.linalg.eigh(_shrunk(pooled, shrinkage))
    kept, means = values > SINGULAR * len(values), classes.means @ vectors
    # A direction without variance only repeats other columns, unless the means differ in it.
    if (abs(means[:, ~kept]) > 1e-5 * (1 + abs(means).max(initial=0))).any():
        raise ValueError(
            "The pooled covariance is singular: there are too few rows for the columns, or some "
            "combination of them is constant within every class. Pass shrinkage=0.1."
        )
    pulled = means[:, kept] / values[kept]
    coef = pulled @ vectors[:, kept].T @ classes.projection.T
    intercept = classes.log_priors - (pulled * means[:, kept]).sum(1) / 2 - coef @ classes.centre
    if len(coef) == 2:
        coef, intercept = coef[1] - coef[0], intercept[1] - intercept[0]
    outcome = np.int32(Status.CONVERGED), np.float64(0), np.int32(0), np.float64(0)
    return tables.like_input(Model(coef, intercept, *outcome, None, None, classes.schema), X)


def qda(
    X: Any, y: Any, *, shrinkage: float = 0.0, priors: Any = None, sample_weight: Any = None
) -> QuadraticModel:
    """Gaussian classes, each with its own covariance, whose divisor is its rows less one.

    `shrinkage` moves each towards the diagonal of the pooled one. `sample_weight` counts rows.
    """
    shrinkage = settings.number(shrinkage, "shrinkage", 0, 1)
    with parallel.computing():
        classes = _measure(X, y, priors, sample_weight)
        whitening, log_volume = [], []
        for label, scatter, count in zip(
            classes.schema.labels or (), classes.scatter, classes.counts, strict=True
        ):
            covariance = _shrunk(scatter / (count - 1) if count > 1 else 0 * scatter, shrinkage)
            # Judged at the class's own scale, which may be far below the pooled one.
            deviation = np.sqrt(covariance.diagonal()).clip(EPS)
            values, vectors = np.linalg.eigh(covariance / deviation / deviation[:, None])
            if (values < SINGULAR * len(values)).any():
                raise ValueError(
                    f"The covariance of class {tables.listing([label])} is singular: it has too "
                    "few rows, or a constant or dependent column. Pass shrinkage=0.1."
                )
            whitening.append(classes.projection @ (vectors / deviation[:, None] / np.sqrt(values)))
            log_volume.append(np.log(deviation).sum() + np.log(values).sum() / 2)
    scales = classes.projection.sum(0)
    means = classes.centre + (classes.means / scales) @ (classes.projection > 0).T
    model = QuadraticModel(
        means, np.array(whitening), classes.log_priors - log_volume, classes.schema
    )
    return tables.like_input(model, X)
