import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxsysid as jsi
from jaxsysid.reservoir import fit

KEY = jax.random.key(0)
SMALL = {"key": KEY, "size": 128, "members": 2, "trials": 16}


def _orbit(step, x0, length):
    xs = [np.array(x0, float)]
    for _ in range(length + 99):
        xs.append(np.array(step(*xs[-1])))
    return np.array(xs[100:])


def _ikeda(x, y):
    z = 1 + 0.9 * (x + 1j * y) * np.exp(1j * (0.4 - 6 / (1 + x * x + y * y)))
    return z.real, z.imag


def _henon(length, a=1.4):
    return _orbit(lambda x, y: (1 - a * x * x + y, 0.3 * x), [0.1, 0], length)


def _valid_steps(reservoir, xs, first, steps):
    """The median time until a forecast is off by 0.4 of the spread."""
    starts = np.linspace(first, len(xs) - steps, 21).astype(int)
    errors = [reservoir.forecast(xs[:s], steps) - xs[s : s + steps] for s in starts]
    sizes = np.sqrt(((np.array(errors) / xs.std(axis=0)) ** 2).mean(axis=2))
    return np.median((sizes < 0.4).cumprod(axis=1).sum(axis=1))


@pytest.fixture(scope="module")
def henon():
    return _henon(2000)


@pytest.fixture(scope="module")
def reservoir(henon):
    return fit(henon[:1000], names=["x", "y"], **SMALL)


def test_it_forecasts_chaos_and_knows_how_far(reservoir, henon):
    steps = _valid_steps(reservoir, henon, 1000, 80)
    assert steps * 0.419 > 10
    assert reservoir.horizon == pytest.approx(steps, rel=0.3)
    assert "256 neurons for x, y" in str(reservoir)


def test_it_is_a_map(reservoir, henon):
    state = reservoir.state(henon)
    run = jsi.simulate(reservoir, state, np.arange(11))
    np.testing.assert_allclose(run.xs[1:, :2], reservoir.forecast(henon, 10), atol=1e-6)
    assert run.names[:3] == ("x", "y", "neuron0")


@pytest.mark.slow
def test_it_has_the_systems_exponent(reservoir, henon):
    exponent = jsi.analysis.lyapunov(
        reservoir, reservoir.state(henon), [0, 5000], count=1
    )
    assert exponent[0] == pytest.approx(0.419, abs=0.03)


def test_units_do_not_matter(reservoir, henon):
    def convert(xs):
        return xs * [1e6, 1e-3] + [5, 0]

    other = fit(convert(henon[:1000]), names=["x", "y"], **SMALL)
    truth = convert(reservoir.forecast(henon, 10))
    np.testing.assert_allclose(other.forecast(convert(henon), 10), truth, rtol=1e-3)


def test_trials_are_not_joined_and_gaps_are_not_fitted(henon):
    holed = np.where(
        np.random.default_rng(0).uniform(size=(2000, 2)) < 0.003, np.nan, henon
    )
    trials = [holed[700:1000], holed[:450], holed[450:700]]
    assert _valid_steps(fit(trials, names=["x", "y"], **SMALL), henon, 1000, 80) > 18


def test_noise_is_not_taken_for_dynamics():
    noise = np.random.default_rng(0).normal(size=(1000, 2))
    assert fit(noise, names=["x", "y"], **SMALL).horizon == 0


@pytest.mark.slow
def test_lorenz_with_no_settings():
    def rates(t, state):
        x, y, z = state.tolist()
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    ts = 0.02 * np.arange(8000)
    xs = solve_ivp(
        rates, ts[[0, -1]], [-8, 7, 27], "DOP853", ts, rtol=1e-9, atol=1e-9
    ).y.T
    assert _valid_steps(fit(xs[:5000], key=KEY), xs, 5000, 1200) * 0.02 * 0.906 > 8


@pytest.mark.slow
def test_the_ikeda_map_has_no_sparse_equations_but_can_be_forecast():
    xs = _orbit(_ikeda, [0, 0], 4000)
    assert not jsi.identify_map(xs[:2000]).adequate
    assert _valid_steps(fit(xs[:2000], key=KEY), xs, 2000, 50) * 0.507 > 5


@pytest.mark.slow
def test_a_parameter_as_input_predicts_a_crisis_that_was_not_seen():
    values = 1.34, 1.37, 1.4
    records = [_henon(1000, a) for a in values]
    inputs = [np.full(1000, a) for a in values]
    reservoir = fit(records, inputs=inputs, key=KEY, size=128, members=1)
    unseen = _henon(205, 1.42)
    forecast = reservoir.forecast(unseen[:200], 5, inputs=1.42)
    np.testing.assert_allclose(forecast, unseen[200:], atol=5e-3)
    found = jsi.analysis.collapse(
        lambda a: jsi.analysis.freeze(reservoir, u=a),
        1.4,
        1.5,
        reservoir.state(records[-1], 1.4),
        [0, 1000],
    )
    assert found.value == pytest.approx(1.4269, rel=2e-3)


@pytest.mark.slow
def test_the_santa_fe_laser(public_data):
    laser = np.loadtxt(public_data / "data" / "santafe_laser.txt")
    reservoir = fit(laser[:5000], key=KEY)
    assert reservoir.forecast(laser[:5000], 100).shape == (100,)
    assert _valid_steps(reservoir, laser[:, None], 5000, 100) > 60


@pytest.mark.slow
def test_a_batch_of_fits(henon):
    def forecast(xs):
        reservoir = fit(xs, key=KEY, size=64, members=1, trials=8)
        return reservoir.forecast(xs, 2), reservoir.ok

    batch = np.stack([henon[:500], np.full((500, 2), np.nan)])
    forecasts, ok = jax.jit(jax.vmap(forecast))(batch)
    np.testing.assert_allclose(forecasts[0], henon[500:502], atol=1e-3)
    assert ok.tolist() == [True, False]


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        (np.ones(20), {}, ValueError, "at least 50"),
        (np.full(500, np.nan), {}, ValueError, "complete samples"),
        (np.ones(500) * 1j, {}, TypeError, "real values"),
        (jsi.Trajectory(np.arange(500) ** 2, np.ones(500)), {}, ValueError, "evenly"),
        (np.ones(500), {"key": 0}, TypeError, "jax.random.key"),
        (np.ones(500), {"size": 10**6}, ValueError, "GB"),
        (np.ones(500), {"members": 9}, ValueError, "at most 5"),
    ],
)
def test_bad_data(data, options, error, words):
    with pytest.raises(error, match=words):
        fit(data, **{"key": KEY} | options)


@pytest.mark.parametrize(
    ("history", "inputs", "words"),
    [
        (np.ones(100), None, "2 variables"),
        (np.full((100, 2), np.nan), None, "last sample"),
        (np.ones((100, 2)), 1.0, "has 0 `inputs`"),
    ],
)
def test_bad_history(reservoir, history, inputs, words):
    with pytest.raises(ValueError, match=words):
        reservoir.forecast(history, 5, inputs)
