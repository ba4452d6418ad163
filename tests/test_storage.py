import dataclasses
import datetime
import json
import os
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin import encoding, storage
from tests.data import ALPHAS, IDS, table

# Written once, by format version 1. Never write them again: they stand for users' files.
SAVED = Path(__file__).parent / "saved"
ROW = np.array([[1, -1, 0.5, 0, 2]])
X, Y = table()
FRAME = pd.DataFrame(X, columns=list("abcde"))
LABELS = np.array(["low", "mid", "high"])[table("softmax")[1]]


def adam(**options):
    return jl.GradientDescent(0.1, 3, optimizer=optax.adam, record="epoch", **options)


RESULTS = {
    "classifier": lambda: jl.lda(FRAME, LABELS),
    "quadratic": lambda: jl.qda(FRAME, LABELS),
    "scaler": lambda: jl.standard_scaler(FRAME),
    "descent": lambda: jl.fit(X, Y, solver=adam()),
    "sweep": lambda: jl.sweep(FRAME, Y, alpha=ALPHAS, cv=IDS, keep_fold_models=True),
    "targets": lambda: jl.sweep(X, np.c_[Y, Y**2], alpha=ALPHAS, cv=IDS, alpha_per_target=True),
}


def assert_same(found, expected):
    assert type(found) is type(expected)
    if dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert_array_equal(found, expected, strict=True)
    else:
        assert found == expected


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result"


@pytest.fixture
def reloaded(path):
    return lambda result, **options: jl.save(path, result) or jl.load(path, **options)


def rewrite(path, change):
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["jaxlin"].item())
    change(header, arrays)
    with open(path, "wb") as file:
        np.savez(file, **arrays | {"jaxlin": json.dumps(header).encode()})


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_comes_back_whole(name, reloaded, path):
    result = RESULTS[name]()
    assert_same(reloaded(result), result)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("name", "predict", "expected"),
    [
        (
            "classifier",
            lambda found: found.predict_proba(ROW),
            [0.266594871072, 0.259525688337, 0.47387944059],
        ),
        (
            "quadratic",
            lambda found: found.predict_proba(ROW),
            [0.126973109546, 0.52230183452, 0.350725055934],
        ),
        (
            "scaler",
            lambda found: found(ROW)[:, :3],
            [0.983461256142, -0.607157374696, 1.22785420615],
        ),
        ("descent", lambda found: found.predict(ROW), [1.03243878501]),
        ("sweep", lambda found: found.best_model().predict(ROW), [2.29356675898]),
        ("targets", lambda found: found.best_model().predict(ROW), [2.29356675898, 5.40260526899]),
    ],
)
def test_a_version_1_file_predicts_what_it_did(name, predict, expected):
    assert_allclose(predict(jl.load(SAVED / f"{name}-v1.npz"))[0], expected, rtol=1e-10)


def test_a_version_1_file_keeps_labels_names_axes_and_history():
    model, result, descent = (
        jl.load(SAVED / f"{name}-v1.npz") for name in ("classifier", "sweep", "descent")
    )
    assert model.classes.tolist() == ["high", "low", "mid"]
    assert model.feature_names == result.models.feature_names == tuple("abcde")
    assert result.axes["alpha"].tolist() == [0.3, 0.03, 0.003, 0.0003]
    assert result.fold_models.shape == result.scores.shape == (4, 3)
    assert descent.history.coef.shape == (4, 5) and descent.state.step == 3


def test_a_field_added_later_takes_its_default(monkeypatch):
    later = dataclasses.make_dataclass("Sweep", [("added", int, 7)], bases=(jl.Sweep,), frozen=True)
    monkeypatch.setitem(encoding.RECORDS, "Sweep", later)
    monkeypatch.setattr(encoding, "RESULTS", (later,))
    assert jl.load(SAVED / "sweep-v1.npz").added == 7


def test_a_traced_result_is_refused(path):
    with pytest.raises(TypeError, match="outside jit"):
        jax.make_jaxpr(lambda model: jl.save(path, model))(jl.fit(X, Y))


