"""Measurements as laboratories record them."""

import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsysid as jsi
from jaxsysid.features import Custom, Fourier, Polynomial

XYZ = list("xyz")


@pytest.mark.parametrize("name", ["lorenz", "rossler"])
@pytest.mark.parametrize("level", [0.001, 0.05, 0.2])
def test_white_noise(name, level, request, check):
    case = request.getfixturevalue(name)
    model = jsi.identify(case.noisy(level), case.ts, names=XYZ)
    check(model, case.truth, level)
    assert model.adequate


@pytest.mark.parametrize("kind", ["correlated", "uneven", "proportional", "heavy"])
def test_other_noise(lorenz, check, kind):
    rng = np.random.default_rng(1)
    white, size = rng.standard_normal(lorenz.xs.shape), lorenz.xs.std(axis=0)
    noise = {
        "correlated": 0.01 * size * lfilter([0.7], [1, -0.7], white, axis=0),
        "uneven": size * white * [0, 0.2, 0.001],
        "proportional": 0.05 * lorenz.xs * white,
        "heavy": 0.02 * size * rng.standard_t(2, white.shape),
    }[kind]
    model = jsi.identify(lorenz.xs + noise, 0.01, names=XYZ)
    check(model, lorenz.truth, 0.05)
    assert model.adequate


@pytest.mark.parametrize("seed", range(3))
def test_dropped_rows_missing_values_and_outliers(lorenz, check, seed):
    rng, xs = np.random.default_rng(seed), lorenz.noisy(0.01, seed)
    gross = rng.random(xs.shape) < 0.005
    xs += gross * rng.uniform(-10, 10, xs.shape) * lorenz.xs.std(axis=0)
    xs[rng.random(xs.shape) < 0.03] = np.nan
    kept = rng.random(len(xs)) > 0.3
    model = jsi.identify(xs[kept], lorenz.ts[kept], names=XYZ)
    check(model, lorenz.truth, 0.02)
    assert model.adequate


def test_clean_data_with_gaps_stay_exact(lorenz, check):
    xs = lorenz.xs.copy()
    xs[np.random.default_rng(0).random(xs.shape) < 0.03] = np.nan
    xs[400:700, 1] = xs[:20, 0] = np.nan
    kept = np.r_[:1500, 1530:2000, 2400:3000]
    check(jsi.identify(xs[kept], lorenz.ts[kept], names=XYZ), lorenz.truth, 1e-5)


@pytest.mark.parametrize("level", [0, 0.02])
def test_random_times(integrate, lorenz_rates, lorenz, check, level):
    rng = np.random.default_rng(0)
    ts = np.sort(rng.uniform(0, 30, 3000))
    xs = integrate(lorenz_rates, [-8, 7, 27], ts) + 8 * level * rng.normal(
        size=(3000, 3)
    )
    check(jsi.identify(xs, ts, names=XYZ), lorenz.truth, level + 1e-5)


def test_one_variable_at_a_fifth_of_the_rate(lorenz, check):
    xs = lorenz.noisy(0.01)
    xs[np.arange(3000) % 5 > 0, 2] = np.nan
    check(jsi.identify(xs, 0.01, names=XYZ), lorenz.truth, 0.02)


@pytest.mark.parametrize("scale", [0.5, 20])
def test_integers(lorenz, check, scale):
    model = jsi.identify(np.round(scale * lorenz.xs).astype(int), 0.01, names=XYZ)
    truth = {
        state: {term: value / scale ** term.count("*") for term, value in terms.items()}
        for state, terms in lorenz.truth.items()
    }
    check(model, truth, 0.05)


def test_data_from_a_loose_solver(lorenz_rates, lorenz, check):
    from scipy.integrate import solve_ivp

    xs = solve_ivp(lorenz_rates, (0, 30), [-8, 7, 27], t_eval=lorenz.ts).y.T
    check(jsi.identify(xs, 0.01, names=XYZ), lorenz.truth, 0.03)


@pytest.mark.parametrize(("length", "level"), [(12, 0.01), (4, 0)])
def test_many_short_trials(lorenz, check, length, level):
    trials = np.random.default_rng(0).permutation(
        lorenz.noisy(level).reshape(-1, length, 3)
    )
    check(jsi.identify(trials, 0.01, names=XYZ), lorenz.truth, 0.05)


