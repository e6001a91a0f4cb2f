import jax
import numpy as np
import pytest

import jaxsysid as jsi
from jaxsysid.analysis import (
    collapse,
    collapse_time,
    freeze,
    future_attractor,
    lyapunov,
    rank_coefficients,
    sliding_fit,
)
from jaxsysid.features import Polynomial, Time

TS, NAMES = 0.01 * np.arange(3000), list("xyz")


def _support(model):
    return {state: set(terms) for state, terms in model.as_dict().items()}


@pytest.mark.parametrize("origin", [0, 2000, -1e5])
def test_a_drifting_lorenz_system_gives_its_terms(lorenz, noisy, origin):
    xs = noisy(lorenz(TS, lambda t: 28 + 0.1 * t), 1e-3)
    model = jsi.identify(xs, origin + TS, library=Polynomial(2) * Time(2), names=NAMES)
    truth = {"x": {"x", "y"}, "y": {"x", "x*t", "y", "x*z"}, "z": {"z", "x*y"}}
    assert _support(model) == truth
    assert not model.doubts
    found = model.as_dict()["y"]
    assert found["x*t"] == pytest.approx(0.1, rel=1e-3)
    assert found["x"] + origin * found["x*t"] == pytest.approx(28, rel=1e-3)


def test_errors_in_calendar_years_are_those_of_the_powers_of_t(lorenz, noisy):
    xs = noisy(lorenz(TS, lambda t: 28 + 0.1 * t - 0.004 * t**2), 1e-3)

    def fit(origin):
        return jsi.identify(
            xs, origin + TS, library=Polynomial(2) * Time(2), names=NAMES
        )

    model = fit(2000)
    places = [model.terms.index(term) for term in ("x", "x*t", "x*t^2")]
    truth = np.array([28 - 200 - 16000, 0.1 + 16, -0.004])
    errors = model.standard_errors[1, places]
    assert (abs(model.coefficients[1, places] - truth) < 4 * errors).all()
    assert errors[2] == pytest.approx(fit(0).standard_errors[1, places[2]], rel=1e-2)
    np.testing.assert_allclose(errors / errors[2], [2015**2, 2 * 2015, 1], rtol=1e-2)
    with pytest.raises(ValueError, match="Subtract the first time"):
        fit(1e8)
    with pytest.raises(ValueError, match="collapse_time"):
        rank_coefficients(model, xs[0], [0, 1])


class Warming(jsi.Map):
    """A logistic map whose r is 2.5 in the year 2000, and gains 0.01 a year."""

    def __call__(self, t, x, u=None):
        return (2.5 + (t - 2000) / 100) * x * (1 - x)


def test_the_future_of_a_drifting_map():
    ts = np.arange(2000, 2010)
    assert collapse_time(Warming(), 2300, 0.3, ts).value == pytest.approx(
        2150, abs=0.01
    )
    orbit = np.sort(future_attractor(Warming(), 2070, 0.3, ts).xs)
    np.testing.assert_allclose(orbit, np.repeat([0.5130445, 0.7994555], 5), rtol=1e-6)
    with pytest.raises(ValueError, match="does not last"):
        future_attractor(Warming(), 2200, 0.3, ts)


@pytest.mark.slow
def test_the_future_attractor_is_the_one_that_is_reached():
    def drifting(t, x, u):
        return 1 - t / 100 + x - x**3

    # From x0 itself, the system of that time would go to the lower branch.
    upper = max(np.roots([-1, 0, 1, -0.3]).real)
    np.testing.assert_allclose(
        future_attractor(drifting, 130, -0.5, [0, 1]).xs, upper, 1e-6
    )


@pytest.mark.slow
def test_the_time_of_collapse_from_data(henon, noisy):
    xs = noisy(henon(1000, lambda n: 1.35 + 4e-5 * n), 1e-4)
    years = jsi.Trajectory(5000 + np.arange(1000), xs)
    model = jsi.identify_map(years, library=Polynomial(2) * Time(1))
    found = collapse_time(model, 9000, xs[-1], [5999, 7000])
    assert found.value - 5000 == pytest.approx((1.426921 - 1.35) / 4e-5, rel=5e-3)


@pytest.mark.slow
def test_records_at_known_parameters_give_one_model_of_them(henon, noisy):
    values = 1.1, 1.2, 1.35
    model = jsi.identify_map(
        [noisy(henon(300, lambda n, a=a: a), 1e-4) for a in values],
        inputs=[np.full(300, a) for a in values],
        names=["x", "y"],
        input_names=["a"],
    )
    assert _support(model) == {"x": {"1", "y", "x^2*a"}, "y": {"x"}}
    found = collapse(lambda a: freeze(model, u=a), 1.35, 1.6, [0, 0], [0, 1000])
    assert found.value == pytest.approx(1.426921, rel=1e-3)
    with pytest.raises(ValueError, match="freeze"):
        lyapunov(model, [0, 0], [0, 100])
    with pytest.raises(ValueError, match="has 1 inputs"):
        freeze(model, u=[1, 2])


def test_sliding_fits_follow_a_coefficient_and_skip_a_gap(henon, noisy):
    xs = noisy(henon(1050, lambda n: 1.4 if n < 550 else 1.1), 1e-4)
    xs[250:450] = np.nan
    fits = sliding_fit(xs, window=100, stride=100, discrete=True, library=Polynomial(2))
    np.testing.assert_allclose(fits.times, 99.5 + 100 * np.arange(10))
    values, errors = fits.series("x0", "x0^2")
    truth = [1.4, 1.4, np.nan, np.nan, 1.4, 1.1, 1.1, 1.1, 1.1, 1.1]
    np.testing.assert_allclose(-values, truth, atol=1e-3)
    assert fits.ok.tolist() == (errors < 1e-3).tolist() == np.isfinite(truth).tolist()
    assert fits.model(0).as_dict()["x0"]["x0^2"] == values[0]
    assert str(fits).startswith("8 of 10 windows")
    with pytest.raises(ValueError, match="one record of at least"):
        sliding_fit(xs, window=2000, discrete=True)
    with pytest.raises(ValueError, match="no terms in time"):
        sliding_fit(xs, window=100, discrete=True, library=Time(1))
    with pytest.raises(ValueError, match="angles"):
        sliding_fit(xs, window=100, discrete=True, angles=["z"])


@pytest.mark.slow
def test_sliding_fits_are_the_same_as_one_batch(lorenz, noisy):
    xs = noisy(lorenz(TS, lambda t: 28 + 0.1 * t), 0.01)

    def fit(xs):
        return sliding_fit(
            xs, 2000 + TS, window=500, library=Polynomial(2), names=NAMES
        )

    plain, batch = fit(xs), jax.jit(fit)(xs)
    truth = 28 + 0.1 * (plain.times - 2000)
    np.testing.assert_allclose(plain.series("y", "x")[0], truth, rtol=0.01)
    assert (np.count_nonzero(plain.coefficients, axis=(1, 2)) == 7).all()
    np.testing.assert_allclose(batch.series("y", "x")[0], truth, rtol=0.01)
