"""The one warning that a call gives about its lanes."""

import warnings

import numpy as np

from jaxlin.arrays import Array
from jaxlin.inputs import tables
from jaxlin.status import ConvergenceWarning, Status
from jaxlin.study import Study


def _absent_classes(study: Study) -> list[object]:
    problem, labels = study.problem, study.schema.labels
    if labels is None:
        return []
    absent = np.zeros(len(labels), bool)
    for fold in study.folds:
        rows = fold.training_rows(problem.rows)
        absent |= np.bincount(problem.y[rows].astype(int), problem.weights(rows), len(labels)) == 0
    return [label for label, missing in zip(labels, absent, strict=True) if missing]


def _separable(study: Study) -> str:
    remedy = "Set alpha above zero, such as 1e-4"
    if not study.problem.penalty_factor.all():
        remedy += ", and penalise every column"
    if not study.problem.family.classifies:
        return (
            "some rows with a count of zero can be fitted ever better, so no finite minimum "
            f"exists. {remedy}"
        )
    if absent := _absent_classes(study):
        return (
            f"some training sets have no row of class {tables.listing(absent)}, so its probability "
            "tends to zero there. Merge or drop rare classes"
        )
    return (
        "the classes can be separated, so no finite minimum exists and the size of coef is "
        f"arbitrary. {remedy}"
    )


def _diverged(study: Study) -> str:
    if study.problem.family.max_curvature == np.inf:
        return "the steps blew up. Lower eta, or set standardize=True"
    advice = f"the steps blew up. eta={study.stable_eta():.3g} is stable here"
    return advice + (
        "" if study.problem.standardize else ", and standardize=True usually allows more"
    )


def warn(study: Study, status: Array, diverged_matters: bool, stacklevel: int = 3) -> None:
    budget = "max_iter" if study.descent is None else "epochs"
    advice = {
        Status.MAX_ITER: lambda: f"tol was not reached in time. Raise {budget} or tol",
        Status.STALLED: lambda: (
            "float64 cannot show that tol was reached. Raise alpha or tol, set standardize=True, "
            "or drop nearly dependent columns"
        ),
        Status.SEPARABLE: lambda: _separable(study),
    }
    if diverged_matters:
        advice[Status.DIVERGED] = lambda: _diverged(study)
    counts = np.bincount(np.ravel(status), minlength=len(Status))
    sentences = [
        f"{code.name}{f' in {counts[code]} of {status.size} lanes' * (status.size > 1)}: {say()}."
        for code, say in advice.items()
        if counts[code]
    ]
    if sentences:
        warnings.warn(" ".join(sentences), ConvergenceWarning, stacklevel=stacklevel)
