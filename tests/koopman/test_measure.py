import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsysid as jsi

ANGLES = np.linspace(-np.pi, np.pi, 41)


def poisson(root, angles):
    """The density of a unit variance whose correlation at lag n is root^n."""
    return (
        (1 - abs(root) ** 2) / abs(1 - root * np.exp(-1j * angles)) ** 2 / (2 * np.pi)
    )


def test_the_tripling_map_has_a_poisson_kernel_and_converges_at_fourth_order():
    """Under x ↦ 3x mod 1, x has variance 1/12 and correlation 3^−n."""
    size = 200_003  # a prime, so that the map permutes this grid
    starts = np.arange(size)[:, None] * (3 ** np.arange(14))[None]
    orbits = (starts % size / size)[..., None]
    errors = []
    for lags in (6, 12):
        measure = jsi.spectral_measure(
            orbits, 1, frequencies=ANGLES, resolution=2 * np.pi / lags
        )
        errors.append(abs(12 * measure.density[:, 0] - poisson(1 / 3, ANGLES)).max())
    assert errors[1] < 0.004
    assert errors[0] > 5 * errors[1]
    assert measure.mean[0] == pytest.approx(0.5, abs=1e-5)


def test_the_default_resolution_finds_a_known_density_despite_missing_values():
    rng, root = np.random.default_rng(0), 0.8 * np.exp(1j)
    z = lfilter([0.6 / 2**0.5], [1, -root], rng.normal(size=(200_000, 2)) @ [1, 1j])
    xs = np.column_stack([z.real, z.imag])
    xs[rng.random(len(xs)) < 0.1] = np.nan
    measure = jsi.spectral_measure(
        xs, 0.5, observable=lambda x: x @ jnp.array([1, 1j]), frequencies=ANGLES / 0.5
    )
    np.testing.assert_allclose(
        measure.density[:, 0], 0.5 * poisson(root, ANGLES), atol=0.03
    )


def test_uneven_times_are_refused():
    with pytest.raises(ValueError, match="must be even"):
        jsi.spectral_measure(np.arange(20.0), np.arange(20.0) ** 2)
