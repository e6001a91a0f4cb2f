"""Matrices that are hard in different ways. Few shapes are used, as each compiles."""

import functools
import itertools

import numpy as np
import pytest
from scipy.integrate import solve_ivp

EXPONENTS = np.array(list(itertools.product(range(4), repeat=3)))


def lorenz_rates(x, y, z):
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


@functools.cache
def lorenz_states():
    ts = np.arange(5, 45, 0.02)
    run = solve_ivp(lambda _, x: lorenz_rates(*x), (0, 45), [1, 1, 20], t_eval=ts)
    return run.y.T


def _power_series(rng, rows):
    states = rng.choice(lorenz_states(), rows, replace=False)
    return np.prod(states[:, None] ** EXPONENTS, axis=2), lorenz_rates(*states.T).T


def _matrix(kind, rng, rows, terms):
    G = rng.normal(size=(rows, terms))
    match kind:
        case "power series":
            G[:, :64] = _power_series(rng, rows)[0]
        case "scaled power series":
            G[:, :64] = _power_series(rng, rows)[0]
            G /= np.linalg.norm(G, axis=0)
        case "wild columns":
            G *= 10 ** rng.uniform(-5, 5, terms)
        case "condition 1e6":
            U, values, V = np.linalg.svd(G, full_matrices=False)
            G = U * np.logspace(0, -6, len(values)) @ V
        case "duplicates and zeros":
            G[:, terms // 2 :] = G[:, : terms // 2] * rng.integers(-1, 3, terms // 2)
        case "low rank":
            G = G[:, :12] @ rng.normal(size=(12, terms))
        case "binary":
            G = 1.0 * (G > 0.5)
    return G


@pytest.fixture(
    params=[
        "gaussian",
        "power series",
        "scaled power series",
        "wild columns",
        "condition 1e6",
        "duplicates and zeros",
        "low rank",
        "binary",
    ]
)
def kind(request):
    return request.param


@pytest.fixture
def power_series():
    """`(rng, rows)` gives the 64 unscaled terms and the three Lorenz rates."""
    return _power_series


@pytest.fixture
def degrees():
    return EXPONENTS.sum(axis=1)


@pytest.fixture(scope="session")
def draw():
    """Gives a matrix, sparse coefficients, and weights and bounds that admit them."""

    def draw(kind, seed, shape, support=6):
        rng, terms = np.random.default_rng(seed), shape[1]
        G = _matrix(kind, rng, *shape)
        unit = 1 / np.maximum(np.linalg.norm(G, axis=0), 1e-6)
        a = rng.permutation(np.arange(terms) < support) * rng.normal(size=terms) * unit
        weights = rng.uniform(0.5, 2, terms) * (rng.random(terms) > 0.05)
        below, above = unit * rng.choice([0, 0.3, np.inf], (2, terms))
        options = {"weights": np.ones(terms), "lower": -np.inf, "upper": np.inf}
        if seed % 2:
            options["weights"] = weights
        if seed % 4 == 2:
            a, options["lower"] = np.abs(a), 0.0
        if seed % 4 == 3:
            options |= {"lower": a - below, "upper": a + above}
        return G, a, options

    return draw


@pytest.fixture(scope="session")
def assert_stationary():
    """Checks, term by term, that the correlations `Gᵀr` are a subgradient at `a`."""

    def check(G, y, a, weights, lower, upper):
        assert (a >= lower).all() and (a <= upper).all()
        c, norms = (y - G @ a) @ G, np.linalg.norm(G, axis=0)
        error = 1e-8 * weights + 1e-13 * norms * (np.linalg.norm(y) + norms @ np.abs(a))
        assert ((a == upper) | (c <= np.where(a < 0, -weights, weights) + error)).all()
        assert ((a == lower) | (c >= np.where(a > 0, weights, -weights) - error)).all()

    return check
