"""`python -m benchmarks.accuracy`: correct digits of least squares, against 80-digit arithmetic."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from sklearn.linear_model import LinearRegression

import jaxlin as jl


def polynomial(low, high, degree, noise=0.01):
    x = np.linspace(low, high, 60)
    X = x[:, None] ** np.arange(1, degree + 1)
    return X, 1 + (X / X.std(0)).sum(1) + noise * np.random.default_rng(0).normal(size=60)


def columns(closeness=1.0, units=1.0, offset=0.0):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(60, 1)) + closeness * rng.normal(size=(60, 4))
    return (Z + offset) * units, 1 + Z @ [1, 2, 3, 4] + 0.01 * closeness * rng.normal(size=60)


PROBLEMS = {
    "well conditioned": columns,
    "units from 1e-9 to 1e9": lambda: columns(units=np.geomspace(1e-9, 1e9, 4)),
    "offsets of 1e9": lambda: columns(offset=1e9),
    "collinear to 1e-4": lambda: columns(1e-4),
    "collinear to 1e-8": lambda: columns(1e-8),
    "degree 2 on 1e5 to 3e6": lambda: polynomial(1e5, 3e6, 2),
    "degree 3 on the years 1990 to 2020": lambda: polynomial(1990, 2020, 3),
    "degree 5 on 0 to 20": lambda: polynomial(0, 20, 5),
    "degree 10 on -9 to -3": lambda: polynomial(-9, -3, 10),
}


def exact_solution(X, y):
    """The slopes, then the intercept, for these very floats."""
    with mpmath.workdps(80):
        design = mpmath.matrix(np.column_stack([X, np.ones(len(y))]).tolist())
        solution = mpmath.lu_solve(design.T * design, design.T * mpmath.matrix(y.tolist()))
        return np.array(list(solution), float)


def digits(found, exact):
    """Of the worst parameter."""
    return float(np.clip(-np.log10(abs(found / exact - 1).max() + 1e-16), 0, 16))


def main():
    print("| problem | jaxlin | scikit-learn | `numpy.linalg.lstsq` | `jax.numpy.linalg.lstsq` |")
    print("|---" * 5 + "|")
    for name, build in PROBLEMS.items():
        X, y = build()
        design = np.column_stack([X, np.ones(len(y))])
        model, peer = jl.fit(X, y), LinearRegression().fit(X, y)
        with jax.enable_x64(True):
            by_jax = np.asarray(jnp.linalg.lstsq(design, y)[0])
        answers = (
            np.r_[model.coef, model.intercept],
            np.r_[peer.coef_, peer.intercept_],
            np.linalg.lstsq(design, y)[0],
            by_jax,
        )
        exact = exact_solution(X, y)
        print(
            f"| {name} | " + " | ".join(f"{digits(answer, exact):.1f}" for answer in answers) + " |"
        )


if __name__ == "__main__":
    main()
