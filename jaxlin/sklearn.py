"""`fit` and `sweep` as scikit-learn estimators.

scikit-learn's checks cost more than a small fit, and a pass over a large table. So ordinary input
goes straight to jaxlin's own checks, and only the unusual meets scikit-learn's.
"""

from typing import Any, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        'jaxlin.sklearn needs scikit-learn 1.6 or later: pip install "jaxlin[sklearn]".'
    ) from error

from jaxlin import verbs
from jaxlin.arrays import Array
from jaxlin.inputs import settings, tables
from jaxlin.inputs.problem import family_of
from jaxlin.model import Model
from jaxlin.sparse import is_sparse

__all__ = ["Classifier", "ClassifierCV", "Regressor", "RegressorCV"]


def _table(X: Any) -> Any:
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
    if plain or hasattr(X, "columns") or is_sparse(X):
        return X
    return check_array(X, ensure_all_finite=False, input_name="X")


def _array(values: Any) -> Any:
    """A pandas object is kept, so that its index is checked against that of `X`."""
    is_bare = hasattr(values, "__array__") and not hasattr(values, "shape")
    return np.asarray(values) if is_bare else values


def _has_third_class(y: np.ndarray) -> bool:
    """Without the sort, which the fit will do."""
    if y.dtype.kind == "O":
        return len(set(y.tolist())) > 2
    others = y != y[0]
    return bool((others & (y != y[others.argmax()])).any())


