import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxlin as jl
from tests.data import IDS, ROWS, parameters, table

NAMES = list("abcde")


def whole_numbers(loss="squared"):
    X, y = table(loss)
    return np.round(X * 10) + 60, y


def read_only(X):
    X.flags.writeable = False
    return X


FORMS = {
    "lists": np.ndarray.tolist,
    "int8": lambda X: X.astype(np.int8),
    "uint64": lambda X: X.astype(np.uint64),
    "float16": lambda X: X.astype(np.float16),
    "bfloat16": lambda X: X.astype(jnp.bfloat16),
    "float32": lambda X: X.astype(np.float32),
    "objects": lambda X: X.astype(object),
    "Fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, 1)[:, ::2],
    "read-only": read_only,
    "masked": np.ma.masked_array,
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES).astype({"a": int, "b": "float32"}),
    "nullable": lambda X: pd.DataFrame(X, columns=NAMES).astype({"a": "Int64", "b": "Float64"}),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES).cast({"a": pl.Int32}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_any_form_of_x_gives_the_clean_result(form, loss):
    X, y = whole_numbers(loss)
    given, options = FORMS[form](X.copy()), {"loss": loss, "alpha": [0.1, 1], "cv": IDS}
    result, clean = jl.sweep(given, y, **options), jl.sweep(X, y, **options)
    assert_allclose(result.scores, clean.scores, rtol=1e-9)
    assert_allclose(
        result.models.decision_function(given), clean.models.decision_function(X), atol=1e-9
    )
    assert_array_equal(np.asarray(given, float), X)


@pytest.mark.parametrize("form", [list, pd.Series, pd.DataFrame, pl.Series, lambda y: y[:, None]])
def test_any_form_of_y_gives_the_clean_result(form):
    X, y = table()
    assert_array_equal(parameters(jl.fit(X, form(y))), parameters(jl.fit(X, y)))


@pytest.mark.parametrize("pair", [("no", "yes"), (False, True), (-1, 1), (0.5, 2.5), (b"a", b"b")])
@pytest.mark.parametrize("form", [list, pd.Series, pd.Categorical])
def test_labels_of_any_kind(pair, form):
    X, y = table("logistic")
    model, clean = (
        jl.fit(X, form([pair[code] for code in y]), loss="logistic"),
        jl.fit(X, y, loss="logistic"),
    )
    assert tuple(model.classes) == pair
    assert_array_equal(model.coef, clean.coef)
    assert_array_equal(model.predict(X), np.array(pair)[clean.predict(X)])


def test_a_vector_is_one_feature():
    model = jl.fit([True, False, True], [3, 1, 3])
    assert_allclose(model.predict([0, 1, 2]), [1, 3, 5])


def test_columns_are_matched_by_name():
    X, y = table()
    frame = pd.DataFrame(X, columns=NAMES)
    model = jl.fit(frame, y)
    assert model.feature_names == tuple(NAMES)
    for shuffled in (
        frame[NAMES[::-1]].assign(note="text"),
        pl.DataFrame(X[:, ::-1], schema=NAMES[::-1]),
    ):
        assert_allclose(model.predict(shuffled), model.predict(X))
    with pytest.raises(ValueError, match="lacks the columns 'c'"):
        model.predict(frame.drop(columns="c"))
    with pytest.raises(ValueError, match=r"row 0, column 'b'.*NaN"):
        model.predict(frame.assign(b=np.nan))
    with pytest.raises(ValueError, match=r"\[row\]"):
        model.predict(X[0])


def test_precision_follows_the_input_and_leaves_jax_alone():
    X, y = whole_numbers()
    clean = jl.fit(X, y)
    assert type(clean.coef) is np.ndarray and clean.coef.dtype == np.float64
    model = jl.fit(jnp.asarray(X), y)
    assert isinstance(model.coef, jax.Array) and isinstance(
        model.predict(jnp.asarray(X)), jax.Array
    )
    assert_array_equal(model.coef, clean.coef.astype(np.float32))
    assert isinstance(jl.sweep(jnp.asarray(X), y, alpha=[0.1, 1]).best_model().coef, jax.Array)
    assert jl.fit(X, y, dtype="float32").coef.dtype == np.float32
    assert not jax.config.jax_enable_x64
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert_array_equal(jl.fit(X, y).coef, clean.coef)


def spoiled(values, index, value):
    values = values.astype(type(value) if isinstance(value, float) else object)
    values[index] = value
    return values


X, y = table()
FRAME = pd.DataFrame(X, columns=NAMES)
REFUSALS = [
    ({"X": spoiled(X, (3, 2), np.nan)}, r"X at row 3, column 2 .*NaN"),
    ({"X": spoiled(X, (3, 2), np.inf)}, r"row 3, column 2 .*infinite"),
    ({"X": spoiled(X, (3, 2), "1.5").tolist()}, r"row 3, column 2 holds text"),
    ({"X": np.ma.masked_equal(X, X[4, 1])}, r"row 4, column 1 .*missing"),
    ({"X": FRAME.assign(c="x")}, r"column 'c' holds text.*get_dummies"),
    ({"X": FRAME.assign(c=pd.array([1] + [None] * 89))}, r"row 1, column 'c'.*missing"),
    ({"X": FRAME.assign(c=pd.Categorical(IDS))}, r"'c' is categorical"),
    ({"X": FRAME.assign(c=pd.Timestamp(0))}, r"'c' has dtype datetime"),
    ({"X": pl.DataFrame({"a": y, "town": ["x"] * ROWS})}, r"'town' holds text"),
    ({"X": X * 1j}, "complex"),
    ({"X": X[None]}, r"\(rows, features\)"),
    ({"X": X[:0], "y": y[:0]}, "at least one row"),
    ({"X": [[1, 2], [3]]}, "differ in length"),
    ({"X": sparse.csr_array(X), "degree": 2}, "sparse"),
    ({"y": y[1:]}, "y has 89 values for 90 rows"),
    ({"y": spoiled(y, 5, np.nan)}, r"y at row 5 .*NaN"),
    ({"y": ["a", "b"] * 45}, 'loss="logistic"'),
    ({"y": ["a", None] * 45, "loss": "logistic"}, "row 1 .*missing"),
    ({"y": ["a", 1] * 45, "loss": "logistic"}, "mixes"),
    ({"y": IDS, "loss": "logistic"}, "softmax"),
    ({"y": 0 * IDS, "loss": "softmax"}, "one class"),
    ({"loss": "softmax"}, "continuous"),
    ({"X": FRAME, "y": pd.Series(y)[::-1]}, "index of y"),
    ({"sample_weight": spoiled(np.ones(ROWS), 7, -1.0)}, "sample_weight at row 7"),
    ({"sample_weight": np.zeros(ROWS)}, "zero in every row"),
    ({"sample_weight": IDS == 0, "cv": IDS}, "fold 0"),
    ({"alpha": [1, -1]}, r"alpha\[1\].*negative"),
    ({"alpha": np.nan}, "alpha"),
    ({"alpha": []}, "alpha is empty"),
    ({"l1_ratio": 1.5}, "l1_ratio must be between"),
    ({"loss": "logistc"}, "Did you mean 'logistic'"),
    ({"scoring": "msee"}, "Did you mean 'mse'"),
    ({"solver": "lbfgs"}, "GradientDescent"),
    ({"standardize": "no"}, "True or False"),
    ({"degree": 0}, "degree"),
    ({"degree": 3000}, "past the limit"),
    ({"cv": 1}, "cv must be at least 2"),
    ({"cv": 91}, "91 folds of only 90 rows"),
    ({"cv": 0 * IDS}, "one fold"),
    ({"validation": (X, y)}, "cv=None"),
]


@pytest.mark.parametrize(("change", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_mistakes_are_named_before_any_solving(change, message, no_compilation):
    with no_compilation(), pytest.raises((ValueError, TypeError), match=message):
        jl.sweep(**({"X": X, "y": y} | change))


def test_fit_points_to_sweep():
    with pytest.raises(TypeError, match=r"alpha.*jl\.sweep"):
        jl.fit(X, y, alpha=[1, 2])
