"""Records that SciPy made, so that no test rests on the project's own solver."""

import dataclasses

import numpy as np
import pytest
from scipy.integrate import solve_ivp


@dataclasses.dataclass(frozen=True)
class Case:
    """A record and the equations behind it."""

    ts: np.ndarray
    xs: np.ndarray
    truth: dict

    @property
    def names(self):
        return list(self.truth)

    def noisy(self, level, seed=0):
        noise = np.random.default_rng(seed).standard_normal(self.xs.shape)
        return self.xs + level * self.xs.std(axis=0) * noise


def _integrate(rates, x0, ts, start=None):
    span = (ts[0] if start is None else start, ts[-1])
    return solve_ivp(rates, span, x0, "DOP853", ts, rtol=1e-11, atol=1e-11).y.T


def _check(model, truth, rtol):
    found = model.as_dict()
    assert {k: set(v) for k, v in found.items()} == {
        k: set(v) for k, v in truth.items()
    }
    for state, terms in truth.items():
        assert found[state] == pytest.approx(terms, rel=rtol, abs=0)


@pytest.fixture(scope="session")
def integrate():
    return _integrate


@pytest.fixture(scope="session")
def check():
    """Assert that a model has exactly these terms, with coefficients within `rtol`."""
    return _check


@pytest.fixture(scope="session")
def lorenz_rates():
    def rates(t, state, rho=28.0):
        x, y, z = state
        return np.array([10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z])

    return rates


@pytest.fixture(scope="session")
def lorenz(lorenz_rates):
    ts = 0.01 * np.arange(3000)
    truth = {
        "x": {"x": -10, "y": 10},
        "y": {"x": 28, "y": -1, "x*z": -1},
        "z": {"z": -8 / 3, "x*y": 1},
    }
    return Case(ts, _integrate(lorenz_rates, [-8, 7, 27], ts), truth)


@pytest.fixture(scope="session")
def rossler():
    ts = 0.05 * np.arange(3000)
    xs = _integrate(
        lambda t, s: [-s[1] - s[2], s[0] + 0.2 * s[1], 0.2 + s[2] * (s[0] - 5.7)],
        [1, -6, 0.03],
        ts,
    )
    truth = {
        "x": {"y": -1, "z": -1},
        "y": {"x": 1, "y": 0.2},
        "z": {"1": 0.2, "z": -5.7, "x*z": 1},
    }
    return Case(ts, xs, truth)


@pytest.fixture(scope="session")
def orbit():
    def orbit(step, x0, length):
        xs = [np.array(x0, float)]
        for _ in range(length - 1):
            xs.append(np.array(step(*xs[-1])))
        return np.array(xs)

    return orbit


@pytest.fixture(scope="session")
def henon(orbit):
    xs = orbit(lambda x, y: (1 - 1.4 * x * x + y, 0.3 * x), [0.63, 0.19], 1000)
    truth = {"x": {"1": 1, "y": 1, "x^2": -1.4}, "y": {"x": 0.3}}
    return Case(np.arange(1000), xs, truth)