class _Estimator(BaseEstimator):
    """Fitted attributes are read from `model_`, so that they cannot disagree with it."""

    loss: Any
    model_: Model

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Stores a constructor's `locals()`."""
        for name in self._option_names():
            setattr(self, name, arguments[name])

    def _target(self, y: Any) -> tuple[Any, Any]:
        """`y`, and the loss for it."""
        raise NotImplementedError

    def _arguments(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> dict[str, Any]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X, (y, loss) = _table(X), self._target(_array(y))
        given = {name: getattr(self, name) for name in self._option_names()}
        data = {"X": X, "y": y, "sample_weight": _array(sample_weight), "offset": _array(offset)}
        return given | data | {"loss": loss}

    @classmethod
    def _option_names(cls) -> list[str]:
        # Reading a signature takes a good part of a small fit's time.
        if "_options" not in vars(cls):
            public = next(base for base in cls.__mro__ if base.__module__ == __name__)
            cls._options = public._get_param_names()  # type: ignore[attr-defined]
        return cls._options

    @property
    def _model(self) -> Model:
        try:
            return self.model_
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit.") from None

    def _rows(self, X: Any) -> Any:
        X, schema = _table(X), self._model.schema
        names = tuple(X.columns) if hasattr(X, "columns") else None
        if names != schema.names or X.shape[-1] != schema.features:
            validate_data(self, X, reset=False, skip_check_array=True)
        return X

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Values or labels."""
        return self._model.predict(self._rows(X), offset=offset)

    @property
    def n_features_in_(self) -> int:
        return self._model.schema.features

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self._model.feature_names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ needs a fit on columns named by strings.")
        return np.array(names, object)

    @property
    def n_iter_(self) -> int:
        """A direct solve counts as one iteration."""
        return max(int(self._model.n_iter), 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _Regression(RegressorMixin, _Estimator):
    def _target(self, y: Any) -> tuple[Any, Any]:
        if family_of(self.loss).classifies:
            raise ValueError(f"loss={self.loss!r} predicts classes. Use Classifier.")
        return y, self.loss

    @property
    def coef_(self) -> Array:
        """Shape (features,) or (targets, features)."""
        return self._model.coef

    @property
    def intercept_(self) -> Array:
        return self._model.intercept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.loss == "squared"
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags


class _Classification(ClassifierMixin, _Estimator):
    def _target(self, y: Any) -> tuple[Any, Any]:
        if self.loss != "auto" and not family_of(self.loss).classifies:
            raise ValueError(f"loss={self.loss!r} predicts quantities. Use Regressor.")
        labels = np.asarray(y)
        if labels.ndim != 1:
            labels = column_or_1d(labels, warn=True)
        if labels.dtype.kind in "fc" and (labels != labels.real.round()).any():
            tables.require_finite(labels, "y")
            check_classification_targets(labels)
        if self.loss != "auto":
            return y, self.loss
        return y, "softmax" if len(labels) and _has_third_class(labels) else "logistic"

    @property
    def classes_(self) -> Array:
        return self._model.classes

    @property
    def coef_(self) -> Array:
        """Shape (1, features) for the logistic loss, else (classes, features)."""
        return np.atleast_2d(self._model.coef)

    @property
    def intercept_(self) -> Array:
        return np.atleast_1d(self._model.intercept)

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Shape (rows, classes); with two classes, the second one's lead, of shape (rows,)."""
        z = self._model.decision_function(self._rows(X), offset=offset)
        return z[:, 1] - z[:, 0] if z.shape[1:] == (2,) else z

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Shape (rows, classes), the columns in the order of `classes_`."""
        return self._model.predict_proba(self._rows(X), offset=offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The log of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.loss != "logistic"
        return tags


class _Fit(_Estimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Calls `jl.fit`, and keeps its result as `model_`."""
        self.model_ = verbs.fit(**self._arguments(X, y, sample_weight, offset))
        return self


class _Sweep(_Estimator):
    cv: Any
    l1_ratio: Any

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Calls `jl.sweep`, and keeps its result as `sweep_` and the chosen model as `model_`."""
        arguments = self._arguments(X, y, sample_weight, offset)
        one_se = settings.flag(arguments.pop("one_se"), "one_se")
        if self.cv is not None and arguments["X"].shape[0] == 1:
            raise ValueError("X has 1 sample, which is too few to cross-validate. Pass more rows.")
        result = verbs.sweep(**arguments, groups=groups)
        self.model_ = result.best_model(one_se)
        self.sweep_, self.best_params_ = result, result.best_params(one_se)
        return self

    @property
    def alpha_(self) -> Any:
        """The chosen penalty; an array with `alpha_per_target`."""
        return np.asarray(self._model.alpha)[()]

    @property
    def alphas_(self) -> Array:
        """The penalties that were tried."""
        fixed = np.atleast_1d(self.alpha_)
        return self.sweep_.axes.get("alpha", fixed)

    @property
    def l1_ratio_(self) -> float:
        given = self.best_params_.get("l1_ratio", self.l1_ratio)
        return self.l1_ratio[given] if isinstance(self.l1_ratio, dict) else given


class Regressor(_Regression, _Fit):
    """`jl.fit` for quantities, with its arguments and defaults.

    >>> from jaxlin.sklearn import Regressor
    >>> Regressor().fit([[0], [1], [2]], [1, 3, 5]).coef_.round(9)
    array([2.])
    """

    def __init__(
        self, alpha: float = 0.0, *, loss: Any = "squared", l1_ratio: float = 0.0, degree: int = 1,
        standardize: bool = False, fit_intercept: bool = True, penalty_factor: Any = None,
        bounds: Any = None, solver: Any = None, validation: Any = None, tol: float | None = None,
        max_iter: int | None = None, progress: bool | str = False,
    ) -> None:  # fmt: skip
        self._keep(locals())


class Classifier(_Classification, _Fit):
    """`jl.fit` for labels. `loss="auto"` is logistic for two classes, and softmax for more.

    The small default `alpha` gives separable classes a minimum; `jl.fit` has none.
    """

    def __init__(
        self, alpha: float = 1e-4, *, loss: str = "auto", l1_ratio: float = 0.0, degree: int = 1,
        standardize: bool = False, fit_intercept: bool = True, class_weight: Any = None,
        penalty_factor: Any = None, bounds: Any = None, solver: Any = None, validation: Any = None,
        tol: float | None = None, max_iter: int | None = None, progress: bool | str = False,
    ) -> None:  # fmt: skip
        self._keep(locals())


class RegressorCV(_Regression, _Sweep):
    """`jl.sweep` for quantities. It predicts with `best_model(one_se)`."""

    def __init__(
        self, alpha: Any = "auto", *, loss: Any = "squared", l1_ratio: Any = 0.0, degree: Any = 1,
        cv: Any = 5, scoring: Any = None, seed: int = 0, one_se: bool = False,
        alpha_per_target: bool = False, standardize: bool = False, fit_intercept: bool = True,
        penalty_factor: Any = None, bounds: Any = None, solver: Any = None, validation: Any = None,
        tol: float | None = None, max_iter: int | None = None, progress: bool | str = False,
    ) -> None:  # fmt: skip
        self._keep(locals())


class ClassifierCV(_Classification, _Sweep):
    """`jl.sweep` for labels. It predicts with `best_model(one_se)`."""

    def __init__(
        self, alpha: Any = "auto", *, loss: str = "auto", l1_ratio: Any = 0.0, degree: Any = 1,
        cv: Any = 5, scoring: Any = None, seed: int = 0, one_se: bool = False,
        standardize: bool = False, fit_intercept: bool = True, class_weight: Any = None,
        penalty_factor: Any = None, bounds: Any = None, solver: Any = None, validation: Any = None,
        tol: float | None = None, max_iter: int | None = None, progress: bool | str = False,
    ) -> None:  # fmt: skip
        self._keep(locals())
