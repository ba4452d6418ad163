"""Rows laid out for repeated passes."""

from typing import NamedTuple

from jaxlin.arrays import Array, matmul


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
