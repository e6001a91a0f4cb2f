import functools

import jax
import numpy as np
import pytest

from jaxsysid.sparse import Solution, basis_pursuit, lasso, lasso_cv, stlsq

G, Y = np.eye(2), np.ones(2)
CONVEX = [functools.partial(lasso, alpha=0.1), basis_pursuit, lasso_cv]
SOLVERS = [*CONVEX, functools.partial(stlsq, threshold=0.1)]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("G", "y", "error", "message"),
    [
        (Y, Y, ValueError, "`G` must be a matrix"),
        (G[:, :0], Y, ValueError, "not empty"),
        (G, np.ones(3), ValueError, r"`y` must have shape \(2,\)"),
        (G, np.ones((2, 0)), ValueError, "`y` must have shape"),
        (G, ["a", "b"], TypeError, "`y` must hold numbers"),
        (np.broadcast_to(1, (10**6, 10**6)), Y, ValueError, "GB of memory"),
    ],
)
def test_bad_arrays(solver, G, y, error, message):
    with pytest.raises(error, match=message):
        solver(G, y)


@pytest.mark.parametrize("solver", CONVEX)
def test_complex_data_are_refused_by_name(solver):
    with pytest.raises(TypeError, match="only `stlsq` takes a complex"):
        solver(G, 1j * Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"G": G * np.nan}, "`G` holds NaN"),
        ({"G": G * 1e200}, "beyond 1e150"),
        ({"y": Y * np.inf}, "`y` holds NaN"),
        ({"y": Y * 1e-200}, "too small to square"),
        ({"alpha": -1}, "`alpha` must be finite and not negative"),
        ({"alpha": [1, 2]}, "`alpha` must be a number or"),
        ({"weights": [1, np.nan]}, "`weights` must be finite"),
        ({"weights": [1, 2, 3]}, "a value for each term"),
        ({"lower": 1, "upper": 0}, "`lower` and `upper`"),
        ({"lower": np.inf}, "`lower` and `upper`"),
        ({"reweight": -1}, "`reweight` must be at least 0"),
    ],
)
def test_bad_values(options, message):
    with pytest.raises(ValueError, match=message):
        lasso(**{"G": G, "y": Y, "alpha": 0.1} | options)


def test_bad_options_of_the_other_solvers():
    with pytest.raises(ValueError, match="`threshold` must be finite"):
        stlsq(G, Y, np.nan)
    with pytest.raises(ValueError, match="only 2 rows"):
        lasso_cv(G, Y)
    with pytest.raises(ValueError, match="`alphas` must be a list"):
        lasso_cv(G, Y, folds=2, alphas=100)


def test_other_values_and_types_do_not_compile_again(caplog):
    lasso(G, Y, 0.1)
    with jax.log_compiles():
        solution = lasso([[2, 0], [0, 2]], np.float32([4, 0]), 1, weights=Y, lower=0)
    assert not caplog.records
    assert np.asarray(solution.coefficients).tolist() == [1.5, 0]


def test_a_solver_of_ones_own_needs_only_coefficients():
    assert Solution(Y).ok
