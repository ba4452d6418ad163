"""Linear models in JAX, with whole hyperparameter grids cross-validated in one call."""

from jaxlin import descent
from jaxlin.descent import GradientDescent
from jaxlin.history import History
from jaxlin.model import Model
from jaxlin.pure import gradient, objective
from jaxlin.result import Sweep
from jaxlin.solvers.descent import Params, State
from jaxlin.status import ConvergenceWarning, Status
from jaxlin.verbs import fit, sweep

__all__ = [
    "ConvergenceWarning",
    "GradientDescent",
    "History",
    "Model",
    "Params",
    "State",
    "Status",
    "Sweep",
    "descent",
    "fit",
    "gradient",
    "objective",
    "sweep",
]
