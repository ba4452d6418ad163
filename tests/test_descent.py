import dataclasses
import io
import signal
import subprocess
import sys
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import jaxlin as jl
from benchmarks.reference import Reference
from jaxlin import GradientDescent, Status
from tests.data import IDS, LOSSES, ROWS, parameters, table


def textbook(
    X,
    y,
    eta,
    epochs,
    loss="squared",
    alpha=0.0,
    l1_ratio=0.0,
    batch_size=None,
    *,
    schedule=None,
    unit="step",
    subgradient=False,
    weight=None,
    fit_intercept=True,
):
    """The parameters at the start and after every step, with the rows taken in order."""
    target = np.eye(3)[y] if loss == "softmax" else y[:, None]
    mean = {"squared": lambda z: z, "logistic": expit, "softmax": lambda z: softmax(z, axis=1)}[
        loss
    ]
    weight = np.ones(len(y)) if weight is None else weight / weight.mean()
    coef, intercept = np.zeros((target.shape[1], X.shape[1])), np.zeros(target.shape[1])
    path, size = [np.r_[coef.ravel(), intercept]], batch_size or len(y)
    for epoch in range(epochs):
        for rows in (slice(start, start + size) for start in range(0, len(y), size)):
            rate = eta * (schedule(epoch if unit == "epoch" else len(path) - 1) if schedule else 1)
            residual = (mean(X[rows] @ coef.T + intercept) - target[rows]) * weight[rows, None]
            slope = residual.T @ X[rows] / len(residual) + alpha * (1 - l1_ratio) * coef
            coef = coef - rate * (slope + subgradient * alpha * l1_ratio * np.sign(coef))
            if not subgradient:
                coef = np.sign(coef) * np.maximum(abs(coef) - rate * alpha * l1_ratio, 0)
            intercept = intercept - rate * residual.mean(0) * fit_intercept
            path.append(np.r_[coef.ravel(), intercept])
    return np.array(path)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("batch_size", [None, 1, 16])
@pytest.mark.parametrize("l1_ratio", [0, 0.6])
@pytest.mark.parametrize("standardize", [False, True])
def test_every_lane_equals_the_textbook_loop(loss, batch_size, l1_ratio, standardize):
    X, y = table(loss)
    alphas, etas = [0, 0.01, 0.1, 1], [0.002, 0.01, 0.02, 0.04]
    weight = np.random.default_rng(0).integers(0, 3, ROWS) * 1.0
    solver = GradientDescent(etas, 3, batch_size, "cyclic")
    result = jl.sweep(
        X, y, loss=loss, alpha=alphas, l1_ratio=l1_ratio, solver=solver, cv=IDS,
        standardize=standardize, sample_weight=weight, keep_fold_models=True,
    )  # fmt: skip
    assert list(result.axes) == ["alpha", "eta"] and (result.status == Status.COMPLETED).all()
    for i, j, fold in [(0, 3, 0), (1, 0, 1), (2, 2, 2), (3, 1, 0)]:
        rows = fold != IDS
        centre = np.average(X[rows], 0, weight[rows]) * standardize
        scale = np.average((X[rows] - centre) ** 2, 0, weight[rows]) ** (standardize / 2)
        Z = (X[rows] - centre) / scale
        expected = textbook(
            Z, y[rows], etas[j], 3, loss, alphas[i], l1_ratio, batch_size, weight=weight[rows]
        )
        model = result.fold_models[i, j, fold]
        stepped = jl.Params(model.coef * scale, model.intercept + model.coef @ centre)
        assert_allclose(parameters(stepped), expected[-1], atol=1e-12)


