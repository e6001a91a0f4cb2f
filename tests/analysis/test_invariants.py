import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxsysid as jsi
from jaxsysid.analysis import fixed_points, lyapunov
from jaxsysid.systems import Henon, Logistic, Lorenz, VanDerPol


class Rescaled(jsi.Flow):
    """The Lorenz system, with each variable and time in other units."""

    units: np.ndarray
    pace: float

    def __call__(self, t, x, u=None):
        return Lorenz()(t, x / self.units) * self.units * self.pace


@given(st.lists(st.integers(-5, 5), min_size=4, max_size=4))
def test_lorenz_exponents_in_any_units(decades):
    *units, pace = (10.0 ** np.array(decades)).tolist()
    found = lyapunov(Rescaled(np.array(units), pace), units, [0, 300 / pace])
    np.testing.assert_allclose(np.asarray(found) / pace, [0.906, 0, -14.57], atol=0.02)


def test_henon_exponents_sum_to_the_log_of_its_determinant():
    found = np.asarray(lyapunov(Henon(), [0, 0], [0, 50_000]))
    assert found[0] == pytest.approx(0.4192, abs=0.005)
    assert found.sum() == pytest.approx(np.log(0.3), abs=1e-10)
    with pytest.raises(RuntimeError, match="escaped at t ="):
        lyapunov(Henon(1.6), [0, 0], [0, 50_000])


def test_an_escape_is_nan_in_a_batch_and_spoils_nothing():
    def exponent(r):
        return lyapunov(Logistic(r), 0.3, [0, 2000])[0]

    found = jax.jit(jax.vmap(exponent))(np.array([2.5, 4.2, 4]))
    np.testing.assert_allclose(found, [-np.log(2), np.nan, np.log(2)], atol=2e-3)


@pytest.mark.slow
def test_exponents_of_cycles_and_their_derivatives():
    def exponents(growth):
        return lyapunov(lambda t, z, u: (growth + 2j - abs(z) ** 2) * z, 0.1j, [0, 200])

    np.testing.assert_allclose(exponents(1.5), [0, -3], atol=1e-4)
    assert jax.grad(lambda growth: exponents(growth)[1])(1.5) == pytest.approx(-2, 1e-3)


@pytest.mark.slow
def test_leading_exponents_of_a_large_system():
    def rates(t, x, u):
        return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + 8

    found = lyapunov(rates, 8 + np.sin(np.arange(40)), [0, 500], count=2)
    np.testing.assert_allclose(found, [1.69, 1.47], atol=0.12)


@pytest.mark.slow
def test_a_stiff_orbit_is_given_up():
    with pytest.raises(RuntimeError, match="max_steps"):
        lyapunov(VanDerPol(1e5), [2, 0], [0, 1e5])


@pytest.mark.parametrize(("rho", "stable"), [(28, False), (24, True)])
def test_lorenz_fixed_points(rho, stable):
    found = fixed_points(Lorenz(rho=rho), [[-20, -20, 5], [20, 20, 45]])
    c = np.sqrt(8 / 3 * (rho - 1))
    truth = [[-c, -c, rho - 1], [0, 0, 0], [c, c, rho - 1]]
    np.testing.assert_allclose(found.states, truth, atol=1e-11)
    assert found.stable.tolist() == [stable, False, stable]
    roots = np.roots([1, 41 / 3, 8 / 3 * (10 + rho), 160 / 3 * (rho - 1)])
    np.testing.assert_allclose(np.sort(found.eigenvalues[0]), np.sort(roots))
    assert "x = 0, y = 0, z = 0: not stable" in str(found)


def test_periodic_points_of_the_logistic_map():
    found = fixed_points(Logistic(3.2), [0, 1], period=2)
    pair = (4.2 + np.array([-1, 1]) * np.sqrt(4.2 * 0.2)) / 6.4
    np.testing.assert_allclose(found.states[:, 0], [0, pair[0], 1 - 1 / 3.2, pair[1]])
    assert found.stable.tolist() == [False, True, False, True]


@pytest.mark.slow
def test_fixed_points_through_a_fold():
    def roots(p):
        return fixed_points(lambda t, x, u: p - x**2, [[-2], [2]], count=2)

    found = jax.vmap(roots)(np.array([-1.0, 0, 4]))
    assert found.found.sum(axis=1).tolist() == [0, 1, 2]
    assert found.stable.tolist() == [[False, False], [False, False], [False, True]]
    assert jax.grad(lambda p: roots(p).states[1, 0])(4.0) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: lyapunov(Lorenz, [1, 1, 1], [0, 1]), TypeError, "class"),
        (lambda: lyapunov(Lorenz(), [1, 1], [0, 1]), ValueError, "3 variables"),
        (lambda: lyapunov(Lorenz(), [1, 1, 1], [0]), ValueError, "last time"),
        (lambda: lyapunov(Henon(), [0, 0], [0, 9], count=3), ValueError, "only 2"),
        (lambda: lyapunov(Lorenz(), [1, 1, 1], [0, 1], rtol=0), ValueError, "rtol"),
        (lambda: lyapunov(Logistic(), np.ones(10**6), [0, 9]), ValueError, "GB"),
        (lambda: fixed_points(Lorenz(), [1, 1, 1], period=2), ValueError, "for maps"),
        (lambda: fixed_points(Lorenz(), [np.nan, 1, 1]), ValueError, "finite"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()
