"""Networks, and their data from equations that are written out here."""

import networkx as nx
import numpy as np
import pytest


def lorenz(xs, weights):
    x, y, z = xs.T
    pull = weights @ x - weights.sum(axis=1) * x
    return np.column_stack([10 * (y - x) + pull, x * (28 - z) - y, x * y - 8 / 3 * z])


def rossler(xs, weights):
    x, y, z = xs.T
    pull = weights @ x - weights.sum(axis=1) * x
    return np.column_stack([-y - z + pull, x + 0.2 * y, 0.2 + z * (x - 5.7)])


def kuramoto(theta, weights):
    omega = np.random.default_rng(0).permutation(np.linspace(-2, 2, len(theta)))
    return omega[:, None] + (weights * np.sin(theta.T - theta)).sum(axis=1)[:, None]


def integrate(rate, weights, start, step, length=2000):
    """States and rates after a transient, by SciPy."""
    from scipy.integrate import solve_ivp

    ts = step * (200 + np.arange(length))
    run = solve_ivp(
        lambda _, x: rate(x.reshape(start.shape), weights).ravel(),
        (0, ts[-1]),
        start.ravel(),
        "DOP853",
        ts,
        rtol=1e-10,
        atol=1e-10,
    )
    xs = run.y.T.reshape(length, *start.shape)
    return xs, np.stack([rate(x, weights) for x in xs])


@pytest.fixture(scope="session")
def graph():
    """`graph(kind, size, seed)`: the matrix of a network of mean degree about 6."""

    def make(kind, size, seed=0):
        made = {
            "random": lambda: nx.gnm_random_graph(size, 3 * size, seed),
            "directed": lambda: nx.gnm_random_graph(size, 4 * size, seed, True),
            "small world": lambda: nx.watts_strogatz_graph(size, 6, 0.1, seed),
            "scale free": lambda: nx.barabasi_albert_graph(size, 3, seed),
        }[kind]()
        return nx.to_numpy_array(made, range(size))

    return make


@pytest.fixture(scope="session")
def oscillators():
    """`oscillators(system, shape)`: true weights, states, rates and the step."""

    def make(system, shape, length=2000):
        rng, size = np.random.default_rng(1), len(shape)
        rate, strength, step, start = {
            "lorenz": (lorenz, 0.2, 0.01, rng.normal([0, 0, 25], 5, (size, 3))),
            "rossler": (rossler, 0.02, 0.1, rng.normal(0, [5, 5, 0], (size, 3))),
            "kuramoto": (kuramoto, 0.1, 0.05, rng.uniform(0, 6, (size, 1))),
        }[system]
        weights = strength * shape
        return weights, *integrate(rate, weights, start, step, length), step

    return make