@pytest.mark.parametrize("epochs", [0, 1, 7, 500, 3001])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_long_full_batch_runs_equal_the_loop_up_to_the_stable_step(epochs, fit_intercept):
    X, y = table()
    X = X / 5  # so that the unpenalised intercept has the largest curvature
    design = np.column_stack([X, np.full(ROWS, fit_intercept)])
    limit = 2 / np.linalg.eigvalsh(design.T @ design / ROWS + np.diag([0.7] * 5 + [0]))[-1]
    for eta in (1e-5, 0.3, 0.999 * limit):
        model = jl.fit(
            X, y, alpha=0.7, fit_intercept=fit_intercept, solver=GradientDescent(eta, epochs)
        )
        expected = textbook(X, y, eta, epochs, alpha=0.7, fit_intercept=fit_intercept)[-1]
        assert_allclose(parameters(model), expected, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_diverging_lane_spoils_no_other(loss):
    X, y = table(loss)
    options = {"loss": loss, "alpha": [0.1, 1], "cv": IDS}
    mixed = jl.sweep(X, y, solver=GradientDescent([0.1, 1e3]), **options)
    calm = jl.sweep(X, y, solver=GradientDescent([0.1, 0.01]), **options)
    assert (mixed.status[:, 1] == Status.DIVERGED).all() and np.isnan(mixed.scores[:, 1]).all()
    assert_allclose(mixed.scores[:, 0], calm.scores[:, 0], rtol=1e-12)
    assert mixed.best_params()["eta"] == 0.1
    with pytest.warns(jl.ConvergenceWarning, match="DIVERGED"):
        hopeless = jl.sweep(X, y, solver=GradientDescent([1e3, 1e4]), **options)
    with pytest.raises(ValueError, match="eta"):
        hopeless.best_model()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("batch_size", [None, 1, 89])
def test_automatic_eta_is_stable_on_raw_columns(loss, batch_size):
    X, y = table(loss)
    X = X * [1, 1e3, 1, 1e-2, 1] + 50
    model = jl.fit(
        X, y, loss=loss, alpha=3, solver=GradientDescent(epochs=20, batch_size=batch_size)
    )
    start = jl.Params(0 * model.coef, 0 * model.intercept)
    assert model.status == Status.COMPLETED
    assert jl.objective(model, X, y, loss=loss) < (3 if batch_size else 1) * jl.objective(
        start, X, y, loss=loss
    )


@pytest.mark.parametrize("unit", ["step", "epoch"])
@pytest.mark.parametrize("batch_size", [1, 16])
def test_schedules_count_each_lanes_own_steps(unit, batch_size):
    X, y = table()
    schedules = {
        "1/t": jl.descent.inverse_time(5, 50),
        "decay": optax.exponential_decay(0.1, 10, 0.9),
    }
    plain = [lambda t: 5 / (t + 50), lambda t: 0.1 * 0.9 ** (t / 10)]
    etas = np.linspace(0.05, 0.5, 16)
    solver = GradientDescent(etas, 4, batch_size, "cyclic", schedules, unit)
    result = jl.sweep(X, y, alpha=0.1, solver=solver, cv=IDS, keep_fold_models=True)
    assert list(result.axes["schedule"]) == ["1/t", "decay"]
    for index, fold in np.ndindex(2, 3):
        rows = fold != IDS
        expected = textbook(
            X[rows],
            y[rows],
            etas[5],
            4,
            alpha=0.1,
            batch_size=batch_size,
            schedule=plain[index],
            unit=unit,
        )
        assert_allclose(parameters(result.fold_models[5, index, fold]), expected[-1], atol=1e-12)


def test_subgradient_steps():
    X, y = table()
    model = jl.fit(
        X, y, alpha=0.3, l1_ratio=0.8, solver=GradientDescent(0.1, 50, l1_step="subgradient")
    )
    assert_allclose(
        parameters(model),
        textbook(X, y, 0.1, 50, alpha=0.3, l1_ratio=0.8, subgradient=True)[-1],
        atol=1e-12,
    )


def test_optimizers_equal_an_optax_loop():
    X, y = table("logistic")
    optimizers = {"adam": optax.adam, "momentum": lambda rate: optax.sgd(rate, momentum=0.9)}
    solver = GradientDescent(
        0.05, 3, 30, "cyclic", lambda t: 0.9**t, optimizer=optimizers, l1_step="subgradient"
    )
    options = {"loss": "logistic", "alpha": 0.1, "l1_ratio": 0.3}
    models = jl.sweep(X, y, solver=solver, cv=None, **options).models
    for model, build in zip(models, optimizers.values(), strict=True):
        with jax.enable_x64(True):
            optimizer, params = (
                build(lambda t: 0.05 * 0.9 ** t.astype(float)),
                jl.Params(jnp.zeros(5), jnp.zeros(())),
            )
            state = optimizer.init(params)
            for rows in np.split(np.arange(ROWS), 3) * 3:
                updates, state = optimizer.update(
                    jl.gradient(params, X[rows], y[rows], **options), state
                )
                params = optax.apply_updates(params, updates)
            assert_allclose(parameters(model), parameters(params), atol=1e-12)


@pytest.mark.parametrize("sampling", ["shuffle", "replacement"])
def test_a_random_lane_equals_fit_on_its_rows(sampling):
    X, y = table()
    solver = GradientDescent(0.02, 3, [1, 16, None], sampling, seed=[4, 5])
    result = jl.sweep(X, y, solver=solver, cv=IDS, keep_fold_models=True)
    assert list(result.axes) == ["batch_size", "seed"] and "seed" not in result.best_params()
    assert result.best_params()["batch_size"] == [1, 16, None][result.mean_score.mean(1).argmin()]
    assert (result.scores[:2, 0] != result.scores[:2, 1]).all()
    for i, j, fold in [(0, 0, 0), (1, 1, 2), (2, 1, 1)]:
        one = dataclasses.replace(solver, batch_size=solver.batch_size[i], seed=solver.seed[j])
        model = jl.fit(X[fold != IDS], y[fold != IDS], solver=one)
        assert_allclose(parameters(result.fold_models[i, j, fold]), parameters(model), atol=1e-12)


def test_samplings_visit_the_rows_as_promised():
    def visits(sampling):
        solver = GradientDescent(0.5, 2, 1, sampling, record="step")
        coef = jl.fit(np.eye(20), np.ones(20), fit_intercept=False, solver=solver).history.coef
        return np.diff(coef, axis=0).argmax(1).reshape(2, 20)

    assert_array_equal(visits("cyclic"), [range(20)] * 2)
    assert_array_equal(np.sort(visits("shuffle")), [range(20)] * 2)
    assert (visits("shuffle")[0] != visits("shuffle")[1]).any()
    assert len(set(visits("replacement")[0])) < 20


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "batch_size": 16,
            "optimizer": optax.adam,
            "schedule": lambda t: 1 / (1 + t),
            "schedule_unit": "epoch",
        },
    ],
)
def test_continuing_from_a_state_equals_one_longer_run(options):
    X, y = table()

    def run(epochs, init=None):
        solver = GradientDescent(0.05, epochs, init=init, **options)
        return jl.fit(X * 3 + 1, y, alpha=0.1, standardize=True, solver=solver)

    assert_allclose(parameters(run(4, run(3).state)), parameters(run(7)), atol=1e-12)
    assert_allclose(parameters(run(0, run(3))), parameters(run(3)), atol=1e-12)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("record", ["epoch", "step"])
