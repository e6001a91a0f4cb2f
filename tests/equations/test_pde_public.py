"""The public fields of PDE-FIND, with default settings."""

import numpy as np
import pytest
from scipy.io import loadmat

import jaxsysid as jsi

TRUTHS = {
    "burgers": {"u*u_x": -1, "u_xx": 0.1},
    "kdv": {"u*u_x": -6, "u_xxx": -1},
    "kuramoto_sivishinky": {"u*u_x": -1, "u_xx": -1, "u_xxxx": -1},
    "nls": {"u_xx": 0.5j, "|u|^2*u": 1j},
    "harmonic_osc": {"u_xx": 0.5j, "u*x^2": -0.5j},
}


def load(folder, name):
    """The field as `(time, x)`, with the times and the grid in the file's shapes."""
    data = loadmat(folder / "data" / f"{name}.mat")
    u, t = (data["uu"], data["tt"]) if "uu" in data else (data["usol"], data["t"])
    return (u if len(u) == t.size else u.T), t, data["x"]


def noisy(u, level, seed):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *u.shape))
    noise = (real + 1j * imaginary) / 2**0.5 if u.imag.std() > 1e-3 else real
    return u + level * u.std() * noise


@pytest.mark.parametrize("name", TRUTHS)
def test_clean_fields_give_their_equations(public_data, name):
    u, t, x = load(public_data, name)
    model = jsi.identify_pde(u, t, grid=(x,), periodic=True)
    assert model.as_dict() == {"u": pytest.approx(TRUTHS[name], rel=1e-5)}
    assert model.adequate
    assert not model.doubts


@pytest.mark.parametrize(
    ("name", "level"),
    [("burgers", 0.2), ("kdv", 0.2), ("kuramoto_sivishinky", 0.5), ("nls", 0.1)],
)
def test_noisy_fields_give_their_equations(public_data, name, level):
    u, t, x = load(public_data, name)
    for seed in range(10):
        model = jsi.identify_pde(noisy(u, level, seed), t, grid=(x,), periodic=True)
        assert model.as_dict() == {"u": pytest.approx(TRUTHS[name], rel=0.05)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nls", "harmonic_osc"])
def test_a_complex_model_retraces_its_field(public_data, name):
    u, t, x = load(public_data, name)
    model = jsi.identify_pde(u, t, grid=(x,), periodic=True)
    np.testing.assert_allclose(jsi.simulate(model, u[0], t.ravel()).xs, u, atol=1e-3)


@pytest.mark.slow
def test_the_model_of_noisy_chaos_has_its_power_spectrum(public_data):
    u, t, x = load(public_data, "kuramoto_sivishinky")
    model = jsi.identify_pde(noisy(u, 0.5, 0), t, grid=(x,), periodic=True)
    run = jsi.simulate(model, u[-1], np.arange(600.0), rtol=1e-6)
    found, measured = (
        (np.abs(np.fft.rfft(field)[:, 1:49]) ** 2)
        .reshape(len(field), 6, 8)
        .mean((0, 2))
        for field in (np.asarray(run.xs[100:]), u[150:])
    )
    assert measured.max() > 1e4 * measured.min()
    np.testing.assert_allclose(np.log(found), np.log(measured), atol=np.log(2))
