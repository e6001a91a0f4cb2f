"""`identify` under `jit`, `vmap` and `grad`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsysid as jsi
from jaxsysid.features import Polynomial

TS = 0.01 * np.arange(1000)
STLSQ = functools.partial(jsi.sparse.stlsq, threshold=0.05)


@pytest.mark.parametrize("solver", [None, STLSQ])
def test_a_sweep_returns_each_parameter_and_isolates_a_failure(solver):
    @jax.jit
    @jax.vmap
    def sweep(rho, spoil):
        run = jsi.simulate(jsi.systems.Lorenz(rho=rho), jnp.array([-8.0, 7, 27]), TS)
        return jsi.identify(run.xs + spoil, TS, solver=solver)

    rhos = np.array([26.0, 28, 35, 28, 28])
    models = sweep(rhos, np.array([0, 0, 0, np.nan, np.inf]))
    np.testing.assert_allclose(models.coefficients[:3, 1, 1], rhos[:3], rtol=1e-5)
    assert (np.count_nonzero(models.coefficients[:3], axis=(1, 2)) == 7).all()
    assert models.ok.tolist() == models.adequate.tolist() == [True] * 3 + [False] * 2
    assert "infinity" in models.status.message
    assert "too few" in str(jax.tree.map(lambda leaf: leaf[3], models))
    assert "26 x0" in str(jax.tree.map(lambda leaf: leaf[0], models))
    with pytest.raises(ValueError, match="batch"):
        models.as_dict()


@pytest.mark.slow
def test_the_gradient_of_a_noisy_fit_matches_differences(lorenz):
    xs, library = lorenz.noisy(0.01)[:1000], Polynomial(2)
    shape = np.sin(TS)[:, None] * [1, 0, 2] + xs * [0.3, 1, 0]

    def rho(size, step):
        return jsi.identify(xs + size * shape, step, library=library).coefficients[1, 1]

    value, slopes = jax.value_and_grad(rho, (0, 1))(0.0, 0.01)
    assert value == pytest.approx(rho(0.0, 0.01), rel=1e-7)
    assert slopes[0] == pytest.approx(
        (rho(1e-4, 0.01) - rho(-1e-4, 0.01)) / 2e-4, rel=0.02
    )
    assert slopes[1] == pytest.approx(-float(value) / 0.01, rel=1e-3)


@pytest.mark.parametrize("solver", [None, STLSQ])
def test_the_gradient_of_a_regression_is_exact(lorenz, lorenz_rates, solver):
    xs = lorenz.xs[::10]
    rates = lorenz_rates(0, xs.T).T + 0.1 * np.random.default_rng(0).normal(
        size=xs.shape
    )

    def rho(size):
        model = jsi.identify(xs + size * np.sin(xs), derivatives=rates, solver=solver)
        return model.coefficients[1, 1]

    assert jax.grad(rho)(0.0) == pytest.approx(
        (rho(1e-6) - rho(-1e-6)) / 2e-6, rel=1e-4
    )


@pytest.mark.slow
def test_constant_data_inside_jit(henon):
    found = jax.jit(lambda: jsi.identify_map(henon.xs[:60]).coefficients)()
    np.testing.assert_allclose(
        found, jsi.identify_map(henon.xs[:60]).coefficients, atol=1e-10
    )
