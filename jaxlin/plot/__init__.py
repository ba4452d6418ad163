"""One-line figures. Each function takes `ax=` and returns the axes; none changes global style.

Where a function takes `models`, it takes one model, a batched one, a sweep (for its best model),
or a dict from legend label to model.
"""

from jaxlin.plot.classes import confusion_matrix, decision_regions, probability_curves, roc
from jaxlin.plot.fits import descent_paths, fitted_curve, loss_curve, penalty_geometry
from jaxlin.plot.sweeps import coef_path, heatmap, learning_curve, validation_curve

__all__ = [
    "coef_path", "confusion_matrix", "decision_regions", "descent_paths", "fitted_curve", "heatmap",
    "learning_curve", "loss_curve", "penalty_geometry", "probability_curves", "roc",
    "validation_curve",
]  # fmt: skip
