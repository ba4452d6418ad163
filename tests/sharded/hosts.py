"""Runs the documented launch script as one of two processes, then goes on. One of them dies."""

import os
import pickle
import runpy
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from cases import LOGISTIC, extras, placed, problem, same_model, same_sweep
from jax.sharding import NamedSharding, PartitionSpec

import jaxlin as jl
from jaxlin.solvers import newton

process, folder = int(sys.argv[1]), Path(sys.argv[3])
jax.config.update("jax_num_cpu_devices", 2)
launch = runpy.run_path(str(folder / "launch.py"))
X, y = launch["X"], launch["y"]

holed = X.copy()
holed[3, 1] = np.nan if process else 0
for message, table, alpha in (
    ("row 3, column 1 holds a missing", holed, 1),
    ("differ in the number of columns", X[:, process:], 1),
    ("differ in alpha", X, 1 + process),
    ("alpha must", X, -process),
):
    with pytest.raises(ValueError, match=message):
        jl.fit(jl.LocalRows(table), y, alpha=alpha)

# The second process holds one class only. The shapes are the same, so nothing large is compiled.
words, weight = np.where(y | bool(process), "yes", "no"), (1 + 9 * process) * abs(X[:, 0])
lopsided = jl.sweep(jl.LocalRows(X), words, sample_weight=weight, **LOGISTIC)

sharding = NamedSharding(jax.make_mesh((4,), ("rows",)), PartitionSpec("rows"))
spread = placed(
    problem("squared"),
    lambda values: jax.make_array_from_callback(values.shape, sharding, values.__getitem__),
)
squared = jl.fit(**spread)
assert squared.predict(spread["X"]).sharding.is_equivalent_to(sharding, 1)


def own(values, cut=201):
    return np.split(values, [cut])[process]


if sys.argv[4] == "thorough":
    for loss in ("poisson", "softmax", "one_vs_all"):
        arguments = problem(loss) | extras() | {"alpha": "auto", "cv": np.arange(240) % 3}
        same_sweep(arguments, own, lambda table: jl.LocalRows(own(table)))
    for loss, cut in (("squared", 201), ("logistic", 0)):
        arguments = problem(loss)
        arguments["X"] = arguments["X"][:, [0, 1, 2, 2]]
        local = placed(arguments, partial(own, cut=cut))
        same_model(jl.fit(jl.LocalRows(local.pop("X")), **local), jl.fit(**arguments))

found = X, y, words, weight, launch["result"], lopsided, jax.device_get(squared)
(folder / f"{process}.pickle").write_bytes(pickle.dumps(found))

if process:
    newton.advance = lambda *arguments: os._exit(9)
jl.sweep(jl.LocalRows(X), y, **LOGISTIC)