def test_loaded_results_work(reloaded):
    result = RESULTS["sweep"]()
    assert_same(reloaded(result).held_out_predictions(FRAME), result.held_out_predictions(FRAME))
    assert_same(reloaded(result.fold_models)[1, 2], result.fold_models[1, 2])
    model = RESULTS["descent"]()
    resumed = (jl.fit(X, Y, solver=adam(init=one.state)) for one in (reloaded(model), model))
    assert_same(*resumed)
    model = jl.fit(jnp.asarray(X), Y)
    assert_same(reloaded(model).coef, np.asarray(model.coef))


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-1, 1], np.int8),
        np.array([0.5, 1.5]),
        np.array([b"a", b"bc"]),
        np.array(["né", "猫"], object),
        np.array(["a", "b"], "T"),
        np.array(["2020-01", "2021-02"], "M8[M]"),
        pd.Series([(1, "a"), (2, "b")]),
        pd.Series([Decimal("0.1"), Decimal(2)]),
        pd.Series([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        pd.Series(pd.date_range("2020", periods=2, tz="Europe/Oslo")),
        pd.Series([UUID(int=1), UUID(int=2)]),
        pd.Series([datetime.time(1), datetime.time(2)]),
        np.array([datetime.datetime(2020, 1, day) for day in (1, 2)]),
        np.array([datetime.timedelta(1), datetime.timedelta(1, 2, 3)]),
        np.array([pd.Timedelta(1), pd.Timedelta(2)]),
        pd.Series(pd.period_range("2020", periods=2, freq="M")),
        pd.Series(pd.cut([1, 2], 2)),
    ],
    ids=lambda classes: type(classes[0]).__name__,
)
def test_labels_and_names_keep_their_kind(classes, reloaded):
    frame = pd.DataFrame(X, columns=["a", 1, 2.5, ("b", 0), pd.Timestamp("2020")])
    model = jl.lda(frame, np.asarray(classes)[np.arange(len(X)) % 2])
    assert_same(reloaded(model), model)
    assert_same(reloaded(model).predict(frame), model.predict(frame))


def test_functions_on_an_axis_become_their_names(reloaded):
    axes = {"optimizer": np.array([optax.adam, optax.sgd]), "batch_size": np.array([None, 8])}
    found = reloaded(dataclasses.replace(RESULTS["sweep"](), axes=axes)).axes
    assert [values.tolist() for values in found.values()] == [["adam", "sgd"], [None, 8]]


def test_a_foreign_state_keeps_its_fields_but_is_not_imported(reloaded):
    class Own(NamedTuple):
        velocity: np.ndarray

    state = reloaded(dataclasses.replace(jl.fit(X, Y), state=Own(Y))).state
    assert not isinstance(state, Own) and (state.velocity == Y).all()


def test_a_custom_loss_is_passed_back(reloaded):
    plain = jl.fit(X, Y)
    bare, linked = (jl.Loss(optax.l2_loss, link) for link in (None, jnp.exp))
    first, second = (
        dataclasses.replace(plain, schema=plain.schema._replace(family=loss))
        for loss in (bare, linked)
    )
    assert_same(reloaded(first).predict(X), plain.predict(X))
    assert_same(reloaded(second, loss=linked), second)
    for message, call in {
        "Pass it back": lambda: reloaded(second).predict(X),
        "cannot hold": lambda: jl.summary(reloaded(first), X, Y),
        "with an inverse_link": lambda: reloaded(second, loss=bare),
        "Drop loss": lambda: reloaded(plain, loss=bare),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_damage_is_reported_or_harmless(path):
    whole, expected = (SAVED / "scaler-v1.npz").read_bytes(), jl.load(SAVED / "scaler-v1.npz")
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                found = jl.load(path)
            except ValueError as error:
                assert "not written by jl.save" in str(error)
            else:
                assert_same(found, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=storage.VERSION + 1), "Upgrade jaxlin"),
        (lambda header, _: header["object"]["fields"].update(added=1), "Upgrade jaxlin"),
        (lambda header, _: header["object"].update(type="pathlib.Path"), "damaged"),
        (lambda _, arrays: arrays.pop("coef"), "damaged"),
        (lambda _, arrays: arrays.update(coef=np.array([None])), "allow_pickle"),
    ],
)
def test_an_altered_file_is_refused(change, message, path):
    jl.save(path, jl.fit(X, Y))
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        jl.load(path)


def test_a_foreign_file_is_refused(tmp_path):
    np.savez(tmp_path / "other.npz", coef=Y)
    with pytest.raises(ValueError, match="not written by"):
        jl.load(tmp_path / "other.npz")


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left")

    path.write_text("old")
    with pytest.raises(TypeError, match="not a dict"):
        jl.save(path, {})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        jl.save(path, jl.fit(X, Y))
    assert path.read_text() == "old" and os.listdir(path.parent) == [path.name]
