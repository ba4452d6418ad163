"""Polynomial features, scalers and splits. A DataFrame comes back as a DataFrame."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin import inputs, parallel, polynomial
from jaxlin.arrays import Array, is_traced
from jaxlin.engine.fold_data import FoldData
from jaxlin.folds import ALL_ROWS, batches
from jaxlin.inputs import settings, tables
from jaxlin.sparse import dense

SCALE_SPARSE = "Centring would fill it in. Fit with standardize=True, or pass X.toarray()."


def polynomial_names(names: Sequence[Any], degree: int) -> list[str]:
    """The names of the columns of `polynomial_features`.

    >>> jl.polynomial_names(["a", "b"], 2)
    ['a', 'b', 'a^2', 'a b', 'b^2']
    """
    return polynomial.names(names, settings.count(degree, "degree"))


def polynomial_features(X: Any, degree: int) -> Any:
    """All products of one to `degree` columns, in scikit-learn's order, with no constant column."""
    tables.require_plain(X, "polynomial_features", inputs.problem.EXPAND_SPARSE)
    degree, (values, names) = settings.count(degree, "degree"), tables.table(X)
    result = inputs.problem.expanded(values, degree)
    if is_traced(result):
        return result
    if not np.isfinite(result).all():
        inputs.ranges.refuse_overflow(tables.Table(values, names), degree)
    return tables.like_table(
        result.astype(float, copy=degree == 1), X, names and polynomial_names(names, degree)
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Scaler:
    """A fitted, callable pytree: `scaler(X)` is `(X - centre) / scale + shift`."""

    centre: Array
    scale: Array
    shift: Array
    feature_names: tables.Names = field(metadata={"static": True})

    def _apply(self, X: Any, before: Array, divisor: Array, after: Array) -> Any:
        tables.require_plain(X, "A scaler", SCALE_SPARSE)
        rows = tables.matching_table(X, self.feature_names, len(self.centre))
        if not is_traced(rows, self):
            tables.require_finite(rows, "X", self.feature_names)
            before, divisor, after = (np.asarray(part, float) for part in (before, divisor, after))
        result = (rows - before) / divisor + after
        return tables.like_table(result[:, 0] if np.ndim(X) == 1 else result, X, self.feature_names)

    def __call__(self, X: Any) -> Any:
        return self._apply(X, self.centre, self.scale, self.shift)

    def inverse(self, X: Any) -> Any:
        """Scaled rows back in their original units."""
        return self._apply(X, self.shift, 1 / self.scale, self.centre)


def standard_scaler(X: Any, *, sample_weight: Any = None) -> Scaler:
    """To mean zero and variance one, as `standardize=True` does. A constant column becomes zero."""
    with parallel.computing():
        y = np.zeros(tables.row_count(X))
        problem, schema = inputs.problem.problem(X, y, sample_weight=sample_weight, squares=None)
        centre, scale, _, _ = FoldData(
            problem, next(batches([ALL_ROWS], len(y), 1)), gram=False
        ).scaling
    scaler = Scaler(centre[0] * problem.unit, scale[0] * problem.unit, np.float64(0), schema.names)
    return tables.like_input(scaler, X)


def min_max_scaler(X: Any, feature_range: tuple[float, float] = (0, 1)) -> Scaler:
    """Each column's least and greatest value to the ends of `feature_range`.

    >>> jl.min_max_scaler([[0], [10]], (-1, 1))([[5], [20]]).tolist()
    [[0.0], [3.0]]
    """
    low, high = (settings.number(end, "feature_range", -np.inf) for end in feature_range)
    if not low < high:
        raise ValueError(
            f"feature_range must be (low, high) with low below high, not {feature_range}."
        )
    values, names = tables.any_table(X)
    tables.require_finite(values, "X", names)
    least = dense(values.min(0)).ravel().astype(float)
    span = dense(values.max(0)).ravel() - least
    scaler = Scaler(least, np.where(span > 0, span, 1) / (high - low), np.float64(low), names)
    return tables.like_input(scaler, X)


class Split(NamedTuple):
    """Three pairs `(X, y)`."""

    train: tuple[Any, Any]
    validation: tuple[Any, Any]
    test: tuple[Any, Any]


def split(
    X: Any,
    y: Any,
    *,
    validation: float = 0.2,
    test: float = 0.2,
    stratify: bool = False,
    seed: int = 0,
) -> Split:
    """A random split of the rows, by these fractions. `stratify` keeps each class's share.

    >>> train, validation, test = jl.split(np.eye(10), np.arange(10))
    >>> len(train[0]), len(validation[0]), len(test[0])
    (6, 2, 2)
    """
    tables.require_in_memory(X, "split")
    labels = tables.vector(y, "y", tables.row_count(X), X)
    strata = tables.distinct(labels, "y")[1] if settings.flag(stratify, "stratify") else None
    rest, parts = inputs.cv.shuffled(len(labels), settings.count(seed, "seed", 0), strata), []
    for name, fraction in (("validation", validation), ("test", test)):
        count = round(settings.number(fraction, name, 0, 1) * len(labels)) or int(fraction > 0)
        if count >= len(rest):
            raise ValueError(
                "validation and test leave no rows to train on. Use smaller fractions."
            )
        taken = inputs.cv.evenly_spaced(count, len(rest))
        parts.append(rest[taken])
        rest = np.delete(rest, taken)
    return Split(
        *((tables.take(X, rows), tables.take(y, rows)) for rows in map(np.sort, (rest, *parts)))
    )
