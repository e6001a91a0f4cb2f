import jax
import numpy as np
import pytest

from jaxsysid.sparse import stlsq


def by_definition(G, y, threshold):
    keep, scale = np.ones(G.shape[1], bool), np.linalg.norm(G, axis=0)
    while True:
        a = np.zeros(len(keep), G.dtype)
        a[keep] = np.linalg.lstsq((G / scale)[:, keep], y)[0] / scale[keep]
        if (np.abs(a) >= threshold)[keep].all():
            return a
        keep &= np.abs(a) >= threshold


@pytest.mark.parametrize(("rows", "unit"), [(40, 0), (40, 1j), (6, 0)])
def test_follows_its_definition(rows, unit):
    for seed in range(10):
        real, imaginary = np.random.default_rng(seed).normal(size=(2, rows, 9))
        table = real + unit * imaginary
        G, y = table[:, :8], table[:, 8]
        solution = stlsq(G, y, 0.12)
        assert solution.ok
        np.testing.assert_allclose(solution.coefficients, by_definition(G, y, 0.12))


def test_finds_lorenz_in_an_unscaled_power_series(power_series):
    G, rates = power_series(np.random.default_rng(0), 150)
    expected = np.zeros((64, 3))
    terms, equations = [16, 4, 16, 4, 17, 20, 1], [0, 0, 1, 1, 1, 2, 2]
    expected[terms, equations] = [-10, 10, 28, -1, -1, 1, -8 / 3]
    solution = stlsq(G, rates, 0.1)
    np.testing.assert_allclose(solution.coefficients, expected, rtol=1e-12)
    assert solution.steps.tolist() == [2, 2, 2]


def test_duplicated_zero_and_wild_columns():
    G = np.random.default_rng(0).normal(size=(40, 8))
    y = 2 * G[:, 0] + G[:, 3] + G[:, 4]
    G[:, 1], G[:, 2], G[:, 3], G[:, 4] = G[:, 0], 0, 1e40 * G[:, 3], 1e-40 * G[:, 4]
    threshold = 0.1 * np.array([1, 1, 1, 1e-40, 1e40, 1, 1, 1])
    expected = [1, 1, 0, 1e-40, 1e40, 0, 0, 0]
    np.testing.assert_allclose(stlsq(G, y, threshold).coefficients, expected)
    assert not stlsq(G, 0 * y, 0.0).coefficients.any()
    assert not stlsq(G, y, 1e50).coefficients.any()


def test_a_sweep_of_thresholds():
    G = np.random.default_rng(0).normal(size=(40, 8))
    y, thresholds = G @ np.arange(8), np.arange(8) + 0.5
    sweep = jax.vmap(lambda each: stlsq(G, y, each).coefficients)(thresholds)
    np.testing.assert_allclose(sweep, [by_definition(G, y, t) for t in thresholds])
