"""The defaults on noisy, short or gappy records. Most share one compiled shape."""

import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsysid as jsi

TS = np.arange(500) * 0.02
MU = -0.5 + 4j
SPIRAL = np.column_stack([np.exp(MU * TS).real, np.exp(MU * TS).imag])


def noisy(xs, level, seed=0):
    return xs + level * xs.std() * np.random.default_rng(seed).normal(size=xs.shape)


@pytest.mark.parametrize("level", [0.01, 0.1, 0.3])
def test_noise_does_not_bias_a_decay_and_the_error_bars_cover_it(level):
    spectra = [jsi.edmd(noisy(SPIRAL, level, seed), TS) for seed in range(100)]
    assert all(s.rank == 2 and s.trusted.all() and s.delays == 0 for s in spectra)
    errors = np.array([s.exponents[0] for s in spectra]) - MU
    assert abs(errors.real).max() < 0.05 * 0.5 * level / 0.1
    # The Cramér-Rao bound for one complex exponential in white noise.
    weights = np.exp(2 * MU.real * TS)
    spread = np.sum(weights * (TS - np.average(TS, weights=weights)) ** 2)
    bound = level * SPIRAL.std() / np.sqrt(spread)
    for part in (errors.real, errors.imag):
        assert abs(part.mean()) < 0.35 * bound
        assert part.std() == pytest.approx(bound, rel=0.25)
    reported = np.mean([s.standard_errors[0] for s in spectra])
    assert reported == pytest.approx(bound, rel=0.05)


def test_a_brief_faint_oscillation_is_found():
    signal = np.exp(-1.5 * TS) * np.cos(12 * TS)
    noises = np.random.default_rng(0).normal(scale=0.3, size=(30, 500))
    errors = [abs(jsi.edmd(signal + n, TS).exponents[0] - (-1.5 + 12j)) for n in noises]
    assert np.mean(np.array(errors) < 1) > 0.85


def test_a_noisy_fit_predicts_and_reconstructs_the_clean_signal():
    spectrum = jsi.edmd(noisy(SPIRAL, 0.1), TS + 5)
    np.testing.assert_allclose(spectrum.predict([1, 0], TS), SPIRAL, atol=0.015)
    np.testing.assert_allclose(
        spectrum.reconstruct(lambda x: x, TS + 5)[0], SPIRAL, atol=0.015
    )
    np.testing.assert_allclose(abs(spectrum.amplitudes), 0.5**0.5, rtol=0.02)
    assert (
        spectrum.pseudospectrum(spectrum.exponents) <= spectrum.residuals + 1e-12
    ).all()


def test_units_change_nothing_under_noise():
    xs = noisy(SPIRAL, 0.1)
    scaled = jsi.edmd(xs[:, ::-1] * [1e-7, 1e5], TS * 60)
    np.testing.assert_allclose(
        scaled.exponents * 60, jsi.edmd(xs, TS).exponents, rtol=1e-6
    )


def test_one_variable_gets_delays_and_says_so():
    spectrum = jsi.edmd(SPIRAL[:, 0], TS)
    np.testing.assert_allclose(spectrum.exponents, [MU, MU.conjugate()], atol=1e-9)
    assert spectrum.delays > 0
    assert "delay" in str(spectrum)
    predicted = spectrum.predict(SPIRAL[: spectrum.delays + 1, 1], TS)
    np.testing.assert_allclose(predicted[:, 0], SPIRAL[:, 1], atol=1e-8)
    with pytest.raises(ValueError, match="consecutive snapshots"):
        spectrum.predict(1.0, TS)
    assert jsi.edmd(SPIRAL[:, 0], TS, delays=0).rank == 1


@pytest.mark.parametrize("level", [0, 0.2])
def test_a_standing_wave_oscillates(level):
    wave = np.outer(np.cos(3 * TS), np.sin(np.linspace(0, np.pi, 60)))
    spectrum = jsi.edmd(noisy(wave, level), TS)
    np.testing.assert_allclose(spectrum.exponents, [3j, -3j], atol=1e-9 + 0.01 * level)
    assert spectrum.delays > 0


def test_the_rank_of_a_field_follows_its_noise():
    field = SPIRAL @ np.random.default_rng(1).normal(size=(2, 60))
    for level in (1e-6, 0.3):
        spectrum = jsi.edmd(noisy(field, level), TS)
        assert spectrum.rank == 2
        assert spectrum.trusted.all()
        assert abs(spectrum.exponents[0] - MU) < 0.03 * level


def test_a_field_with_more_points_than_snapshots():
    field = SPIRAL @ np.random.default_rng(1).normal(size=(2, 700))
    spectrum = jsi.edmd(noisy(field, 0.2), TS)
    np.testing.assert_allclose(spectrum.exponents, [MU, MU.conjugate()], atol=2e-3)
    assert (spectrum.predict(field[0], TS) - field).std() < 0.03 * field.std()
    np.testing.assert_allclose(np.linalg.norm(spectrum.modes, axis=0), 1, rtol=0.01)


@pytest.mark.parametrize("points", [1, 2, 12])
def test_a_missing_last_sample_is_the_same_as_none(points):
    # The complete record starts from its periodogram, the other from delay windows.
    shapes = np.random.default_rng(1).normal(size=(2, points)) * 10 ** (
        np.arange(points)[None] / 4
    )
    xs = noisy(SPIRAL @ shapes, 0.02)
    xs[-1] = np.nan
    gappy, whole = jsi.edmd(xs, TS), jsi.edmd(xs[:-1], TS[:-1])
    np.testing.assert_allclose(whole.exponents, gappy.exponents, atol=1e-5)
    np.testing.assert_allclose(whole.standard_errors, gappy.standard_errors, rtol=1e-2)
    np.testing.assert_allclose(abs(whole.amplitudes), abs(gappy.amplitudes), rtol=1e-3)


