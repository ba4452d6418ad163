import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import jaxlin as jl
from jaxlin.sklearn import Classifier, ClassifierCV, Regressor, RegressorCV
from tests.data import ALPHAS, IDS, ROWS, table

ESTIMATORS = [Regressor, Classifier, RegressorCV, ClassifierCV]
# Each of scikit-learn's tables has a shape of its own to compile. These checks need no compiling.
QUICK_CHECKS = {
    "check_classifiers_one_label",
    "check_classifiers_regression_target",
    "check_complex_data",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_estimator_cloneable",
    "check_estimators_empty_data_messages",
    "check_estimators_unfitted",
    "check_fit1d",
    "check_get_params_invariance",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_parameters_default_constructible",
    "check_requires_y_none",
    "check_set_params",
    "check_supervised_y_no_nan",
    "check_valid_tag_types",
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxlin.ConvergenceWarning")  # one check drops a whole class
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_check_estimator(kind):
    estimator_checks.check_estimator(kind())


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_quick_checks(kind):
    for estimator, check in estimator_checks.estimator_checks_generator(kind()):
        if check.func.__name__ in QUICK_CHECKS:
            check(estimator)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_defaults_are_those_of_the_function(kind):
    theirs = inspect.signature(jl.sweep if hasattr(kind, "alpha_") else jl.fit).parameters
    for name, default in kind().get_params().items():
        assert name in ("alpha", "loss", "progress", "one_se") or default == theirs[name].default


def test_a_grid_search_over_a_pipeline_equals_ridge():
    X, y = table()
    folds = PredefinedSplit(np.arange(ROWS) % 3)
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), {name: alphas}, cv=folds).fit(X, y)
        for model, name, alphas in [
            (Regressor(), "regressor__alpha", ALPHAS),
            (Ridge(), "ridge__alpha", np.multiply(ALPHAS, ROWS * 2 / 3)),
        ]
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_a_classifier_equals_logistic_regression(loss):
    X, y = table(loss)
    X, y = pd.DataFrame(X, columns=list("abcde")), np.array(["low", "mid", "high"])[y]
    ours = pickle.loads(pickle.dumps(clone(Classifier(1 / ROWS)).fit(X, y)))
    theirs = LogisticRegression(solver="newton-cg", tol=1e-12).fit(X, y)
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-6, strict=True)
    for name in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), 1e-6, strict=True)
    for name in ("classes_", "feature_names_in_", "n_features_in_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert ours.score(X, y) == theirs.score(X, y)
    with pytest.raises(ValueError, match="same order"):
        ours.predict(X[list("edcba")])


@pytest.mark.parametrize("one_se", [False, True])
def test_a_cv_estimator_keeps_the_sweeps_choice(one_se):
    X, y = table()
    weight, offset = 1.0 + IDS, X[:, 0] ** 2
    found = RegressorCV(ALPHAS, cv=IDS, one_se=one_se).fit(X, y, weight, offset)
    result = jl.sweep(X, y, alpha=ALPHAS, cv=IDS, sample_weight=weight, offset=offset)
    assert found.best_params_ == result.best_params(one_se) == {"alpha": found.alpha_}
    assert found.alphas_.tolist() == ALPHAS and found.l1_ratio_ == 0
    ridge = Ridge(found.alpha_ * weight.sum()).fit(X, y - offset, weight)
    assert_allclose(found.predict(X, offset), ridge.predict(X) + offset)


def test_mistakes_are_refused():
    with pytest.raises(ValueError, match="1 sample"):
        RegressorCV().fit([[1, 2]], [3])
    with pytest.raises(ValueError, match="Use Classifier"):
        Regressor(loss="logistic").fit(*table("logistic"))
    with pytest.raises(ValueError, match="Use Regressor"):
        ClassifierCV(loss="poisson").fit(*table("logistic"))


def test_importing_jaxlin_does_not_load_scikit_learn():
    code = "import sys, jaxlin; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
