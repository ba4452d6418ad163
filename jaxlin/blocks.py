"""Rows laid out for repeated passes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlin.arrays import Array, matmul

AXIS = "blocks"


@jax.tree_util.register_static
@dataclass(frozen=True)
class Spread:
    """Each device of `mesh`, whose one axis is `AXIS`, holds the same number of blocks."""

    mesh: Mesh

    @property
    def sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(AXIS))


class Blocks(NamedTuple):
    """Equal blocks of rows. Each lies in one cell, so a fold weighs it with one number."""

    X: Array  # (blocks, rows, features + 1), the last column all ones
    y: Array  # (blocks, outputs, rows)
    # (blocks, 1, rows), zero in the padding; or (blocks, folds, rows) if folds weigh rows apart.
    weight: Array
    share: Array  # (blocks, folds): a block's weights times this sum to one over a training set
    used: Array  # (): the blocks after these are empty
    offset: Array = None  # (blocks, rows)
    floor: Array = None  # (blocks, rows): each row's least loss, where the family does not know it
    spread: Spread | None = None  # with it, `used` has an entry for each device

    def host(self, part: Array) -> Array:
        """`part` in NumPy, where indexing compiles nothing, unless that would gather it."""
        return part if self.spread else np.asarray(part)

    def zeros(self, folds: int) -> Array:
        """Shape (blocks, folds, outputs, rows), beside the blocks."""
        shape = len(self.y), folds, *self.y.shape[1:]
        return jnp.zeros(shape, device=self.spread.sharding) if self.spread else np.zeros(shape)

    def beside(self, tree: Any) -> Any:
        """NumPy leaves on every device, as a program returns them, or it would compile twice."""
        if not self.spread:
            return tree
        whole = NamedSharding(self.spread.mesh, PartitionSpec())

        def place(leaf: Array) -> Array:
            if isinstance(leaf, jax.Array):
                return leaf
            return jax.make_array_from_callback(np.shape(leaf), whole, lambda _: np.asarray(leaf))

        return jax.tree.map(place, tree)

    def across(self, reduce: Callable[[Array, str], Array], values: Array) -> Array:
        """Each device's `values`, combined by a collective such as `lax.psum`."""
        return reduce(values, AXIS) if self.spread else values

    def weights(self, index: Array) -> Array:
        """Shape (folds, rows)."""
        return self.share[index][:, None] * self.weight[index]

    def of_folds(self, folds: Array) -> "Blocks":
        weight = self.weight if self.weight.shape[1] == 1 else self.weight[:, folds]
        return self._replace(weight=weight, share=self.share[:, folds])

    def predictor(self, index: Array, coef: Array, with_offset: bool = True) -> Array:
        """(..., outputs * columns) coefficients to (..., outputs, rows), as one product."""
        X = self.X[index]
        z = matmul(coef.reshape(-1, X.shape[1]), X.T).reshape(*coef.shape[:-1], -1, len(X))
        return z + self.offset[index] if with_offset and self.offset is not None else z
