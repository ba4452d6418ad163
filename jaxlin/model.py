"""A fitted linear model."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.arrays import Array, chunks, is_traced, matmul, namespace
from jaxlin.inputs import settings, tables
from jaxlin.inputs.problem import Schema, expanded
from jaxlin.losses import Logistic
from jaxlin.status import Status

# Rows are widened and expanded this many values at a time.
PIECE_VALUES = 2**20


def status_counts(status: Array) -> str:
    codes, counts = np.unique(np.asarray(status), return_counts=True)
    return ", ".join(
        f"{count} {Status(code).name}" for code, count in zip(codes, counts, strict=True)
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """An immutable pytree. It may carry leading batch axes, which `model[i, j]` indexes.

    `coef` has shape (features,), or (classes, features) with many classes, and like `intercept` is
    in the units of the input. `status` is a `Status` code and `gap` the evidence for it.
    """

    coef: Array
    intercept: Array
    status: Array
    gap: Array
    n_iter: Array
    history: Any
    state: Any
    schema: Schema = field(metadata={"static": True})

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted labels of a classifier."""
        return self.schema.classes

    @property
    def feature_names(self) -> tables.Names:
        """The columns of the DataFrame that was fitted."""
        return self.schema.names

    @property
    def degree(self) -> int:
        return self.schema.degree

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes."""
        return np.shape(self.status)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("This is a single model, with no batch axes.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> "Model":
        len(self)
        index = index if isinstance(index, tuple) else (index,)
        traced = is_traced(index)

        def select(leaf: Array) -> Array:
            # The full slices keep an ellipsis, or one index too many, off the model's own axes.
            own = (slice(None),) * (np.ndim(leaf) - len(self.shape))
            return (jnp.asarray(leaf) if traced else leaf)[index + own]

        return jax.tree.map(select, self)

    def _predictor(self, X: Any) -> Array:
        """Shape (*batch, outputs, rows): float64 NumPy unless something is traced."""
        schema = self.schema
        rows = tables.matching_table(X, schema.names, schema.features)
        coef = self.coef.reshape(-1, self.coef.shape[-1])
        intercept = self.intercept.reshape(-1, 1)
        if is_traced(rows, coef, intercept):
            z = matmul(jnp.asarray(coef), expanded(jnp.asarray(rows), schema.degree).T) + intercept
        else:
            coef, z = np.asarray(coef, float), np.empty((len(coef), len(rows)))
            ready = rows.dtype == float and schema.degree == 1
            with np.errstate(over="ignore", invalid="ignore"):
                for part in chunks(
                    len(rows), len(rows) if ready else PIECE_VALUES // coef.shape[1]
                ):
                    np.matmul(coef, expanded(rows[part], schema.degree).T, out=z[:, part])
                z += np.asarray(intercept)
            # A bad value shows in its prediction, so clean input needs no pass of its own.
            if not np.isfinite(z[:1]).all():
                tables.require_finite(rows, "X", schema.names)
        outputs = self.coef.shape[-2] if self._many_outputs else 1
        return z.reshape(*self.shape, outputs, len(rows))

    @property
    def _many_outputs(self) -> bool:
        return self.coef.ndim > len(self.shape) + 1

    def decision_function(self, X: Any) -> Array:
        """`X @ coef + intercept`, of shape (*batch, rows) or (*batch, rows, classes)."""
        z = self._predictor(X)
        return tables.like_input(z.swapaxes(-1, -2) if self._many_outputs else z[..., 0, :], X)

    def predict_proba(self, X: Any) -> Array:
        """Shape (*batch, rows, classes), the columns in the order of `classes`."""
        family = self.schema.family
        if not family.classifies:
            raise TypeError(f'loss="{family.name}" gives no probabilities. Use predict.')
        z = self._predictor(X)
        if self._many_outputs:
            return tables.like_input(family.predict(z), X)
        return tables.like_input(namespace(z).stack([family.predict(-z), family.predict(z)], -1), X)

    def predict(self, X: Any, *, threshold: Any = None) -> Array:
        """Values or labels, of shape (*batch, rows).

        A logistic model predicts `classes[1]` where its probability is above `threshold` (a half).
        """
        family, classes = self.schema.family, self.classes
        if threshold is not None and not isinstance(family, Logistic):
            raise ValueError(f'threshold applies to loss="logistic", not to loss="{family.name}".')
        z = self._predictor(X)
        if classes is None:
            return tables.like_input(family.predict(z), X)
        if self._many_outputs:
            codes = z.argmax(-2)
        elif threshold is None:
            codes = (z[..., 0, :] > 0).astype(int)
        else:
            cut = (
                threshold if is_traced(threshold) else settings.number(threshold, "threshold", 0, 1)
            )
            codes = (family.predict(z) > cut).astype(int)
        if not is_traced(codes):
            return tables.like_input(classes[codes], X)
        # JAX arrays cannot hold text, so traced predictions of such labels are positions in `classes`.
        return jnp.asarray(classes)[codes] if classes.dtype.kind in "biuf" else codes

    def __repr__(self) -> str:
        schema = self.schema
        parts = [f"loss={schema.family.name!r}", f"features={schema.features}"]
        if schema.degree > 1:
            parts.append(f"degree={schema.degree}")
        if schema.labels is not None:
            parts.append(f"classes=[{tables.listing(schema.labels)}]")
        if not isinstance(self.status, np.ndarray | np.generic | jax.Array) or is_traced(self):
            return f"Model({', '.join(parts)})"
        if self.shape:
            return f"Model({', '.join(parts)}, shape={self.shape}, {status_counts(self.status)})"
        with np.printoptions(precision=4, threshold=12, edgeitems=3, linewidth=88):
            numbers = [
                f"  {name}={np.array2string(np.asarray(value), prefix=' ' * (len(name) + 3))}"
                for name, value in (("coef", self.coef), ("intercept", self.intercept))
            ]
        return "\n".join(
            [
                f"Model({', '.join(parts)}, {Status(int(self.status)).name},",
                numbers[0] + ",",
                numbers[1] + ")",
            ]
        )
