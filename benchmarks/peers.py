"""Other libraries on the same grid and folds, each at its default tolerance and best threading."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit

from benchmarks.timing import CORES, best_threads

FAMILIES = {"squared": "gaussian", "logistic": "binomial", "softmax": "multinomial"}


def glmnet(X, y, ids, alphas, loss, l1_ratio, standardize):
    """Seconds, or None without R's glmnet. Folds also run in parallel if doParallel is there.

    With no `ids` it fits all the rows alone.
    """
    if shutil.which("Rscript") is None:
        return None
    if loss == "squared" and l1_ratio == 0:
        alphas = alphas * y.std()  # glmnet scales y, and its ridge with it
    times = []
    with tempfile.TemporaryDirectory() as folder:
        files = {"X": X, "y": y, "folds": [] if ids is None else ids, "alpha": alphas}
        if sparse.issparse(X):
            X = X.tocsc()
            files |= {"X": X.data, "indices": X.indices, "indptr": X.indptr}
        for name, values in files.items():
            np.asarray(values, float).tofile(Path(folder, name))
        for workers in (CORES, 1)[ids is None :]:
            options = [FAMILIES.get(loss, loss), l1_ratio, str(standardize).upper(), workers]
            command = ["Rscript", Path(__file__).with_name("glmnet.R"), folder, *options]
            environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
            done = subprocess.run(list(map(str, command)), capture_output=True, env=environment)
            if done.returncode == 0:
                times.append(float(done.stdout))
                if sparse.issparse(X):  # seconds of work, which the workers always shorten
                    break
    return min(times, default=None)


def scikit_learn(X, y, ids, alphas, loss, l1_ratio, standardize):
    """Its path estimators cannot scale inside each fold, so they get columns scaled once."""
    X = (X - X.mean(0)) / X.std(0).clip(1e-300) if standardize else X
    cv = PredefinedSplit(ids)
    if loss != "squared":
        rows = len(y) - len(y) / (ids.max() + 1)
        options = {"solver": "saga", "l1_ratios": [l1_ratio]} if l1_ratio else {"l1_ratios": [0]}
        if l1_ratio == 1 and loss == "logistic":
            options["solver"] = _fastest_l1_solver()
        options |= {"Cs": 1 / (alphas * rows), "cv": cv, "scoring": "neg_log_loss"}
        return best_threads(
            lambda jobs: linear_model.LogisticRegressionCV(n_jobs=jobs, **options).fit(X, y)
        )
    if l1_ratio == 0:
        # Leave-one-out, its only ridge path: k folds would refit for every alpha.
        return best_threads(lambda _: linear_model.RidgeCV(alphas * len(y)).fit(X, y), jobs=False)
    options = {"alphas": alphas, "l1_ratio": l1_ratio, "cv": cv}
    return best_threads(lambda jobs: linear_model.ElasticNetCV(n_jobs=jobs, **options).fit(X, y))


def _fastest_l1_solver():
    try:
        linear_model.LogisticRegression(solver="newton-cd-gram", l1_ratio=1).fit([[0], [1]], [0, 1])
    except ValueError:
        return "liblinear"
    return "newton-cd-gram"
