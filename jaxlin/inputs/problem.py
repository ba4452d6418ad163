"""The data arguments of `fit` and `sweep`, as one checked problem."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlin import polynomial, sparse
from jaxlin.arrays import Array, is_traced
from jaxlin.inputs import ranges, settings, tables, traceable
from jaxlin.losses import FAMILIES, Family, Loss, Poisson, Squared, Targets
from jaxlin.problem import MOST_COEFFICIENTS, Problem

MOST_EXPANDED_BYTES = 8 * 2**30
EXPAND_SPARSE = "Use scikit-learn's PolynomialFeatures, which keeps it sparse, or X.toarray()."


class Schema(NamedTuple):
    """What a model must remember of its input. It is hashable, so models pass through `jit`."""

    family: Family
    features: int  # before any polynomial expansion
    degree: int
    names: tables.Names
    labels: tuple[Any, ...] | None
    label_dtype: np.dtype | None
    fit_intercept: bool = True
    targets: tables.Names = None  # the columns of a two-dimensional y

    @property
    def classes(self) -> np.ndarray | None:
        return None if self.labels is None else np.fromiter(self.labels, self.label_dtype)

    @property
    def loss(self) -> Any:
        """As `fit` takes it."""
        return self.family if isinstance(self.family, Loss) else self.family.name

    @property
    def output_names(self) -> tuple[Any, ...]:
        """What the rows of a two-dimensional `coef` stand for."""
        return self.labels or self.targets or ()


def family_of(loss: Any) -> Family:
    if isinstance(loss, Loss):
        return traceable.loss(loss)
    if callable(loss):
        raise TypeError("loss is a bare function. Pass jl.Loss(fn), where fn takes (y, z).")
    return FAMILIES[settings.choice(loss, "loss", FAMILIES)]


def expanded(X: Array, degree: int) -> Array:
    """Polynomial features, refused before they would exhaust the memory."""
    width = polynomial.width(X.shape[1], degree)
    if degree > 1 and 8 * max(X.shape[0], 256) * width > MOST_EXPANDED_BYTES:
        raise ValueError(
            f"degree={degree} turns {X.shape[1]} columns into {width:,}, past the limit of "
            f"{MOST_EXPANDED_BYTES >> 30} GiB. Lower the degree, or use fewer rows or columns."
        )
    return X if degree == 1 else polynomial.expand(sparse.dense(X), degree)


def _class_weight(given: Any, schema: Schema) -> np.ndarray | str | None:
    if given is None:
        return None
    if schema.classes is None:
        raise ValueError(
            "class_weight needs a classifier's loss. To weigh rows, use sample_weight."
        )
    if not hasattr(given, "items"):
        return settings.choice(given, "class_weight", ["balanced"])
    weights = np.ones(len(schema.classes))
    for label, weight in given.items():
        code = tables.recode(np.array([label]), schema.classes, "class_weight")
        weights[code] = settings.number(weight, f"class_weight[{label!r}]")
    return weights


def quantities(family: Family, y: Any, name: str, rows: int, X: Any) -> Array:
    """The target of a regression, or for the squared loss a column for each."""
    if isinstance(family, Squared) and len(shape := tables.shape_of(y, name)) == 2 and shape[1] > 1:
        return tables.real_columns(y, name, rows, X)
    values = tables.real_vector(y, name, rows, X)
    if isinstance(family, Poisson) and not is_traced(values) and values.min() < 0:
        raise ValueError(
            f'{name} at row {values.argmin()} is negative. loss="poisson" needs counts or rates.'
        )
    return values


def per_feature(given: Any, name: str, schema: Schema, absent: float) -> Array:
    """One number for each coefficient: from a scalar, a vector, or a mapping by column name."""
    width, names = polynomial.width(schema.features, schema.degree), schema.names
    if given is None:
        return np.full(width, absent)
    if isinstance(given, Mapping) or (names and hasattr(given, "iloc")):
        named = polynomial.names(names, schema.degree) if names and schema.degree > 1 else names
        given, terms = dict(given), named or range(width)
        if unknown := [key for key in given if key not in terms]:
            raise ValueError(f"{name} names {tables.listing(unknown)}, not among the columns of X.")
        given = [given.get(term, absent) for term in terms]
    given = jnp.asarray(given) if is_traced(given) else given
    values = given if is_traced(given) else tables.table(np.atleast_1d(given), name).values[..., 0]
    if np.shape(given) not in ((), (width,)):
        raise ValueError(
            f"{name} has shape {np.shape(given)}, but there are {width} coefficients. "
            "Give one value for each, or one for all."
        )
    if not is_traced(values) and np.isnan(values).any():
        raise ValueError(f"{name} holds a missing value at position {np.isnan(values).argmax()}.")
    return values * np.ones(width)


def penalty_factors(given: Any, schema: Schema) -> Array:
    factor = per_feature(given, "penalty_factor", schema, 1.0)
    if (
        given is not None
        and not is_traced(factor)
        and not 0 <= factor.min() <= factor.max() < np.inf
    ):
        raise ValueError(
            "penalty_factor must be finite and not negative. To exclude a column, drop it."
        )
    return factor


def _bounds(given: Any, schema: Schema) -> np.ndarray | None:
    if given is None:
        return None
    if is_traced(given):
        raise TypeError("bounds must be concrete. Pass numbers or NumPy arrays.")
    if not settings.is_sequence(given) or isinstance(given, Mapping) or len(given) != 2:
        raise ValueError("bounds must be a pair (lower, upper), each a number or one per feature.")
    lower, upper = (
        per_feature(side, name, schema, absent)
        for side, name, absent in zip(
            given, ("bounds[0]", "bounds[1]"), (-np.inf, np.inf), strict=True
        )
    )
    if (empty := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        raise ValueError(
            f"bounds leave no value for coefficient {empty.argmax()}: lower must not exceed upper."
        )
    return np.array([lower, upper]) if np.isfinite([lower, upper]).any() else None


def problem(
    X: Any,
    y: Any,
    *,
    loss: Any = "squared",
    degree: int = 1,
    standardize: Any = False,
    fit_intercept: Any = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    n_classes: Any = None,
    penalty_factor: Any = None,
    offset: Any = None,
    bounds: Any = None,
    squares: str | None = "features",
    reads: bool = True,
) -> tuple[Problem, Schema]:
    """`squares` says what will be the order of a square matrix: "coefficients" or "features".

    Without `reads`, the values of `X` are left for the caller to pass to `ranges.in_range`.
    """
    family = family_of(loss)
    if is_traced(X, y, sample_weight):
        raise TypeError(
            "This needs concrete data. Only fit and sweep run under jit, vmap and grad."
        )
    raw = tables.any_table(X)
    if degree > 1:
        tables.require_plain(raw.values, f"degree={degree}", EXPAND_SPARSE)
    rows, features = raw.values.shape
    if not rows or not features:
        raise ValueError(
            f"X has shape {raw.values.shape}. It needs at least one row and one column."
        )
    beside = X if hasattr(X, "iloc") else y
    if family.classifies:
        count = None if n_classes is None else settings.count(n_classes, "n_classes", 2)
        classes, codes = tables.labels(y, rows, X, count)
        if not family.per_class and len(classes) > 2:
            raise ValueError(
                f'loss="logistic" needs two classes, but y has {len(classes)}: '
                f'{tables.listing(classes)}. Use loss="softmax" or "one_vs_all".'
            )
        target, outputs = codes.astype(float), len(classes) if family.per_class else 1
        schema = Schema(family, features, degree, raw.names, tuple(classes), classes.dtype)
    else:
        target, outputs = quantities(family, y, "y", rows, X), 1
        schema = Schema(family, features, degree, raw.names, None, None)
        if target.ndim == 2:
            family, outputs = Targets(), target.shape[1]
            names = tuple(getattr(y, "columns", range(outputs)))
            schema = schema._replace(family=family, targets=names)
    width = polynomial.width(features, degree)
    order = width * (outputs if squares == "coefficients" and family.shift_invariant else 1)
    if squares and order > MOST_COEFFICIENTS:
        raise ValueError(
            f"The model would have {order:,} coefficients, past the limit of "
            f"{MOST_COEFFICIENTS:,}. Use fewer columns{' or a lower degree' * (degree > 1)}."
        )
    weight = tables.weights(sample_weight, rows, beside)
    values, unit = expanded(raw.values, degree), np.ones(width)
    schema = schema._replace(fit_intercept=settings.flag(fit_intercept, "fit_intercept"))
    checked = Problem(
        values, target, weight, family, outputs, settings.flag(standardize, "standardize"),
        schema.fit_intercept, penalty_factors(penalty_factor, schema), unit,
        _class_weight(class_weight, schema),
        None if offset is None else tables.real_vector(offset, "offset", rows, beside),
        _bounds(bounds, schema),
    )  # fmt: skip
    return ranges.in_range(checked, raw, degree) if reads else checked, schema
