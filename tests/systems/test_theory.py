"""The Lie generator and the mean-field equation, against theory and against runs."""

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats
from scipy.linalg import expm

import jaxsysid as jsi
from jaxsysid.systems import Daido, Kuramoto, MeanField, lie_generator, order_parameter

TS = np.linspace(0, 20, 81)


def test_uncoupled_exponents_are_sums_of_frequencies():
    glass = Daido.random(jax.random.key(0), size=3, rank=4, strength=0)
    generator = lie_generator(glass, 2)
    assert len(np.unique(generator.wavevectors, axis=0)) == 5**3
    exponents = 1j * np.asarray(generator.wavevectors) @ np.asarray(glass.omega)
    np.testing.assert_allclose(generator.matrix, np.diag(exponents), atol=1e-14)


def test_the_sum_of_phases_turns_at_a_constant_rate():
    glass = Daido.random(jax.random.key(1), size=3, rank=4, strength=2)
    assert np.any(glass.coupling.matrix())
    generator = lie_generator(glass, 2)
    total = (np.asarray(generator.wavevectors) == 1).all(axis=1)
    truth = 1j * float(glass.omega.sum()) * total
    np.testing.assert_allclose(np.asarray(generator.matrix) @ total, truth, atol=1e-14)


def test_the_generator_predicts_a_run_on_a_directed_network():
    rng = np.random.default_rng(0)
    system = Kuramoto(rng.normal(size=3), rng.normal(size=(3, 3)), strength=0.5)
    generator = lie_generator(system, 4)
    nu, start = np.asarray(generator.wavevectors), np.array([0.3, 2, -1])
    evolved = expm(0.2 * np.asarray(generator.matrix)) @ (nu == [1, 0, 0]).all(axis=1)
    end = jsi.simulate(system, start, [0, 0.2]).xs[-1, 0]
    assert evolved @ np.exp(1j * nu @ start) == pytest.approx(
        np.exp(1j * end), abs=1e-4
    )


def test_a_generator_too_large_is_refused():
    with pytest.raises(ValueError, match=r"3\^1000 Fourier modes"):
        lie_generator(Kuramoto(np.zeros(1000)), 1)


def coherence(crowd, phases):
    run = jsi.simulate(crowd, crowd.state(phases), TS, observe=crowd.order_parameter)
    return np.asarray(run.xs)


@pytest.mark.parametrize("strength", [1.0, 4.0])
def test_lorentzian_oscillators_follow_ott_and_antonsen(strength):
    # r' = (K/2 − 1) r − K r³/2, so 1/r² relaxes linearly.
    limit = strength / (strength - 2)
    truth = (limit + (1 - limit) * np.exp((2 - strength) * TS)) ** -0.5
    np.testing.assert_allclose(
        coherence(MeanField(strength, "lorentzian"), 0), truth, rtol=1e-4
    )


def test_normal_oscillators_decay_at_the_landau_rate():
    def dispersion(exponent):
        return np.sqrt(np.pi / 8) * special.erfcx(exponent / np.sqrt(2)) - 1

    r = coherence(MeanField(1.0), 0)
    rate = np.log(r[-1] / r[-5])
    assert rate == pytest.approx(optimize.brentq(dispersion, -2, 0), rel=1e-5)


def test_the_mean_field_is_the_limit_of_many_oscillators():
    phases, count = np.array([0, 0.5, 2.5]), 4000
    omega = stats.norm.ppf((np.arange(count) + 0.5) / count)
    many = Kuramoto(np.repeat(omega, 3), strength=2.5)
    run = jsi.simulate(many, np.tile(phases, count), TS, observe=order_parameter)
    np.testing.assert_allclose(coherence(MeanField(2.5), phases), run.xs, atol=2e-3)