def test_history_holds_the_whole_trajectory(loss, record):
    X, y = table(loss)
    train, held = np.s_[:60], np.s_[60:]
    solver = GradientDescent(0.05, 4, 25, "cyclic", record=record)
    options = {"loss": loss, "alpha": 0.1, "l1_ratio": 0.5}
    history = jl.fit(
        X[train], y[train], solver=solver, validation=(X[held], y[held]), **options
    ).history
    expected = textbook(X[train], y[train], 0.05, 4, batch_size=25, **options)[
        :: 3 if record == "epoch" else 1
    ]
    points = list(map(jl.Params, history.coef, history.intercept))
    assert_allclose(list(map(parameters, points)), expected, atol=1e-12)
    assert_allclose(
        history.objective, [jl.objective(p, X[train], y[train], **options) for p in points]
    )
    assert_allclose(
        history.train_loss, [jl.objective(p, X[train], y[train], loss=loss) for p in points]
    )
    assert_allclose(
        history.validation_loss, [jl.objective(p, X[held], y[held], loss=loss) for p in points]
    )


def test_a_long_record_spans_many_compiled_calls():
    X, y = table()
    for record, stride in (("step", 1), ("epoch", ROWS)):
        history = jl.fit(
            X, y, solver=GradientDescent(0.01, 200, 1, "cyclic", record=record)
        ).history
        assert_allclose(
            history.coef, textbook(X, y, 0.01, 200, batch_size=1)[::stride, :5], atol=1e-11
        )


