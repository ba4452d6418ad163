import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

import jaxlin as jl
from tests.data import ALPHAS, IDS, table

ODD = ["price ($)", "<b>", r"$\oops$", "_hidden", "a & b"]


@pytest.fixture
def ax():
    """Every figure must render, and leave the global style alone."""
    before, ax = dict(matplotlib.rcParams), Figure().subplots()
    yield ax
    ax.figure.draw_without_rendering()
    assert dict(matplotlib.rcParams) == before
    assert ax.get_xlabel() and ax.get_ylabel()


def drawn(ax, start):
    return next(line for line in ax.lines if line.get_label().startswith(start)).get_xydata()


def test_importing_jaxlin_loads_no_optional_library():
    code = "import sys, jaxlin; assert not {'matplotlib', 'sklearn', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_fitted_curve_is_the_prediction(ax):
    x = pd.DataFrame({ODD[0]: np.linspace(-1, 1, 20)})
    y = pd.Series(x[ODD[0]] ** 2, name=ODD[2])
    assert jl.plot.fitted_curve({"square": jl.fit(x, y, degree=2)}, x, y, ax=ax) is ax
    along, height = drawn(ax, "square").T
    np.testing.assert_allclose(height, along**2, atol=1e-12)
    assert ax.get_xlabel() == ODD[0]


@pytest.mark.parametrize("features", [1, 2])
def test_descent_paths_show_the_history_and_the_minimum(ax, features):
    X, y = table(features=features)
    calm = jl.fit(X, y, solver=jl.GradientDescent(0.1, 30, record="epoch"))
    with pytest.warns(jl.ConvergenceWarning):
        wild = jl.fit(X, y, solver=jl.GradientDescent(1e12, 30, record="epoch"))
    jl.plot.descent_paths({"calm": calm, "wild": wild}, X, y, ax=ax)
    np.testing.assert_array_equal(drawn(ax, "calm")[:, 1], calm.history.coef[:, -1])
    exact = np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), y)[0]
    np.testing.assert_allclose(drawn(ax, "minimum")[0], exact[-2:])


@pytest.mark.parametrize("record", ["epoch", "step"])
def test_loss_curve_marks_the_best_epoch(ax, record):
    solver = jl.GradientDescent(0.05, 200, 16, patience=3, record=record)
    model = jl.fit(*table(), solver=solver, validation=0.3)
    jl.plot.loss_curve(model, ax=ax)
    assert drawn(ax, "best epoch")[0, 0] == model.history.best_epoch
    assert drawn(ax, "training")[~np.isnan(model.history.train_loss)][-1, 0] == model.n_iter


def test_heatmap_marks_diverged_and_best_cells(ax):
    solver = jl.GradientDescent([10, 0.01, 0.1], 30)
    result = jl.sweep(*table(), alpha=ALPHAS, solver=solver, cv=IDS)
    jl.plot.heatmap(result, ax=ax)
    assert sorted(map(tuple, drawn(ax, "diverged"))) == [(10, alpha) for alpha in sorted(ALPHAS)]
    best = result.best_params()
    assert drawn(ax, "best").tolist() == [[best["eta"], best["alpha"]]]
    np.testing.assert_array_equal(ax.collections[0].get_array()[::-1, :2], result.mean_score[:, 1:])


def test_validation_curve_marks_both_alphas(ax):
    result = jl.sweep(*table(), alpha=ALPHAS, l1_ratio=[0, 1], cv=IDS)
    jl.plot.validation_curve(result, ax=ax)
    assert drawn(ax, "best")[0, 0] == result.best_params()["alpha"]
    assert drawn(ax, "one s.e.")[0, 0] == result.best_params(one_se=True)["alpha"]
    assert drawn(ax, "held out")[:, 1].min() == result.mean_score.min()


def test_coef_path_names_every_feature_and_takes_a_zero_alpha(ax):
    X, y = table()
    result = jl.sweep(pd.DataFrame(X, columns=ODD), y, alpha=[*ALPHAS[:3], 0], cv=IDS)
    jl.plot.coef_path(result, ax=ax)
    np.testing.assert_array_equal(drawn(ax, "<b>")[::-1, 1], result.models.coef[:, 1])
    assert len(ax.get_legend().get_texts()) == len(ODD) + 2


def test_learning_curve_shows_the_mean_scores(ax):
    curve = jl.learning_curve(*table(), sizes=[10, 20, 40], cv=IDS)
    jl.plot.learning_curve(curve, ax=ax)
    np.testing.assert_allclose(drawn(ax, "held out").T, [curve.sizes, curve.scores.mean(1)])


def test_penalty_geometry_puts_the_lasso_on_a_corner(ax):
    X = table(features=2)[0]
    jl.plot.penalty_geometry(X, X @ [2, 0.1], alpha=1.5, l1_ratio=1, ax=ax)
    np.testing.assert_allclose(drawn(ax, "least squares"), [[2, 0.1]])
    assert drawn(ax, "minimum")[0, 1] == 0


@pytest.mark.parametrize("fit", [jl.lda, jl.qda, LogisticRegression().fit])
@pytest.mark.parametrize("features", [1, 2])
def test_any_classifier_is_drawn(ax, fit, features):
    X, y = table("softmax", features=features)
    X, y = pd.DataFrame(X, columns=ODD[:features]), np.array(ODD[2:])[y]
    figure = jl.plot.probability_curves if features == 1 else jl.plot.decision_regions
    figure(fit(X, y), X, y, ax=ax)
    assert len(ax.get_legend().get_texts()) == 3
    with pytest.raises(ValueError, match="columns, not 5"):
        figure(jl.lda(*table("softmax")), *table("softmax"))


def test_confusion_matrix_has_true_labels_in_rows(ax):
    jl.plot.confusion_matrix(["a", "a", "b"], ["a", "b", "b"], ax=ax)
    assert ax.images[0].get_array().tolist() == [[1, 1], [0, 1]]
    assert ax.get_ylabel() == "true"


def test_roc_shows_the_area_and_thresholds(ax):
    jl.plot.roc([1, 0, 0, 1, 1, 0], [2, 1, 2, 3, 1, 0], ax=ax)
    assert np.trapezoid(*drawn(ax, "AUC 0.778").T[::-1]) == pytest.approx(7 / 9)
    assert {note.get_text() for note in ax.texts} == {"3", "1"}  # 2 lies on a straight piece


def test_names_stay_text_in_a_notebook():
    X, y = table()
    model = jl.fit(pd.DataFrame(X, columns=ODD), y)
    result = jl.sweep(X, y, alpha=dict(zip(ODD, ALPHAS, strict=False)), cv=IDS)
    for shown in (model, result):
        parser, tags, words = HTMLParser(), [], []
        parser.handle_starttag = lambda tag, _, tags=tags: tags.append(tag)
        parser.handle_data = words.append
        parser.feed(shown._repr_html_())
        assert "b" not in tags and all(name in "".join(words) for name in ODD[:4])
    assert "shape=(4,)" in result.models._repr_html_()
