import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsysid as jsi
from jaxsysid.features import Constant, Fourier, PhasePairs

TS = np.arange(150) * 0.05
NOISE = np.random.default_rng(0).normal(size=(150, 2))


def oscillator(damping):
    def field(t, x, u):
        return jnp.array([x[1], -4 * x[0] - 2 * damping * x[1]])

    return jsi.simulate(field, np.array([1.0, 0.0]), TS).xs


@pytest.mark.slow
def test_a_batch_mixes_clean_noisy_and_bad_members():
    xs = np.asarray(oscillator(0.3))
    batch = np.stack([xs, xs + 0.03 * NOISE, xs + np.inf])

    def fit(xs):
        spectrum = jsi.edmd(xs, 0.05)
        return spectrum, spectrum.predict(jnp.array([1.0, 0.0]), TS)

    spectra, predictions = jax.jit(jax.vmap(fit))(batch)
    np.testing.assert_array_equal(spectra.ok, [True, True, False])
    np.testing.assert_array_equal(spectra.trusted.sum(axis=1), [2, 2, 0])
    assert np.isnan(spectra.exponents[2]).all()
    assert np.isneginf(spectra.exponents[:2, 2:].real).all()
    for member in (0, 1):
        plain = jsi.edmd(batch[member], 0.05)
        np.testing.assert_allclose(
            spectra.exponents[member, :2], plain.exponents, atol=1e-6
        )
        np.testing.assert_allclose(predictions[member], xs, atol=0.03)


def test_the_gradient_of_a_decay_rate_through_a_simulation():
    def rate(damping, level):
        return -jsi.edmd(oscillator(damping) + level * NOISE, 0.05).exponents.real.max()

    slope = jax.jit(jax.value_and_grad(rate))
    assert slope(0.3, 0.0)[1] == pytest.approx(1, abs=1e-7)
    difference = (slope(0.301, 0.05)[0] - slope(0.299, 0.05)[0]) / 0.002
    assert slope(0.3, 0.05)[1] == pytest.approx(float(difference), rel=1e-4)


@pytest.mark.parametrize("shape", [(40, 6), (12, 200)], ids=["tall", "wide"])
def test_gradients_follow_the_truncated_subspace(shape):
    xs, direction = np.random.default_rng(0).normal(size=(2, *shape))

    def summary(shift):
        spectrum = jsi.edmd(xs + shift * direction, 1, tol=1e-8, max_rank=3)
        return jnp.sum(spectrum.eigenvalues**2).real + spectrum.residuals.sum()

    slope = jax.jit(jax.value_and_grad(summary))
    difference = (slope(1e-6)[0] - slope(-1e-6)[0]) / 2e-6
    assert slope(0.0)[1] == pytest.approx(float(difference), rel=1e-6)


@pytest.mark.slow
def test_a_plain_gradient_through_a_truncated_library():
    ts = np.arange(3000) * 0.005

    def gap(speed):
        thetas = 2 * jnp.arctan(jnp.exp(-speed * ts))
        return (
            -jsi.edmd(thetas, 0.005, library=Constant() + Fourier(20)).exponents[1].real
        )

    assert jax.grad(gap)(1.5) == pytest.approx(1, abs=1e-3)


def test_every_kernel_lowers_for_cuda():
    def everything(thetas, key):
        spectrum = jsi.edmd(thetas, 0.1, library=Fourier(2) + PhasePairs(50, key))
        rebuilt = spectrum.reconstruct(jnp.cos, TS)
        least = spectrum.pseudospectrum(np.array([1j]))
        measure = jsi.spectral_measure(thetas, 0.1).density
        return (
            spectrum.exponents,
            spectrum.predict(thetas[0], TS),
            rebuilt,
            least,
            measure,
        )

    traced = jax.jit(everything).trace(np.zeros((100, 20)), jax.random.key(0))
    assert "cusolver" in traced.lower(lowering_platforms=("cuda",)).as_text()
