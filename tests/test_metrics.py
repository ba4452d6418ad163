import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as peer

from jaxlin import metrics

rng = np.random.default_rng(0)
WEIGHTS = [None, rng.integers(0, 4, 200) * 1.5]
CODES, GUESSES = rng.integers(0, 4, (2, 200))
NAMES = np.array(["owl", "cat", "yak", "ant"])
PROBA = rng.integers(1, 5, (200, 4)) * 1.0  # few values, so many ties
PROBA /= PROBA.sum(1, keepdims=True)
weighted = pytest.mark.parametrize("weight", WEIGHTS, ids=["plain", "weighted"])


@weighted
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (metrics.mse, peer.mean_squared_error),
        (metrics.rmse, peer.root_mean_squared_error),
        (metrics.mae, peer.mean_absolute_error),
        (metrics.r2, peer.r2_score),
        (metrics.poisson_deviance, peer.mean_poisson_deviance),
    ],
)
def test_regression_metrics(ours, theirs, weight):
    prediction = 3 * PROBA[:, 0]
    expected = theirs(CODES, prediction, sample_weight=weight)
    assert_allclose(ours(CODES[:, None], prediction, sample_weight=weight), expected, rtol=1e-12)
    assert_allclose(jax.jit(ours)(CODES, prediction, weight), expected, rtol=1e-4)


@weighted
@pytest.mark.parametrize("name", ["precision", "recall", "f1"])
@pytest.mark.parametrize("average", [None, "micro", "macro", "weighted"])
@pytest.mark.parametrize("labels", [None, [2, 0]])
def test_per_class_metrics(name, average, labels, weight):
    ours, theirs = getattr(metrics, name), getattr(peer, f"{name}_score")
    options = {
        "sample_weight": weight,
        "average": average,
        "labels": labels and list(NAMES[labels]),
    }
    assert_allclose(
        ours(NAMES[CODES], NAMES[GUESSES], **options),
        theirs(NAMES[CODES], NAMES[GUESSES], **options),
    )
    options["labels"] = labels or [0, 1, 2, 3]
    assert_allclose(
        jax.jit(lambda *pair: ours(*pair, **options))(CODES, GUESSES),
        theirs(CODES, GUESSES, **options),
        rtol=1e-5,
    )


@weighted
@pytest.mark.parametrize("name", ["precision", "recall", "f1"])
def test_binary_metrics(name, weight):
    ours, theirs = getattr(metrics, name), getattr(peer, f"{name}_score")
    y, guess = CODES % 2, GUESSES % 2
    assert_allclose(
        ours(NAMES[y], NAMES[guess], weight, pos_label="owl"),
        theirs(y, guess, pos_label=0, sample_weight=weight),
    )
    assert_allclose(ours(y > 0, guess, weight), theirs(y, guess, sample_weight=weight))
    assert_allclose(
        jax.jit(ours)(y, guess, weight), theirs(y, guess, sample_weight=weight), rtol=1e-5
    )
    assert ours([0, 0], [0, 0]) == 0


@weighted
def test_accuracy_and_confusion(weight):
    y, guess = pd.Series(NAMES[CODES]), NAMES[GUESSES]
    assert_allclose(
        metrics.accuracy(y, guess, weight), peer.accuracy_score(y, guess, sample_weight=weight)
    )
    for labels in (None, ["yak", "ant", "emu"]):
        assert_array_equal(
            metrics.confusion_matrix(y, guess, weight, labels=labels),
            peer.confusion_matrix(y, guess, sample_weight=weight, labels=labels),
        )
    traced = jax.jit(lambda *pair: metrics.confusion_matrix(*pair, labels=range(4)))
    assert_array_equal(traced(CODES, GUESSES), peer.confusion_matrix(CODES, GUESSES))


@weighted
def test_probability_metrics(weight):
    y, pair, score = NAMES[CODES], NAMES[CODES % 2], PROBA[:, 0]
    options = {"sample_weight": weight}
    assert_allclose(metrics.log_loss(y, PROBA, weight), peer.log_loss(y, PROBA, **options))
    assert_allclose(
        metrics.log_loss(pair, score.round(), weight), peer.log_loss(pair, score.round(), **options)
    )
    assert_allclose(
        jax.jit(metrics.log_loss)(CODES, PROBA, weight),
        peer.log_loss(CODES, PROBA, **options),
        rtol=1e-5,
    )
    assert_allclose(
        metrics.roc_auc(pair, score, weight), peer.roc_auc_score(pair, score, **options)
    )
    assert_allclose(
        jax.jit(metrics.roc_auc)(CODES % 2, score, weight),
        peer.roc_auc_score(CODES % 2, score, **options),
        rtol=1e-5,
    )
    for average in ("macro", "weighted", None):
        expected = peer.roc_auc_score(y, PROBA, average=average, multi_class="ovr", **options)
        assert_allclose(metrics.roc_auc(y, PROBA, weight, average=average), expected)
    assert_allclose(
        metrics.roc_curve(pair, score, weight, pos_label="cat"),
        peer.roc_curve(pair, score, pos_label="cat", **options),
    )


def test_roc_ties_count_half_in_every_row_order():
    y, score = np.array([1, 0, 0, 1, 1, 0]), np.array([2, 1, 2, 3, 1, 0])
    for order in rng.permuted(np.tile(np.arange(6), (20, 1)), axis=1):
        for values in (score, 1 + score * 1e-10):
            assert_allclose(metrics.roc_auc(y[order], values[order]), 7 / 9, rtol=1e-15)


def test_integers_do_not_wrap():
    y, guess = np.uint8([10, 200]), np.uint8([30, 100])
    assert metrics.mse(y, guess) == jax.jit(metrics.mse)(y, guess) == 5200
    rows = np.arange(120_000, dtype=np.int32)
    assert_allclose(metrics.roc_auc(rows % 2, rows), 0.5 + 1 / 120_000, rtol=1e-15)


def test_the_validation_bound_and_its_inverse():
    assert_allclose(metrics.validation_bound(100, 0.05), np.sqrt(np.log(40) / 200))
    rows = metrics.validation_rows(0.03, 0.01)
    assert metrics.validation_bound(rows, 0.01) <= 0.03 < metrics.validation_bound(rows - 1, 0.01)


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        (metrics.mse, ([1, 2], [1, 2, 3]), "3 values for 2 rows"),
        (metrics.mse, ([1, 2], [1, np.nan]), "y_pred at row 1"),
        (metrics.mse, (pd.Series([1, 2]), pd.Series([1, 2])[::-1]), "index"),
        (metrics.accuracy, ([0, 1], [0.2, 0.9]), "scores, not labels"),
        (metrics.accuracy, (["0", "1"], [0, 1]), "mix"),
        (metrics.f1, (["a", "b"], ["a", "b"]), "pos_label"),
        (metrics.f1, (CODES, GUESSES), "average"),
        (metrics.log_loss, (CODES % 3, PROBA), "labels="),
        (metrics.log_loss, ([0, 1], [-2, 3]), "outside"),
        (metrics.roc_auc, ([1, 1], [0.2, 0.4]), "no row of class 0"),
    ],
)
def test_mistakes_are_named(metric, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        metric(*arguments)
