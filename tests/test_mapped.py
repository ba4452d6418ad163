"""A memory map is read in order, at most twice by the squared loss, and never copied whole."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import mapped
from jaxlin.inputs import tables
from jaxlin.planning import plan

ROWS, SLAB = 600, 100
rng = np.random.default_rng(0)
X = (rng.normal(size=(ROWS, 8)) + np.eye(8)[0] * 100).astype(np.float32).astype(float)
y = X @ rng.normal(size=8) + rng.normal(size=ROWS)
LASSO = {"alpha": "auto", "l1_ratio": 1, "tol": 1e-12}


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "FEWEST_VALUES", 2000)
    monkeypatch.setattr(mapped, "SLAB_VALUES", 8 * SLAB)

    def write(values):
        np.save(tmp_path / "X.npy", values)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    return write


@pytest.fixture
def reads(monkeypatch):
    """The rows of each read of the map. Any use of it other than indexing fails."""
    seen, as_array = [], tables._as_array

    class Watched(np.ndarray):
        __array_ufunc__ = None

        def __array_function__(self, *_):
            return NotImplemented

        def __getitem__(self, index):
            seen.append(np.arange(ROWS)[index[0] if isinstance(index, tuple) else index].ravel())
            return self.view(np.ndarray)[index]

    def watched(data, name):
        return data.view(Watched) if isinstance(data, np.memmap) else as_array(data, name)

    monkeypatch.setattr(tables, "_as_array", watched)
    return seen


@pytest.mark.parametrize(
    ("values", "options", "passes"),
    [
        (X, {}, 1),
        (X, {"scoring": "mae"}, 2),
        (X, {"sample_weight": np.arange(ROWS) % 3}, 2),
        (X * np.arange(8), {}, 2),
        (np.c_[X[:, :7], X[:, 6] + 1e-4 * X[:, 7]], {"alpha": [0, 1e-3], "l1_ratio": 0}, 2),
    ],
)
def test_passes(on_disk, reads, values, options, passes):
    found, dense = (jl.sweep(data, y, **LASSO | options) for data in (on_disk(values), values))
    assert_allclose(found.scores, dense.scores, rtol=1e-8)
    assert np.bincount(np.concatenate(reads)).max() == passes
    slabs = [np.unique(rows // SLAB).item() for rows in reads if len(rows)]
    assert 1 + (np.diff(slabs) < 0).sum() == passes


@pytest.mark.parametrize(
    ("values", "view"),
    [
        (X.astype(np.float32), np.s_[:]),
        (np.asfortranarray(X), np.s_[:]),
        (X.repeat(2, 0).repeat(2, 1), np.s_[::2, 1::2]),
    ],
)
def test_dtypes_layouts_and_views(on_disk, values, view):
    given = on_disk(values)[view]
    assert mapped.is_mapped(given)
    exact = np.linalg.lstsq(np.c_[X, np.ones(ROWS)], y)[0]
    assert_allclose(jl.fit(given, y).coef, exact[:8], rtol=1e-9)
    found, dense = (jl.sweep(data, y, **LASSO).held_out_predictions(data) for data in (given, X))
    assert_allclose(found, dense, rtol=1e-8)


def test_nearly_perfect_fits_of_several_targets_keep_their_scores(on_disk):
    targets = X[:, 1:3] + 1e-6 * y[::-1, None]
    found, dense = (jl.sweep(data, targets, alpha=[0, 1e-9]).scores for data in (on_disk(X), X))
    assert_allclose(found, dense, rtol=1e-7)


def test_other_losses_keep_their_copy_in_a_file(on_disk, monkeypatch):
    given, labels, copies = on_disk(X), y > np.median(y), []
    zeros = mapped.zeros_beside
    monkeypatch.setattr(mapped, "zeros_beside", lambda *a: copies.append(zeros(*a)) or copies[-1])
    found, dense = (jl.fit(data, labels, loss="logistic", alpha=0.1) for data in (given, X))
    assert_allclose(found.coef, dense.coef, rtol=1e-9)
    assert [mapped.is_mapped(copy) for copy in copies] == [True, False]
    if jax.default_backend() == "cpu":
        monkeypatch.setattr("jaxlin.engine.fold_data.BLOCK_VALUES", 0)  # as for a large table
        with jax.enable_x64(True):
            blocks = plan(given, labels, loss="logistic")._data(1, 0)[0].blocks(True)[0]
        assert blocks.X.unsafe_buffer_pointer() == copies[-1].ctypes.data


@pytest.mark.parametrize("weight", [None, np.arange(ROWS) != 417])
def test_a_bad_value_is_named_by_row_and_column(on_disk, weight):
    spoilt = X.copy()
    spoilt[417, 3] = np.nan
    with pytest.raises(ValueError, match="X at row 417, column 3"):
        jl.sweep(on_disk(spoilt), y, sample_weight=weight, **LASSO)


REFUSED = {
    "degree=2": lambda X: jl.fit(X, y, degree=2),
    "validation": lambda X: jl.sweep(X, y, cv=None, validation=(X[:5], y[:5])),
    "split": lambda X: jl.split(X, y),
    "cross_validate": lambda X: jl.cross_validate(jl.fit, X, y, scoring="mse"),
    "polynomial_features": lambda X: jl.polynomial_features(X, 2),
    "scaler": lambda X: jl.standard_scaler(X)(X),
    "under jit": lambda X: jax.jit(lambda alpha: jl.fit(X, y, alpha=alpha))(1.0),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_whole_copy_is_refused_by_name(on_disk, name):
    with pytest.raises(ValueError, match=f"{name}.* would copy X, a memory map"):
        REFUSED[name](on_disk(X))