def test_a_sweeps_history_ends_at_its_scores():
    X, y = table()
    result = jl.sweep(
        X, y, alpha=[0, 1], solver=GradientDescent([0.01, 0.1], 6, record="epoch"), cv=IDS
    )
    assert result.history.train_loss.shape == (2, 2, 3, 7)
    assert_allclose(2 * result.history.validation_loss[..., -1], result.scores)


def overfitting():
    X, y = table(rows=60, features=20)
    return X, y + np.random.default_rng(1).normal(size=60)


def test_early_stopping_returns_the_best_epoch():
    X, y = overfitting()
    solver = GradientDescent(0.05, 500, patience=5, record="epoch")
    model = jl.fit(X[:25], y[:25], solver=solver, validation=(X[25:], y[25:]))
    path = textbook(X[:25], y[:25], 0.05, int(model.n_iter))
    best = ((X[25:] @ path[:, :-1].T + path[:, -1] - y[25:, None]) ** 2).mean(0).argmin()
    assert (
        model.status == Status.STOPPED_EARLY
        and model.history.best_epoch == best == model.n_iter - 5
    )
    assert_allclose(parameters(model), path[best], atol=1e-12)
    assert_array_equal(np.isnan(model.history.train_loss), np.arange(501) > best + 5)


def test_early_stopping_never_sees_the_scored_fold():
    X, y = overfitting()
    ids = np.arange(60) % 2
    options = {"validation": 0.3, "standardize": True}
    solver = GradientDescent([0.01, 0.05], 500, 8, patience=3)
    lanes = jl.sweep(
        X, np.where(ids, y, -50 * y), solver=solver, cv=ids, keep_fold_models=True, **options
    ).fold_models
    assert lanes.n_iter[0, 0] != lanes.n_iter[1, 0]
    for lane, eta in zip(lanes[:, 0], solver.eta, strict=True):
        model = jl.fit(
            X[ids == 1], y[ids == 1], solver=dataclasses.replace(solver, eta=eta), **options
        )
        assert_allclose(parameters(lane), parameters(model), atol=1e-12)


@pytest.mark.parametrize("loss", LOSSES)
def test_tol_stops_on_the_true_distance_to_the_minimum(loss):
    X, y = table(loss)
    options = {"loss": loss, "alpha": 0.02, "l1_ratio": 0.5, "tol": 1e-7}
    model = jl.fit(X, y, solver=GradientDescent(epochs=5000), **options)
    excess = Reference(X, y, loss).excess(model.coef, model.intercept, 0.02, 0.5)
    assert model.status == Status.CONVERGED and model.n_iter < 5000 and 1e-8 < excess <= 1e-7
    with pytest.warns(jl.ConvergenceWarning, match="epochs"):
        assert jl.fit(X, y, solver=GradientDescent(1e-9, 50), **options).status == Status.MAX_ITER


