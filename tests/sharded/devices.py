"""Four devices in one process. Each argument names a check."""

import re
import sys
import warnings
from functools import partial

import jax
import numpy as np
import pytest
from cases import extras, placed, problem, same_model, same_sweep
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin.sharded.hosts import Hosts
from jaxlin.solvers import newton

warnings.simplefilter("error", jl.ConvergenceWarning)
jax.config.update("jax_num_cpu_devices", 4)
LINE = jax.make_mesh((4,), ("samples",), (AxisType.Explicit,), devices=jax.devices()[::-1])
SQUARE = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2)
PATH = {"alpha": "auto", "l1_ratio": 0.5, "dtype": float}


def on(mesh, *spec):
    return partial(jax.device_put, device=NamedSharding(mesh, PartitionSpec(*spec)))


rows = on(LINE, "samples")


def squared():
    scored = {"scoring": ["rmse", "mae"], "cv": 3}
    with jax.enable_x64(True):
        same_sweep(problem("squared") | PATH | scored, on(SQUARE, "b"))
        same_sweep(problem("squared") | PATH | scored, np.asarray, rows)


def ill_conditioned():
    x = np.linspace(1, 2, 240)
    X, y = x[:, None] ** np.arange(1, 9), np.sin(9 * x)
    with jax.enable_x64(True):
        model = jl.fit(rows(X), rows(y))
        fitted = np.polynomial.Polynomial.fit(x, y, 8)
        assert model.status == jl.Status.CONVERGED
        assert_allclose(np.r_[model.intercept, model.coef], fitted.convert().coef, 1e-6)


def poisson():
    with jax.enable_x64(True):
        same_sweep(problem("poisson") | extras() | PATH, rows)


def one_vs_all():
    arguments = problem("one_vs_all") | {"alpha": [0.1, 0.01], "cv": 3, "scoring": "accuracy"}
    models = same_sweep(arguments, rows).models
    X, offset = arguments["X"], extras()["offset"]
    for method in (models.predict, models.predict_proba, models[0].decision_function):
        with jax.set_mesh(LINE):
            found = method(rows(X), offset=rows(offset))
        assert found.addressable_shards[0].data.size == found.size // 4
        assert_allclose(found, method(X, offset=offset), 1e-6)


def exchanged_bytes():
    """On the hosts, and in the collectives of the compiled Newton iteration."""

    def exchanged(count):
        sizes, programs, gather, advance = [], [], Hosts.gather, newton.advance

        def counting(hosts, tree):
            sizes.append(sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree)))
            return gather(hosts, tree)

        def lowering(*arguments):
            programs.append(advance.lower(*arguments).as_text("hlo"))
            state = arguments[4]
            return state._replace(done=state.done | True, gap=0 * state.length)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Hosts, "gather", counting)
            patch.setattr(newton, "advance", lowering)
            jl.sweep(**placed(problem("poisson", count) | extras(count), rows), alpha=1.0)
        return sizes, re.findall(r"= (\S+) (all-\w+|collective-\w+|reduce-scatter)", programs[0])

    few, many = exchanged(240), exchanged(24_000)
    assert all(few) and few == many


def refusals():
    whole = problem("squared")
    X, y, labels = rows(whole["X"]), whole["y"], whole["y"] > 0
    holed = whole["X"].copy()
    holed[130, 2] = np.nan
    model, words = jl.fit(X, y), jl.lda(whole["X"], np.where(labels, "a", "b"))
    calls = {
        "by columns": lambda: jl.fit(on(SQUARE, "a", "b")(whole["X"]), y),
        "y is not sharded as X": lambda: jl.fit(on(SQUARE, "a")(whole["X"]), rows(y)),
        "y is sharded": lambda: jl.fit(whole["X"], rows(y)),
        "from 120: X at row 10, column 2 holds a missing": lambda: jl.fit(rows(holed), y),
        "239 values for 240": lambda: jl.fit(X, y[1:]),
        "zero in every row": lambda: jl.fit(X, y, sample_weight=0 * y),
        "only one class": lambda: jl.fit(X, 0 * y, loss="logistic"),
        "GradientDescent": lambda: jl.fit(X, y, solver=jl.GradientDescent()),
        "jl.Loss": lambda: jl.fit(X, y, loss=jl.Loss(lambda y, z: (y - z) ** 2)),
        "class_weight": lambda: jl.fit(X, labels, loss="logistic", class_weight="balanced"),
        "several columns": lambda: jl.fit(X, whole["X"]),
        "wide": lambda: jl.fit(rows(np.ones((8, 300))), y[:8]),
        "groups": lambda: jl.sweep(X, y, groups=labels),
        "validation": lambda: jl.sweep(X, y, cv=None, validation=(X, y)),
        'cv="loo"': lambda: jl.sweep(X, y, cv="loo"),
        "pairs": lambda: jl.sweep(X, y, cv=[([0, 1], [2])]),
        "roc_auc": lambda: jl.sweep(X, labels, loss="logistic", scoring="roc_auc"),
        "held_out_pred": lambda: jl.sweep(X, y, cv=3, **PATH).held_out_predictions(X),
        "Labels of text": lambda: words.predict(X),
        "LocalRows is supported only": lambda: model.predict(jl.LocalRows(whole["X"])),
    }
    for message, call in calls.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    for call in (
        lambda: jl.bootstrap(X, y),
        lambda: jl.summary(model, X, y),
        lambda: jl.lda(X, labels),
        lambda: jl.learning_curve(X, y, sizes=[10]),
        lambda: jl.cross_validate(jl.fit, X, y, scoring="mse"),
        lambda: jl.split(X, y),
        lambda: jl.standard_scaler(X),
        lambda: jl.polynomial_features(X, 2),
        lambda: jl.metrics.mse(y, rows(y)),
        lambda: jax.grad(lambda alpha: jl.fit(X, y, alpha=alpha).intercept)(1.0),
    ):
        with pytest.raises(TypeError, match="sharded over several devices"):
            call()


def every_option():
    for loss in ("squared", "logistic", "softmax", "one_vs_all", "poisson"):
        shuffled = {"cv": np.arange(240) % 3, "penalty_factor": [1, 0, 2, 1]}
        if loss == "softmax":  # within bounds, an unpenalised column's common shift is arbitrary
            shuffled["bounds"] = None
        with jax.enable_x64(True), jax.set_mesh(SQUARE):
            same_sweep(problem(loss) | extras() | shuffled | PATH, on(SQUARE, ("a", "b")))
    same_sweep(problem("squared") | {"degree": [1, 2], "alpha": [1, 0.1], "cv": 60}, rows)


def degenerate():
    arguments = problem("logistic")
    twice = arguments | {"X": arguments["X"][:, [0, 1, 2, 2]]}
    same_model(jl.fit(**placed(twice, on(SQUARE, "a"))), jl.fit(**twice))
    with pytest.warns(jl.ConvergenceWarning, match="can be separated"):
        jl.fit(rows(arguments["X"]), arguments["X"][:, 0] > 5, loss="logistic")
    with pytest.warns(jl.ConvergenceWarning, match="no row of class 2"):
        jl.fit(
            **placed(problem("logistic") | {"loss": "softmax"}, rows) | {"y": np.arange(240) % 2},
            alpha=1,
            n_classes=3,
        )


for name in sys.argv[1:]:
    globals()[name]()
