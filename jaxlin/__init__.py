"""Linear models in JAX, with whole hyperparameter grids cross-validated in one call."""

from jaxlin import descent, metrics, plot
from jaxlin.bootstrap import bootstrap
from jaxlin.comparison import cross_validate
from jaxlin.curves import bias_variance, learning_curve
from jaxlin.descent import GradientDescent
from jaxlin.discriminant import lda, qda
from jaxlin.history import History
from jaxlin.inference import Summary, summary
from jaxlin.inputs.shards import LocalRows
from jaxlin.losses import Loss
from jaxlin.model import Model
from jaxlin.preprocessing import (
    min_max_scaler,
    polynomial_features,
    polynomial_names,
    split,
    standard_scaler,
)
from jaxlin.pure import gradient, objective
from jaxlin.result import Sweep
from jaxlin.solvers.descent import Params, State
from jaxlin.status import ConvergenceWarning, Status
from jaxlin.storage import load, save
from jaxlin.verbs import fit, sweep

__all__ = [
    "ConvergenceWarning",
    "GradientDescent",
    "History",
    "LocalRows",
    "Loss",
    "Model",
    "Params",
    "State",
    "Status",
    "Summary",
    "Sweep",
    "bias_variance",
    "bootstrap",
    "cross_validate",
    "descent",
    "fit",
    "gradient",
    "lda",
    "learning_curve",
    "load",
    "metrics",
    "min_max_scaler",
    "objective",
    "plot",
    "polynomial_features",
    "polynomial_names",
    "qda",
    "save",
    "split",
    "standard_scaler",
    "summary",
    "sweep",
]
