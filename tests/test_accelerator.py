"""What is chosen for an accelerator must give the same answers. It runs on whatever is present."""

import jax
import numpy as np
import pytest

import jaxlin as jl
from benchmarks.datasets import fold_ids, synthetic
from benchmarks.reference import worst_excess
from jaxlin import arrays
from jaxlin.engine import lanes, layout


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_large_blocks_and_one_group_of_folds_reach_every_optimum(loss, monkeypatch):
    for module in (lanes, layout):
        monkeypatch.setattr(module, "on_cpu", lambda: False)
    (X, y), ids = synthetic(20_000, 6, loss), fold_ids(20_000, 3)
    options = {"loss": loss, "l1_ratio": 0.5}
    result = jl.sweep(X, y, alpha=[0.1, 1e-3], cv=ids, keep_fold_models=True, **options)
    assert worst_excess(result, X, y, ids, **options) < 1e-6


def test_products_keep_every_bit_of_float32(monkeypatch):
    matrix = jax.numpy.full((64, 64), 1 + 2.0**-12)
    assert (arrays.matmul(matrix, jax.numpy.eye(64)) == matrix).all()
    monkeypatch.setattr(arrays, "on_cpu", lambda: False)
    assert "HIGHEST" in str(jax.make_jaxpr(lambda x: arrays.matmul(x, x))(np.eye(2)))