def test_weak_modes_of_a_short_clean_record_are_not_noise():
    roots = np.exp(-0.01 + 1j * np.linspace(0.3, 2.8, 6))
    for seed in range(5):
        shapes = np.random.default_rng(seed).normal(size=(6, 100, 2)) @ [1, 1j]
        shapes[0] *= 10
        assert jsi.edmd((roots ** np.arange(40)[:, None] @ shapes).real, 1).rank == 12


def test_a_faint_second_mode_is_not_left_in_the_noise():
    faint = 0.01 * np.cos(20 * TS)[:, None]
    spectrum = jsi.edmd(noisy(SPIRAL + faint, 0.05), TS)
    assert spectrum.rank == 4
    assert abs(spectrum.exponents - 20j).min() < 0.1


def test_a_field_of_many_modes_is_corrected_for_its_noise():
    rng, roots = np.random.default_rng(0), np.exp(1j * np.linspace(0.1, 3, 20))
    shapes = rng.normal(size=(20, 120, 2)) @ [1, 1j]
    field = (roots ** np.arange(3000)[:, None] @ shapes).real
    spectrum = jsi.edmd(noisy(field, 0.2), 1)
    assert spectrum.rank == 40
    assert spectrum.trusted.all()
    # Plain DMD gives these undamped modes a decay rate of 0.015.
    assert abs(np.mean(spectrum.exponents.real)) < 0.001


def test_white_noise_has_no_trusted_mode():
    for seed in range(30):
        assert not jsi.edmd(
            np.random.default_rng(seed).normal(size=(500, 2)), TS
        ).trusted.any()


def test_noise_that_drives_the_system_is_not_taken_for_the_sensors():
    rng, root = np.random.default_rng(0), np.exp(-0.15 + 0.8j)
    errors = []
    for sensor in (0, 1.0) * 15:
        z = lfilter([1], [1, -root], rng.normal(size=(500, 2)) @ [1, 1j])
        xs = np.column_stack([z.real, z.imag]) + sensor * rng.normal(size=(500, 2))
        errors.append(min(np.asarray(jsi.edmd(xs, 1).eigenvalues) - root, key=abs))
    # Plain DMD shrinks the second set's eigenvalue by 0.18.
    for part in (errors[::2], errors[1::2]):
        assert abs(np.mean(part)) < 0.025


@pytest.mark.parametrize("level", [0, 0.1])
def test_uneven_times_and_missing_values(level):
    rng = np.random.default_rng(0)
    ts = np.sort(rng.uniform(0, 10, 500))
    xs = noisy(np.column_stack([np.exp(MU * ts).real, np.exp(MU * ts).imag]), level)
    xs[rng.random(xs.shape) < 0.05] = np.nan
    spectrum = jsi.edmd(xs, ts)
    np.testing.assert_allclose(
        spectrum.exponents, [MU, MU.conjugate()], atol=1e-7 + 0.15 * level
    )


@pytest.mark.slow
def test_a_field_with_a_hole_in_every_snapshot():
    rng = np.random.default_rng(1)
    field = SPIRAL @ rng.normal(size=(2, 60))
    field[rng.random(field.shape) < 0.1] = field[:, 7] = np.nan
    spectrum = jsi.edmd(field, TS)
    np.testing.assert_allclose(spectrum.exponents, [MU, MU.conjugate()], atol=1e-6)


@pytest.mark.slow
def test_complex_trials_of_different_lengths():
    rng, rates = np.random.default_rng(0), np.array([-0.1 + 5j, -0.6 - 2j])
    trials = [
        np.exp(np.outer(TS[:n], rates)) @ rng.normal(size=2) for n in (500, 170, 300)
    ]
    trials = [x + 0.02 * rng.normal(size=(len(x), 2)) @ [1, 1j] for x in trials]
    spectrum = jsi.edmd(trials, 0.02)
    assert (abs(spectrum.exponents - rates) < 4 * spectrum.standard_errors).all()
    assert (spectrum.standard_errors < 0.02).all()


@pytest.mark.slow
def test_inputs_under_noise():
    us = np.random.default_rng(1).normal(size=(2, 500))
    z = lfilter([0, 1], [1, -np.exp(MU * 0.02)], us)
    runs = np.stack([z.real, z.imag], axis=2)
    spectrum = jsi.edmd(noisy(runs[0], 0.1), TS, inputs=us[0])
    np.testing.assert_allclose(spectrum.exponents, [MU, MU.conjugate()], atol=0.025)
    error = spectrum.predict([0, 0], TS, us[1]) - runs[1]
    assert error.std() < 0.03 * runs.std()


def test_a_library_under_noise():
    thetas = noisy(4 * TS, 0.01)
    spectrum = jsi.edmd(thetas, TS, library=jsi.features.Fourier(1))
    np.testing.assert_allclose(spectrum.exponents, [4j, -4j], atol=0.005)


@pytest.mark.parametrize(("columns", "harmonics"), [(slice(1, 9), 4), (1, 3)])
def test_a_cylinder_wake_has_harmonics_of_its_shedding(public_data, columns, harmonics):
    table = np.loadtxt(public_data / "data" / "vonKarman_a.dat")[1500:]
    spectrum = jsi.edmd(table[:, columns], table[:, 0])
    trusted = np.asarray(spectrum.exponents)[np.asarray(spectrum.trusted)]
    np.testing.assert_allclose(
        trusted / 1.125j, np.round(trusted.imag / 1.125), atol=1e-3
    )
    assert set(range(1, harmonics + 1)) <= set(np.round(trusted.imag / 1.125))
