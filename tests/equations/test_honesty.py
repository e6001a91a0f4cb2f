"""Error bars, evidence, adequacy, and saying when the data cannot decide."""

import numpy as np
import pytest

import jaxsysid as jsi
from jaxsysid.features import Polynomial

XYZ = list("xyz")


def test_intervals_cover_the_truth(lorenz):
    library = Polynomial(2)
    exact = jsi.identify(lorenz.xs[:1000], 0.01, library=library).coefficients
    covered = []
    for seed in range(200):
        model = jsi.identify(lorenz.noisy(0.05, seed)[:1000], 0.01, library=library)
        error = np.abs(model.coefficients - exact)
        covered.append((error <= 1.96 * model.standard_errors)[exact != 0])
    assert 0.9 <= np.mean(covered) <= 0.99


def test_evidence_is_for_the_true_terms_and_against_the_rest(lorenz):
    model = jsi.identify(lorenz.noisy(0.05), 0.01)
    present = model.coefficients != 0
    assert model.evidence[present].min() > 100
    assert model.evidence[~present].max() < 0
    assert (model.standard_errors > 0).tolist() == present.tolist()
    assert model.doubts == ()


@pytest.mark.parametrize("length", [200, 1000])
def test_the_ikeda_map_is_not_a_polynomial(orbit, length):
    def ikeda(x, y):
        z = 1 + 0.9 * complex(x, y) * np.exp(1j * (0.4 - 6 / (1 + x * x + y * y)))
        return z.real, z.imag

    model = jsi.identify_map(orbit(ikeda, [0.7, -0.2], length))
    assert not model.adequate
    assert "not noise" in str(model)


@pytest.mark.parametrize("level", [0, 0.05])
def test_a_missing_term_or_force_is_not_adequate(
    integrate, lorenz, lorenz_rates, level
):
    assert not jsi.identify(lorenz.noisy(level), 0.01, library=Polynomial(1)).adequate
    forced = lambda t, s: lorenz_rates(t, s) + np.array([0, 0, 15 * np.sin(2 * t)])  # noqa: E731
    xs = integrate(forced, [-8, 7, 27], lorenz.ts) + lorenz.noisy(level) - lorenz.xs
    model = jsi.identify(xs, 0.01)
    assert not model.adequate
    assert np.count_nonzero(model.coefficients) <= 9


def test_bursts_that_the_sampling_misses_are_not_adequate():
    ts = np.arange(1000) * 0.1
    phase = ts + 25 * np.cumsum(np.sin(0.2 * ts) > 0.6) * 0.1
    model = jsi.identify(np.c_[np.cos(phase), np.sin(phase)], ts)
    assert not model.adequate
    assert "too few samples" in str(model)


@pytest.mark.parametrize("seed", range(3))
def test_white_noise_gives_no_equation(seed):
    xs = np.random.default_rng(seed).normal(size=(3000, 3))
    for model in (jsi.identify(xs + 5, 0.01), jsi.identify_map(xs[:1000, :2])):
        assert not model.coefficients.any()
        assert "no dynamics" in str(model)


def test_a_record_at_rest():
    model = jsi.identify(np.tile([1.0, 2, 3], (3000, 1)), 0.01, names=XYZ)
    assert not model.coefficients.any()
    assert "at rest" in str(model)


@pytest.mark.parametrize("level", [0, 0.01])
def test_a_limit_cycle_leaves_the_terms_open(level):
    ts = 0.02 * np.arange(1000)
    xs = np.c_[np.cos(ts), np.sin(ts)] + level * np.random.default_rng(0).normal(
        size=(1000, 2)
    )
    model = jsi.identify(xs, ts, names=["x", "y"])
    assert {k: set(v) for k, v in model.as_dict().items()} == {"x": {"y"}, "y": {"x"}}
    assert "cannot tell y in x' from x^2*y, y^3 in x'" in str(model)
    assert level or "a combination of 1, x^2, y^2 is zero" in str(model)


@pytest.mark.parametrize("level", [0, 0.002])
def test_a_conserved_quantity_is_named(integrate, level):
    def epidemic(t, state):
        infections, recoveries = 0.5 * state[0] * state[1], 0.1 * state[1]
        return [-infections, infections - recoveries, recoveries]

    ts = 0.06 * np.arange(1000)
    xs = integrate(epidemic, [0.99, 0.01, 0], ts)
    xs += level * np.random.default_rng(0).normal(size=xs.shape)
    model = jsi.identify(xs, ts, library=Polynomial(2), names=list("SIR"))
    assert np.count_nonzero(model.coefficients) == 4
    assert "cannot tell" in str(model)
    assert level or "a combination of 1, S, I, R is zero" in str(model)


def test_the_best_model_of_each_size(lorenz):
    model = jsi.identify(lorenz.noisy(0.02), 0.01, names=XYZ)
    models = model.alternatives()
    assert list(models) == list(range(13))
    assert [np.count_nonzero(each.coefficients) for each in models.values()] == list(
        models
    )
    assert (np.diff([each.misfit for each in models.values()]) < 0).all()
    np.testing.assert_allclose(models[7].coefficients, model.coefficients, rtol=1e-8)
    assert set(models[6].as_dict()["y"]) == {"x", "x*z"}
    assert models[8].adequate
    assert not models[6].adequate
