"""Records that SciPy or plain loops made, so that no test rests on our own solver."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp


@pytest.fixture(scope="session")
def lorenz():
    """The Lorenz states at `ts`, for a ρ that may depend on time."""

    def run(ts, rho=lambda t: 28, x0=(-8, 7, 27)):
        def rates(t, state):
            x, y, z = state.tolist()
            return [10 * (y - x), x * (rho(t) - z) - y, x * y - 8 / 3 * z]

        return solve_ivp(rates, ts[[0, -1]], x0, "DOP853", ts, rtol=1e-9, atol=1e-9).y.T

    return run


@pytest.fixture(scope="session")
def henon():
    """Hénon states after a transient, for an `a` that may depend on the step."""

    def run(length, a=lambda n: 1.4):
        xs = [(0.1, 0.0)]
        for n in range(-100, length - 1):
            x, y = xs[-1]
            xs.append((1 - a(max(n, 0)) * x * x + y, 0.3 * x))
        return np.array(xs[100:])

    return run


@pytest.fixture(scope="session")
def noisy():
    def add(xs, level, seed=0):
        noise = np.random.default_rng(seed).standard_normal(xs.shape)
        return xs + level * xs.std(axis=0) * noise

    return add
