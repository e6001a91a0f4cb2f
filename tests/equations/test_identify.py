"""Clean records, measured derivatives and given solvers."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxsysid as jsi
from jaxsysid.features import Custom, Fourier, Polynomial, PowerSeries, Time


@pytest.mark.parametrize("name", ["lorenz", "rossler"])
def test_clean_records_give_exactly_their_terms(name, request, check):
    case = request.getfixturevalue(name)
    model = jsi.identify(case.xs, case.ts, names=case.names)
    check(model, case.truth, 1e-5)
    assert model.adequate
    assert model.doubts == ()


@given(
    exponents=st.lists(st.integers(-8, 8), min_size=4, max_size=4),
    order=st.permutations(range(3)),
    level=st.sampled_from([0, 0.02]),
)
def test_units_and_order_of_variables_do_not_matter(lorenz, exponents, order, level):
    xs = lorenz.noisy(level)
    clock, *units = 10.0 ** np.array(exponents) * [6, 1, -3, 7]
    plain = jsi.identify(xs, 0.01)
    other = jsi.identify((xs * units)[:, order], 0.01 * clock)
    assert np.count_nonzero(other.coefficients) == 7
    for x in lorenz.xs[:300:100]:
        rates = np.asarray(plain(0, x)) * units / clock
        np.testing.assert_allclose(
            other(0, (x * units)[order]), rates[order], rtol=1e-6
        )


def test_coefficients_of_very_different_sizes(integrate, check):
    ts = 0.02 * np.arange(3000)
    xs = integrate(
        lambda t, s: [s[1] + 3e-4 * s[2], -s[0] - s[0] ** 3, 2000 * s[0] ** 2 - s[2]],
        [1.5, 0, 0],
        ts,
    )
    model = jsi.identify(xs, ts, names=list("xyz"))
    truth = {
        "x": {"y": 1, "z": 3e-4},
        "y": {"x": -1, "x^3": -1},
        "z": {"x^2": 2000, "z": -1},
    }
    check(model, truth, 1e-5)
    assert "0.0003 z" in str(model)


def test_trials_are_not_joined_and_their_order_does_not_matter(lorenz, check):
    xs = lorenz.noisy(0.01)
    trials = [xs[2000:], xs[:700], xs[900:1900]]
    model = jsi.identify(trials, 0.01, names=list("xyz"))
    check(model, lorenz.truth, 0.03)
    other = jsi.identify(trials[::-1], 0.01, names=list("xyz"))
    np.testing.assert_allclose(other.coefficients, model.coefficients, rtol=1e-6)


def test_a_frame_brings_its_names_and_times(lorenz, check):
    frame = pd.DataFrame(lorenz.xs.astype("f4"), lorenz.ts + 1900, lorenz.names)
    check(jsi.identify(frame), lorenz.truth, 1e-5)


def test_a_drifting_parameter(integrate, lorenz_rates, lorenz, check):
    xs = integrate(
        lambda t, s: lorenz_rates(t, s, 28 + 0.1 * t), [-8, 7, 27], lorenz.ts
    )
    xs += 1e-3 * xs.std(axis=0) * np.random.default_rng(0).standard_normal(xs.shape)
    model = jsi.identify(
        xs, lorenz.ts, library=Polynomial(2) * Time(1), names=list("xyz")
    )
    check(model, lorenz.truth | {"y": lorenz.truth["y"] | {"x*t": 0.1}}, 0.01)


@pytest.mark.slow
def test_many_variables(integrate):
    size, ts = 8, 0.02 * np.arange(1000)
    rates = lambda t, x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8  # noqa: E731
    rng = np.random.default_rng(0)
    xs = integrate(rates, rng.normal(size=size), ts, start=-5)
    model = jsi.identify(
        xs + 0.03 * rng.normal(size=xs.shape), ts, library=Polynomial(2)
    )
    assert np.count_nonzero(model.coefficients) == 4 * size
    np.testing.assert_allclose(model(0, xs[0]), rates(0, xs[0]), atol=0.2)


def test_compressive_sensing_from_twenty_derivatives(lorenz, lorenz_rates, check):
    rng = np.random.default_rng(0)
    for _ in range(20):
        xs = rng.choice(lorenz.xs, 20, replace=False)
        rates = lorenz_rates(0, xs.T).T
        model = jsi.identify(
            xs, derivatives=rates, library=PowerSeries(3), names=list("xyz")
        )
        check(model, lorenz.truth, 1e-8)
        assert model.adequate


def test_compressive_sensing_finds_terms_of_high_degree(check):
    xs = np.random.default_rng(1).normal(size=(30, 3))
    x, y, z = xs.T
    rates = np.stack([y - 2 * x**2 * y * z**2, 3 * x**3 * z, 1 - y**3 * z**3], axis=1)
    model = jsi.identify(
        xs, derivatives=rates, library=PowerSeries(3), names=list("xyz")
    )
    truth = {
        "x": {"y": 1, "x^2*y*z^2": -2},
        "y": {"x^3*z": 3},
        "z": {"1": 1, "y^3*z^3": -1},
    }
    check(model, truth, 1e-8)


def test_too_few_derivatives_are_not_passed_off_as_an_answer():
    xs, rates = np.random.default_rng(0).normal(size=(2, 20, 3))
    model = jsi.identify(xs, derivatives=rates, library=PowerSeries(3))
    assert not model.adequate
    assert "too few samples" in str(model)


def test_noisy_derivatives_give_least_squares_and_its_errors(
    lorenz, lorenz_rates, check
):
    rng = np.random.default_rng(0)
    xs = rng.permutation(lorenz.xs)[:500]
    rates = lorenz_rates(0, xs.T).T + rng.normal(size=xs.shape) * [1, 3, 0.1]
    model = jsi.identify(xs, derivatives=rates, names=list("xyz"))
    check(model, lorenz.truth, 0.1)
    solution, misfit, *_ = np.linalg.lstsq(xs[:, :2], rates[:, 0])
    errors = np.sqrt(misfit / 498 * np.diag(np.linalg.inv(xs[:, :2].T @ xs[:, :2])))
    np.testing.assert_allclose(model.coefficients[0, 1:3], solution, rtol=1e-9)
    np.testing.assert_allclose(model.standard_errors[0, 1:3], errors, rtol=1e-6)
    assert model.adequate


def test_a_given_solver_sees_scaled_columns(lorenz, check):
    def solver(G, y):
        for side in (G, y):
            np.testing.assert_allclose(np.mean(side**2, axis=0), 1)
        return jsi.sparse.stlsq(G, y, 0.05)

    model = jsi.identify(lorenz.xs, 0.01, solver=solver, names=list("xyz"))
    check(model, lorenz.truth, 1e-5)
    assert model.adequate
    other = jsi.identify(100 * lorenz.noisy(0.001), 0.6, solver=solver)
    np.testing.assert_array_equal(other.coefficients != 0, model.coefficients != 0)


def test_a_solver_that_drops_a_term_is_not_adequate(lorenz):
    solver = functools.partial(jsi.sparse.stlsq, threshold=0.4)
    assert not jsi.identify(lorenz.xs, 0.01, solver=solver).adequate


def test_new_values_lengths_and_solvers_compile_nothing(lorenz, caplog):
    def fit(length, threshold):
        jsi.identify(lorenz.noisy(threshold)[:length], threshold)
        jsi.identify(
            lorenz.xs[:length],
            0.01,
            solver=lambda G, y: jsi.sparse.stlsq(G, y, threshold),
        )

    fit(3000, 0.05)
    with jax.log_compiles():
        fit(2711, 0.02)
        fit(2200, 0.03)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"t": None}, ValueError, "`t` is missing"),
        ({"t": np.arange(3000.0)[::-1]}, ValueError, "increase"),
        ({"data": np.ones((12, 3))}, ValueError, "too few samples"),
        ({"data": np.full((3000, 3), np.nan)}, ValueError, "NaN at every"),
        ({"data": np.full((3000, 3), np.inf)}, ValueError, "infinite"),
        (
            {"data": np.random.default_rng(0).random((3, 3000))},
            ValueError,
            "down the rows",
        ),
        ({"library": Polynomial(200)}, ValueError, "GB of memory"),
        ({"library": 3}, TypeError, "`library`"),
        ({"library": Custom({"log": jnp.log})}, ValueError, "not finite"),
        ({"solver": "stlsq"}, TypeError, "`solver`"),
        ({"solver": lambda G, y: y}, TypeError, "Solution"),
        ({"order": 3}, ValueError, "`order`"),
        ({"derivatives": np.ones((3000, 2))}, ValueError, "`derivatives`"),
        ({"derivatives": np.ones((3000, 3)), "order": 2}, ValueError, "`order=1`"),
        (
            {"derivatives": np.ones((3000, 3)), "t": None, "library": Time(1)},
            ValueError,
            "`t`",
        ),
        ({"angles": ["phi"]}, ValueError, "`angles`"),
        ({"names": ["x", "x'", "y"], "order": 2}, ValueError, "clash"),
    ],
)
def test_bad_input_gets_a_clear_error(lorenz, change, error, message):
    with pytest.raises(error, match=message):
        jsi.identify(**{"data": lorenz.xs, "t": 0.01} | change)


def test_a_duplicated_variable_is_refused(lorenz):
    with pytest.raises(ValueError, match="'x2' is a copy of 'x0'"):
        jsi.identify(lorenz.xs[:, [0, 1, 0]], 0.01)


def test_values_that_never_meet_are_refused(lorenz):
    xs = lorenz.xs.copy()
    xs[:1500, 0] = xs[1500:, 1] = np.nan
    with pytest.raises(ValueError, match="too few usable"):
        jsi.identify(xs, 0.01)


@pytest.mark.parametrize("value", [0, 2.5])
def test_a_constant_variable_has_no_dynamics_and_is_named(lorenz, check, value):
    angle = 2 * lorenz.ts
    xs = np.exp(-0.1 * lorenz.ts) * [np.cos(angle), np.sin(angle)]
    model = jsi.identify(np.c_[xs.T, np.full(3000, value)], 0.01, names=list("xyc"))
    check(model, {"x": {"x": -0.1, "y": -2}, "y": {"x": 2, "y": -0.1}, "c": {}}, 1e-7)
    assert "c is zero throughout" in model.doubts[0]


def test_maps_from_sixty_points(henon, orbit, check):
    check(jsi.identify_map(henon.xs[:60], names=list("xy")), henon.truth, 1e-8)
    kick = lambda a, p: (a + p + 1.2 * math.sin(a), p + 1.2 * math.sin(a))  # noqa: E731
    library = Polynomial(1) + Fourier(2)
    model = jsi.identify_map(
        orbit(kick, [0.5, 0.3], 60), library=library, names=list("ap")
    )
    truth = {"a": {"a": 1, "p": 1, "sin(a)": 1.2}, "p": {"p": 1, "sin(a)": 1.2}}
    check(model, truth, 1e-8)


def test_a_map_from_fewer_points_than_terms(henon, check):
    model = jsi.identify_map(henon.xs[:12], library=PowerSeries(3), names=list("xy"))
    check(model, henon.truth, 1e-8)
