"""The arguments of the pure functions, which may be concrete or traced."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlin.arrays import Array, is_traced
from jaxlin.inputs import settings, tables
from jaxlin.inputs.problem import Schema, family_of, penalty_factors, quantities
from jaxlin.losses import Family, Squared, Targets
from jaxlin.penalty import Penalty
from jaxlin.solvers.descent import Params


class Arguments(NamedTuple):
    family: Family
    params: Params
    X: Array
    y: Array  # (outputs, rows)
    share: Array  # (rows,), summing to one
    penalty: Penalty
    offset: Array


def parameters(params: Any, name: str = "params") -> Params:
    """Floating-point arrays with one intercept per output."""
    if not (hasattr(params, "coef") and hasattr(params, "intercept")):
        raise TypeError(f"{name} must be jl.Params(coef, intercept), not {type(params).__name__}.")
    xp = jnp if is_traced(params.coef, params.intercept) else np
    coef, intercept = (xp.asarray(part) for part in (params.coef, params.intercept))
    if coef.ndim not in (1, 2) or intercept.shape not in ((), coef.shape[:-1]):
        raise ValueError(
            f"{name} needs coef of shape (features,) or (classes, features) and one intercept for "
            f"each class, not shapes {coef.shape} and {intercept.shape}."
        )
    dtype = float if xp is np else jnp.result_type(coef, intercept, 0.0)
    return Params(coef.astype(dtype), xp.broadcast_to(intercept, coef.shape[:-1]).astype(dtype))


def _codes(y: Any, rows: int, X: Any, n_classes: int) -> Array:
    """Integers below `n_classes` stand for themselves, since a batch may lack some classes."""
    values = tables.vector(y, "y", rows, X)
    if is_traced(values):
        return values
    found, codes = tables.distinct(values, "y")
    if found.dtype.kind in "biuf" and np.isin(found, np.arange(n_classes)).all():
        return values.astype(float)
    if len(found) != n_classes:
        raise ValueError(
            f"y holds the labels {tables.listing(found)}, but the model has {n_classes} classes. "
            f"Give every class, or code them from 0 to {n_classes - 1}."
        )
    return codes


def checked(
    params: Any,
    X: Any,
    y: Any,
    loss: Any,
    alpha: Any,
    l1_ratio: Any,
    sample_weight: Any,
    penalty_factor: Any = None,
    offset: Any = None,
) -> Arguments:
    tables.require_plain(X, "jl.objective, jl.gradient or jl.descent.step")
    family, params, table = family_of(loss), parameters(params), tables.table(X)
    rows, features = table.values.shape
    if family == Squared() and params.coef.ndim == 2:
        family = Targets()
    rank = 2 if family.per_class or family == Targets() else 1
    if params.coef.ndim != rank or params.coef.shape[-1] != features:
        shape = f"(classes, {features})" if rank == 2 else f"({features},)"
        raise ValueError(
            f'coef must have shape {shape} for loss="{loss}", not {params.coef.shape}.'
        )
    outputs = len(params.coef) if rank == 2 else 1
    if family.classifies:
        target = _codes(y, rows, X, max(outputs, 2))
    else:
        target = quantities(family, y, "y", rows, X)
        if target.shape[1:] != params.coef.shape[:-1]:
            raise ValueError(f"y has shape {target.shape}, but coef has {params.coef.shape}.")
    factor = penalty_factors(penalty_factor, Schema(family, features, 1, table.names, None, None))
    offset = None if offset is None else tables.real_vector(offset, "offset", rows, X)
    if not is_traced(table.values):
        tables.require_finite(table.values, "X", table.names)
    weight = tables.weights(sample_weight, rows, X)
    share = np.full(rows, 1 / rows) if weight is None else weight / weight.sum()
    alpha = alpha if is_traced(alpha) else settings.number(alpha, "alpha")
    l1_ratio = l1_ratio if is_traced(l1_ratio) else settings.number(l1_ratio, "l1_ratio", 0, 1)

    arrays = *params, table.values, target, share, factor
    xp = jnp if is_traced(arrays, alpha, l1_ratio, offset) else np
    if xp is jnp:
        traced = [array for array in (*arrays, alpha, offset) if is_traced(array)]
        dtype = jnp.result_type(*traced, 0.0, np.float32)
    else:
        dtype = np.dtype(float)
    coef, intercept, values, target, share, factor = (xp.asarray(array, dtype) for array in arrays)
    penalty = Penalty.elastic_net(alpha * factor.reshape((1,) * (rank - 1) + (-1,)), l1_ratio)
    offset = None if offset is None else xp.asarray(offset, dtype)
    return Arguments(
        family,
        Params(coef, intercept),
        values,
        family.encode(target, outputs),
        share,
        penalty,
        offset,
    )
