"""Operations on pytrees, lane by lane."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxlin.arrays import Array, on_cpu


def where(mask: Array, chosen: Any, other: Any) -> Any:
    """`mask` matches the leading axes of every leaf."""

    def pick(new: Array, old: Array) -> Array:
        return jnp.where(mask.reshape(mask.shape + (1,) * (new.ndim - mask.ndim)), new, old)

    return jax.tree.map(pick, chosen, other)


def each_matrix(function: Callable[..., Any], *arguments: Array) -> Any:
    """`vmap(function)(*arguments)` for a function that calls LAPACK.

    On a CPU, a batched LAPACK call waits for XLA's thread pool from inside that pool, so a few
    such calls at once deadlock (jaxlib 0.10). A loop over single matrices cannot.
    """
    if not on_cpu() or len(arguments[0]) == 1:
        return jax.vmap(function)(*arguments)
    return jax.lax.map(lambda one: function(*one), arguments)
