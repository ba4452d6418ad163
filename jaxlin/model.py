"""A fitted linear model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.arrays import Array, is_traced, matmul
from jaxlin.display import Report, term_names
from jaxlin.inputs import tables
from jaxlin.inputs.problem import Schema, expanded
from jaxlin.predictor import Predictor
from jaxlin.sparse import is_sparse
from jaxlin.status import Status

# Rows are widened and expanded this many values at a time.
PIECE_VALUES = 2**20
# A notebook shows at most this many coefficients, of this many outputs.
SHOWN_TERMS, SHOWN_OUTPUTS = 12, 8


def status_counts(status: Array) -> str:
    codes, counts = np.unique(np.asarray(status), return_counts=True)
    return ", ".join(
        f"{count} {Status(code).name}" for code, count in zip(codes, counts, strict=True)
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Model(Predictor):
    """An immutable pytree. It may carry leading batch axes, which `model[i, j]` indexes.

    `coef` has shape (features,), or (outputs, features) with many classes or targets, and like
    `intercept` is in the units of the input. `status` is a `Status` code and `gap` its evidence.
    """

    coef: Array
    intercept: Array
    status: Array
    gap: Array
    n_iter: Array
    alpha: Array
    history: Any
    state: Any
    schema: Schema = field(metadata={"static": True})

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

    def __iter__(self) -> Iterator["Model"]:
        # JAX arrays clamp an index, so indexing alone would never end a loop.
        return (self[index] for index in range(len(self)))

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
        schema = self.schema
        rows = tables.matching_table(X, schema.names, schema.features)
        coef, intercept = self.coef.reshape(-1, self.coef.shape[-1]), self.intercept.reshape(-1, 1)

        def score(rows: Array) -> Array:
            return matmul(coef, expanded(rows, schema.degree).T) + intercept

        if is_traced(rows, coef, intercept):
            tables.require_plain(rows, "A traced model")
            z = score(jnp.asarray(rows))
        elif is_sparse(rows) and schema.degree == 1:
            tables.require_finite(rows, "X")
            z = (rows @ np.asarray(coef, float).T).T + np.asarray(intercept, float)
        else:
            coef, intercept = np.asarray(coef, float), np.asarray(intercept, float)
            z = self._in_pieces(rows, len(coef), PIECE_VALUES // max(coef.shape), score)
        outputs = self.coef.shape[-2] if schema.family.per_class or schema.targets else 1
        return z.reshape(*self.shape, outputs, rows.shape[0])

    def _settings(self) -> list[str]:
        schema = self.schema
        parts = [f"loss={schema.family.name!r}", f"features={schema.features}"]
        if schema.degree > 1:
            parts.append(f"degree={schema.degree}")
        if schema.labels is not None:
            parts.append(f"classes=[{tables.listing(schema.labels)}]")
        return parts

    def _repr_html_(self) -> str:
        if self.shape:
            return Report([repr(self)], []).html()
        title = f"Model({', '.join(self._settings())}, {Status(int(self.status)).name})"
        coef, names = np.atleast_2d(self.coef)[:SHOWN_OUTPUTS], term_names(self.schema)
        shown = np.sort(np.argsort(-abs(coef).max(0), kind="stable")[:SHOWN_TERMS])
        outputs = self.schema.output_names[:SHOWN_OUTPUTS] if self.coef.ndim > 1 else ["coef"]
        rows = [("intercept", np.ravel(self.intercept)[:SHOWN_OUTPUTS])]
        rows += [(names[term], coef[:, term]) for term in shown]
        table = [["", *map(str, outputs)]]
        table += [[name, *(f"{value:.5g}" for value in values)] for name, values in rows]
        more = self.coef.size - len(coef) * len(shown)
        return Report([title], table, f"and {more:,} more coefficients" * (more > 0)).html()

    def __repr__(self) -> str:
        parts = self._settings()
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