@pytest.mark.slow
def test_a_record_longer_than_one_piece(lorenz, check):
    model = jsi.identify(
        [lorenz.noisy(0.05, seed) for seed in range(25)],
        0.01,
        library=Polynomial(2),
        names=XYZ,
    )
    check(model, lorenz.truth, 0.005)
    short = jsi.identify(lorenz.noisy(0.05), 0.01)
    assert short.standard_errors[0, 1] / model.standard_errors[0, 1] == pytest.approx(
        5, rel=0.3
    )


@pytest.mark.parametrize("level", [0, 0.02])
def test_complex_states(integrate, check, level):
    ts, rng = 0.02 * np.arange(500), np.random.default_rng(0)
    rates = lambda t, z: (0.5 + 3j) * z - (1 - 0.5j) * abs(z) ** 2 * z  # noqa: E731
    zs = np.stack([integrate(rates, [start], ts) for start in (0.05 + 0j, 1.5j)])
    zs += level * (rng.normal(size=zs.shape) + 1j * rng.normal(size=zs.shape))
    library = Polynomial(2) + Custom({"|z|^2*z": lambda z: z[0] ** 2 * z[0].conj()})
    model = jsi.identify(zs, ts, library=library, names="z")
    check(model, {"z": {"z": 0.5 + 3j, "|z|^2*z": -1 + 0.5j}}, 2 * level + 1e-7)
    assert model.score(zs, ts) > 0.95
    solved = jsi.identify(
        zs,
        ts,
        library=library,
        names="z",
        solver=lambda G, y: jsi.sparse.stlsq(G, y, 0.1),
    )
    check(solved, model.as_dict(), 4 * level + 1e-7)


def test_an_angle_that_wraps(integrate, check):
    ts = 0.02 * np.arange(1000)
    xs = integrate(lambda t, s: [s[1], -4 * np.sin(s[0]) - 0.1 * s[1]], [0, 8], ts)
    xs += 0.02 * np.random.default_rng(0).normal(size=xs.shape)
    xs[:, 0] %= 2 * np.pi
    xs[100:103, 0] = np.nan
    library, truth = Polynomial(1) + Fourier(1), {"sin(a)": -4, "w": -0.1}
    model = jsi.identify(xs, ts, library=library, names=["a", "w"], angles=["a"])
    check(model, {"a": {"w": 1}, "w": truth}, 0.01)


@pytest.mark.parametrize("level", [0, 0.01])
def test_a_map_of_angles(orbit, check, level):
    def kick(a, p):
        return np.mod(np.array([a + p, p]) + 1.5 * np.sin(a), 2 * np.pi)

    xs = orbit(kick, [0.5, 0.3], 1000)
    seen = (xs + level * np.random.default_rng(0).normal(size=xs.shape)) % (2 * np.pi)
    model = jsi.identify_map(
        seen, library=Polynomial(1) + Fourier(1), names=["a", "p"], angles=[0, 1]
    )
    truth = {"a": {"a": 1, "p": 1, "sin(a)": 1.5}, "p": {"p": 1, "sin(a)": 1.5}}
    check(model, truth, level + 1e-9)
    if not level:
        np.testing.assert_allclose(model.forecast(xs[:500], 15), xs[500:515], atol=1e-6)


@pytest.mark.parametrize("level", [1e-4, 0.05])
def test_a_noisy_map_is_not_attenuated(henon, check, level):
    model = jsi.identify_map(henon.noisy(level), names=henon.names)
    check(model, henon.truth, level / 2)
    assert model.adequate


def test_a_map_with_gaps_and_outliers(henon, check):
    rng, xs = np.random.default_rng(0), henon.noisy(0.01)
    xs += (
        (rng.random(xs.shape) < 0.005) * rng.uniform(-10, 10, xs.shape) * xs.std(axis=0)
    )
    xs[rng.random(xs.shape) < 0.05] = np.nan
    check(jsi.identify_map(xs, names=henon.names), henon.truth, 0.01)


def test_a_map_driven_by_noise(check):
    shocks = np.random.default_rng(0).normal(size=3000)
    model = jsi.identify_map(lfilter([1], [1, -0.8], shocks), names="x")
    check(model, {"x": {"x": 0.8}}, 0.05)
    assert model.adequate


def test_a_flow_driven_by_noise(lorenz_rates, lorenz, check):
    rng, xs = np.random.default_rng(0), [lorenz.xs[0]]
    for kick in 2 * np.sqrt(0.002) * rng.normal(size=(15000, 3)):
        middle = xs[-1] + 0.001 * lorenz_rates(0, xs[-1]) + kick / 2
        xs.append(xs[-1] + 0.002 * lorenz_rates(0, middle) + kick)
    check(jsi.identify(np.array(xs[1::5]), 0.01, names=XYZ), lorenz.truth, 0.15)
