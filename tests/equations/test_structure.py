"""Inputs, second order, lags and prior knowledge."""

import numpy as np
import pytest

import jaxsysid as jsi
from jaxsysid.features import Fourier, Polynomial

XYZ = list("xyz")
TS = 0.02 * np.arange(1000)


@pytest.mark.parametrize(
    "force",
    [
        lambda t: np.sin(1.3 * t) + np.cos(0.4 * t),
        lambda t: np.sign(np.sin(1.1 * t + 0.1)),
    ],
)
def test_a_control_input(integrate, check, force):
    duffing = lambda t, s: [s[1], force(t) - 0.3 * s[1] - s[0] ** 3]  # noqa: E731
    xs = integrate(duffing, [1, 0], TS)
    noisy = xs + 0.002 * np.random.default_rng(0).normal(size=xs.shape)
    model = jsi.identify(noisy, TS, inputs=force(TS), names=["x", "v"])
    check(model, {"x": {"v": 1}, "v": {"v": -0.3, "u0": 1, "x^3": -1}}, 0.02)
    run = jsi.simulate(model, xs[0], TS, inputs=force(TS)[:, None])
    np.testing.assert_allclose(run.xs, xs, atol=0.1)


def test_trials_at_known_parameters(integrate, lorenz_rates, lorenz, check):
    rhos, ts = (25, 30, 35), TS / 2
    trials = [
        integrate(lambda t, s, rho=rho: lorenz_rates(t, s, rho), [-8, 7, 27], ts)
        for rho in rhos
    ]
    inputs = [np.full(1000, rho) for rho in rhos]
    model = jsi.identify(
        trials, ts, library=Polynomial(2), inputs=inputs, names=XYZ, input_names="rho"
    )
    check(model, lorenz.truth | {"y": {"x*rho": 1, "y": -1, "x*z": -1}}, 1e-5)


@pytest.mark.parametrize("level", [0, 0.05])
def test_second_order(integrate, check, level):
    xs = integrate(
        lambda t, s: [s[1], 2 * (1 - s[0] ** 2) * s[1] - s[0]], [0.1, 0], 2 * TS
    )
    noisy = xs[:, 0] + level * np.random.default_rng(0).normal(size=1000)
    model = jsi.identify(noisy, 2 * TS, order=2, names="x")
    check(model, {"x": {"x'": 1}, "x'": {"x": -1, "x'": 2, "x^2*x'": -2}}, level + 1e-5)
    assert str(model).startswith("x'' = ")
    assert model.score(xs[:, 0], 2 * TS) > 0.99
    if not level:
        solver = lambda G, y: jsi.sparse.stlsq(G, y, 0.05)  # noqa: E731
        check(
            jsi.identify(noisy, 2 * TS, order=2, names="x", solver=solver),
            model.as_dict(),
            1e-4,
        )


def test_second_order_with_no_linear_term_in_the_library(integrate, check):
    xs = integrate(lambda t, s: [s[1], -9 * np.sin(s[0])], [0, 7], TS)
    model = jsi.identify(
        xs[:, 0] % (2 * np.pi), TS, order=2, library=Fourier(2), names="a", angles="a"
    )
    check(model, {"a": {"a'": 1}, "a'": {"sin(a)": -9}}, 1e-6)


@pytest.fixture(scope="module")
def driven():
    us, ys = np.random.default_rng(0).normal(size=1100), np.zeros(1100)
    for k in range(2, 1100):
        ys[k] = (
            1.2 * ys[k - 1]
            - 0.5 * ys[k - 2]
            + 0.3 * us[k]
            + 0.1 * us[k - 1] * ys[k - 2]
        )
    return ys, us


@pytest.mark.parametrize("level", [0, 0.05])
def test_lags_and_a_forecast(driven, check, level):
    ys, us = driven
    seen = ys[:1000] + level * np.random.default_rng(1).normal(size=1000)
    model = jsi.identify_map(
        seen,
        library=Polynomial(2),
        inputs=us[:1000],
        lags=2,
        names="y",
        input_names="u",
    )
    truth = {"y": 1.2, "y[-1]": -0.5, "u[+1]": 0.3, "y[-1]*u": 0.1}
    check(model, {"y": truth, "y[-1]": {"y": 1}}, level + 1e-9)
    np.testing.assert_allclose(
        model.forecast(ys[:1000], 100, us), ys[1000:], atol=level + 1e-9
    )
    assert model.score(ys, inputs=us) > 0.999
    for arguments, message in [
        ((ys[:1], 5, us[:6]), "at least 2"),
        ((ys[:10], 5), "`inputs`"),
        ((ys[:10], 5, us[:5]), "must cover"),
        (([1, np.nan], 5, us[:7]), "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.forecast(*arguments)


def test_terms_forced_in_and_out(lorenz):
    prior = jsi.Prior(include={"x": ["z^2"]}, exclude={"y": ["y"]})
    found = jsi.identify(lorenz.noisy(0.05), 0.01, names=XYZ, prior=prior).as_dict()
    assert 0 < abs(found["x"]["z^2"]) < 0.01
    assert "y" not in found["y"]


@pytest.mark.parametrize("measured", [False, True])
def test_known_coefficients_and_constraints(lorenz, lorenz_rates, check, measured):
    prior = jsi.Prior(
        known={"y": {"y": -1}},
        constraints=[
            ({("x", "x"): 1, ("x", "y"): 1}, 0),
            ({("y", "x*z"): 1, ("z", "x*y"): 1}, 0),
            ({("x", "x"): 3, ("y", "y"): 3, ("z", "z"): 3}, -41),
        ],
    )
    if measured:
        rates = lorenz_rates(0, lorenz.xs.T).T + lorenz.noisy(0.1) - lorenz.xs
        model = jsi.identify(lorenz.xs, derivatives=rates, names=XYZ, prior=prior)
    else:
        model = jsi.identify(lorenz.noisy(0.05), 0.01, names=XYZ, prior=prior)
    check(model, lorenz.truth, 0.01)
    found = model.as_dict()
    assert found["y"]["y"] == -1
    assert found["x"]["x"] == pytest.approx(-found["x"]["y"], rel=1e-12)
    assert found["y"]["x*z"] == pytest.approx(-found["z"]["x*y"], rel=1e-12)
    assert found["x"]["x"] + found["z"]["z"] == pytest.approx(-38 / 3, rel=1e-12)
    assert model.standard_errors[1, 2] == 0
    assert model.standard_errors[0, 1] == pytest.approx(model.standard_errors[2, 3])


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"include": {"w": ["x"]}}, "equation 'w'"),
        ({"exclude": {"x": ["y*x"]}}, r"term 'y\*x'"),
        ({"include": {"x": ["y"]}, "exclude": {"x": "y"}}, "more than one"),
        ({"known": {"x": {"y": np.nan}}}, "not finite"),
        ({"known": {"x": {"y": 1j}}}, "complex"),
        (
            {"known": {"x": {"y": 1}}, "constraints": [({("x", "y"): 1}, 2)]},
            "contradicts",
        ),
    ],
)
def test_a_bad_prior_is_refused(lorenz, prior, message):
    with pytest.raises(ValueError, match=message):
        jsi.identify(lorenz.xs, 0.01, names=XYZ, prior=jsi.Prior(**prior))
