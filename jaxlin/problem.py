"""A checked problem, as the engine sees it."""

from dataclasses import dataclass

import numpy as np

from jaxlin.losses import Family


@dataclass(frozen=True)
class Problem:
    X: np.ndarray  # (rows, features), of any real dtype: it is widened a piece at a time
    y: np.ndarray  # (rows,): float64 targets or class codes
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
    def coef_shape(self) -> tuple[int, ...]:
        return (self.features,) if self.outputs == 1 else (self.outputs, self.features)

    def weights(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows)) if self.weight is None else self.weight[rows]