@pytest.mark.parametrize("loss", LOSSES)
def test_a_users_own_scan_gives_the_same_numbers(loss):
    X, y = table(loss)
    options = {"loss": loss, "alpha": 0.1}
    solver = GradientDescent(
        [0.01, 0.1], 1, 10, "cyclic", optax.linear_schedule(1, 0.5, 9), optimizer=optax.adam
    )
    models = jl.sweep(X, y, solver=solver, cv=None, **options).models
    zeros = jl.Params(0 * models.coef[0], 0 * models.intercept[0])

    def run(eta):
        one = dataclasses.replace(solver, eta=eta)
        batches = X.reshape(9, 10, 5), y.reshape(9, 10)
        return jax.lax.scan(
            lambda state, batch: (jl.descent.step(one, state, *batch, **options), None),
            jl.descent.init(one, zeros),
            batches,
        )[0].params

    with jax.enable_x64(True):
        assert_allclose(
            parameters(jax.jit(jax.vmap(run))(np.array(solver.eta))), parameters(models), atol=1e-12
        )
    assert_allclose(parameters(run(0.1)), parameters(models[1]), atol=1e-5)


def test_a_step_on_concrete_input_is_float64():
    X, y = table()
    solver = GradientDescent(0.1)
    state = jl.descent.step(
        solver, jl.descent.init(solver, jl.Params(np.zeros(5), 0.0)), X, y, alpha=0.2, l1_ratio=1
    )
    assert state.step == 1
    assert_allclose(
        parameters(state.params), textbook(X, y, 0.1, 1, alpha=0.2, l1_ratio=1)[-1], atol=1e-15
    )


def test_functions_are_compared_by_what_they_compute(no_compilation):
    X, y = table()
    knob = [0.9]

    def optimizer(rate):
        return optax.sgd(rate, knob[0])

    def run():
        solver = GradientDescent(
            0.01, 9, schedule=optax.linear_schedule(1, 0.5, 9), optimizer=optimizer
        )
        return jl.fit(X, y, solver=solver).coef

    first = run()
    with no_compilation():
        assert_array_equal(run(), first)
    knob[0] += 1e-9
    assert (run() != first).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size.*None for the full batch"),
        ({"patience": 3}, r"validation=0\.2"),
        ({"epochs": 10**8, "batch_size": 1, "record": "step"}, r"GiB.*fewer epochs"),
        ({"eta": -1}, "eta must be"),
        ({"schedule": lambda t: 1.0}, "number for eta"),
        ({"eta": 1, "optimizer": optax.adam}, "subgradient"),
        ({"eta": 1, "optimizer": optax.adam(0.1)}, r"not optax\.adam\(0\.1\)"),
        ({"sampling": "random"}, "shuffle"),
        ({"init": jl.Params(np.zeros(4), 0.0)}, r"init.*\(5,\)"),
    ],
)
def test_bad_settings_are_refused_with_the_remedy(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.fit(*table(), alpha=0.1, l1_ratio=1, solver=GradientDescent(**options))


def test_memory_does_not_grow_with_epochs():
    def peak(epochs):
        tracemalloc.start()
        jl.fit(*table(), solver=GradientDescent(0.001, epochs, 1))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)
    assert peak(20_000) < 2 * peak(1000)


@pytest.mark.parametrize("solver", [None, GradientDescent(0.1, 5)])
def test_progress_shows_only_when_asked_or_interactive(solver, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def shown(stream, wait, **options):
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr("jaxlin.progress.QUIET_SECONDS", wait)
        jl.sweep(*table(), alpha=[0.1, 1], solver=solver, **options)
        return "%" in stream.getvalue()

    assert shown(io.StringIO(), 1e9, progress=True) and shown(Terminal(), 0)
    assert not (
        shown(io.StringIO(), 0) or shown(Terminal(), 1e9) or shown(Terminal(), 0, progress=False)
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_ends_an_endless_run_and_the_next_call_is_right():
    program = """
import numpy as np, jaxlin as jl
X = np.random.default_rng(0).normal(size=(200, 3))
try:
    jl.sweep(X, X[:, 0], solver=jl.GradientDescent([1e-3, 1e-4], 10**9, 1), progress=True)
except KeyboardInterrupt:
    print(jl.fit(X, 2 * X[:, 0]).coef[0].round(9))
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stderr.read(40)  # the progress bar: the run is under way
        child.send_signal(signal.SIGINT)
        try:
            assert child.communicate(timeout=120)[0].strip() == b"2.0"
        finally:
            child.kill()
