"""A checked problem, as the engine sees it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlin.losses import Family, Squared
from jaxlin.mapped import is_mapped
from jaxlin.sparse import is_sparse

# The Gram and Newton solvers hold square matrices of this order, 200 MB each.
MOST_COEFFICIENTS = 5000
# Up to this many features a square matrix is cheap, however few the rows.
NEVER_WIDE = 256


@dataclass(frozen=True)
class Problem:
    X: np.ndarray  # (rows, features), of any real dtype: it is widened a piece at a time
    y: np.ndarray  # (rows,): float64 targets or class codes; (rows, outputs) for many targets
    weight: np.ndarray | None  # (rows,)
    family: Family
    outputs: int
    standardize: bool
    fit_intercept: bool
    penalty_factor: np.ndarray  # (features,)
    # (features,): X is the user's columns over these powers of two, so that squares stay in range.
    unit: np.ndarray
    # (classes,), or "balanced": measured on each training set. It weighs the fit, not the scores.
    class_weight: np.ndarray | str | None = None
    offset: np.ndarray | None = None  # (rows,)
    bounds: np.ndarray | None = None  # (2, features), in the units of the input

    @classmethod
    def of_targets(cls, y: np.ndarray, family: Family, outputs: int) -> "Problem":
        """With no features, for scoring predictions that were made elsewhere."""
        return cls(np.empty((len(y), 0)), y, None, family, outputs, False, True, *np.empty((2, 0)))

    @property
    def rows(self) -> int:
        return self.X.shape[0]

    @property
    def features(self) -> int:
        return self.X.shape[1]

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.X)

    @property
    def is_plain(self) -> bool:
        """Whether `X` is a dense array in memory, which may be copied."""
        return not (self.is_sparse or is_mapped(self.X))

    @property
    def is_narrow(self) -> bool:
        """Whether a features x features matrix is worth forming."""
        order = self.features * (self.outputs if self.family.shift_invariant else 1)
        return order <= MOST_COEFFICIENTS and self.features <= max(2 * self.rows, NEVER_WIDE)

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return (self.features,) if self.outputs == 1 else (self.outputs, self.features)

    def columns(self, index: Any, X: Any = None) -> "Problem":
        """With those features alone. `X` holds them, if they have been read already."""
        return replace(
            self,
            X=self.X[:, index] if X is None else X,
            penalty_factor=self.penalty_factor[index],
            unit=self.unit[index],
            bounds=None if self.bounds is None else self.bounds[:, index],
        )

    def without_offset(self) -> "Problem":
        """The same fit. The squared loss takes an offset from its targets."""
        if self.offset is None or not isinstance(self.family, Squared):
            return self
        return replace(self, y=(self.y.T - self.offset).T, offset=None)

    def encoded(self, rows: Any) -> np.ndarray:
        """Shape (outputs, rows)."""
        return self.family.encode(self.y[rows], self.outputs)

    def offsets(self, rows: Any) -> Any:
        return 0.0 if self.offset is None else self.offset[rows]

    def weights(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(rows.shape) if self.weight is None else self.weight[rows]
