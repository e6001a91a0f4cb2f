"""`refine` on flows. Each shape takes seconds to compile, so the tests share them."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import least_squares

import jaxsysid as jsi
from jaxsysid.equations import FlowModel
from jaxsysid.features import Custom, Fourier, Polynomial
from jaxsysid.systems import Lorenz

TRUTH = np.array([10, 28, 8 / 3])
ROUGH = Lorenz(7, 22, 2)
SIZE = 800


def values(system):
    return np.array(jax.tree.leaves(system))


@pytest.fixture(scope="module")
def record(lorenz):
    """16 time units, over which an error grows a million times."""
    ts, xs = lorenz.ts[: 2 * SIZE : 2], lorenz.xs[: 2 * SIZE : 2]
    return dataclasses.replace(lorenz, ts=ts, xs=xs)


@pytest.fixture(scope="module")
def fitted(record):
    return jsi.refine(ROUGH, record.noisy(0.1), record.ts, report=True)


def test_clean_chaos_gives_the_exact_parameters(record):
    found = jsi.refine(ROUGH, record.xs, 0.02)
    assert type(found) is Lorenz
    assert values(found) == pytest.approx(TRUTH, rel=1e-7)


def test_noisy_chaos_is_followed_by_one_free_run(record, fitted):
    found, report = fitted
    errors = values(report.standard_errors)
    assert report.ok and report.horizon == np.inf
    assert (abs(values(found) - TRUTH) < 3 * errors).all()
    assert (errors < 0.01 * TRUTH).all()
    assert (
        (report.states - record.xs).std(axis=0) < 0.02 * record.xs.std(axis=0)
    ).all()


def test_units_do_not_matter(record, fitted):
    units, minute = np.array([1e-6, 1.0, 1e5]), 60.0

    class Rescaled(jsi.Flow):
        inner: Lorenz

        def __call__(self, t, x, u=None):
            return self.inner(t, x / units) * units / minute

    xs, ts = record.noisy(0.1) * units, record.ts * minute + 1e4
    found = jsi.refine(Rescaled(ROUGH), xs, ts)
    assert values(found) == pytest.approx(values(fitted[0]), rel=1e-6)


def test_trials_uneven_times_gaps_nan_and_outliers(lorenz):
    rng = np.random.default_rng(1)
    xs = lorenz.noisy(0.02)
    xs[rng.random(xs.shape) < 0.005] += 80
    xs[rng.random(xs.shape) < 0.05] = np.nan
    rows = np.sort(rng.choice(np.r_[:700, 1200:2000], SIZE, replace=False))
    trials = rows[500:], rows[:500]
    data, t = ([each[rows] for rows in trials] for each in (xs, lorenz.ts))
    assert values(jsi.refine(ROUGH, data, t)) == pytest.approx(TRUTH, rel=0.004)


def test_one_measured_state_gives_the_parameters_and_the_other_states(record):
    xs = record.noisy(0.02)
    found, report = jsi.refine(ROUGH, xs[:, 1], record.ts, names="y", report=True)
    assert values(found) == pytest.approx(TRUTH, rel=0.005)
    assert abs(report.states - record.xs).max() < 0.5
    xs[:, [0, 2]] = np.nan
    assert values(jsi.refine(ROUGH, xs, record.ts)) == pytest.approx(values(found))


def test_an_imposed_horizon_is_kept(record):
    found, report = jsi.refine(ROUGH, record.noisy(0.1), 0.02, horizon=0.5, report=True)
    assert report.horizon == pytest.approx(0.5)
    assert values(found) == pytest.approx(TRUTH, rel=0.03)


def test_a_wrong_model_is_not_bent_to_follow_chaos(record, integrate, lorenz_rates):
    xs = integrate(
        lambda t, s: lorenz_rates(t, s) + 3 * np.sin(np.array([7, 11, 13]) * t),
        record.xs[0],
        record.ts,
    )
    found, report = jsi.refine(ROUGH, xs, record.ts, report=True)
    assert report.ok and report.horizon < 1
    assert values(found) == pytest.approx(TRUTH, rel=0.02)


def test_running_out_of_steps_is_said(record):
    with pytest.warns(RuntimeWarning, match="did not converge"):
        found = jsi.refine(ROUGH, record.noisy(0.1), 0.02, max_steps=1, horizon=0.02)
    assert (abs(values(found) - TRUTH) < abs(values(ROUGH) - TRUTH)).all()


def test_a_system_that_cannot_run_is_refused(record):
    with pytest.raises(ValueError, match="infinite or NaN"):
        jsi.refine(Lorenz(np.nan), record.xs, 0.02)
    with pytest.raises(ValueError, match="infinite or NaN"):
        jsi.refine(Lorenz(10, 28, -1e5), record.xs, 0.02)


class Sine(eqx.Module):
    omega: jax.Array

    def __call__(self, x):
        return jnp.sin(self.omega * x[0])


def test_a_parameter_inside_a_term_with_inputs(integrate):
    ts = 0.05 * np.arange(400)
    xs = integrate(
        lambda t, x: (2 + 0.5 * x) * np.sin(1.3 * x) - x + 3 * np.cos(t), [0.0], ts
    )
    waves = Custom({"wave": Sine(np.array(1.0))})
    basis = (Polynomial(1) + Polynomial(1) * waves).bind(["x"], ["u"])
    start = {"x": -0.7, "u": 2.0, "wave": 1.0, "x*wave": 0.1}
    model = FlowModel(np.array([[start.get(term, 0) for term in basis.terms]]), basis)
    found = jsi.refine(model, xs, ts, inputs=np.cos(ts))
    truth = {"x": -1, "u": 3, "wave": 2, "x*wave": 0.5}
    assert found.as_dict()["x"] == pytest.approx(truth, rel=1e-5)
    assert found.basis([1.0], [0.0])[basis.terms.index("wave")] == pytest.approx(
        np.sin(1.3), rel=1e-5
    )


def test_lynx_and_hare(public_data, integrate):
    table = np.loadtxt(
        public_data / "data/hudson-bay-lynx-hare.csv", delimiter=",", skiprows=3
    )
    ts, xs = table[:, 0], table[:, 1:]
    model = jsi.identify(xs, ts, library=Polynomial(2), names=["L", "H"])
    found, report = jsi.refine(model, xs, ts, report=True)
    terms = found.as_dict()
    assert terms["L"] == pytest.approx({"L": -0.80, "L*H": 0.024}, rel=0.25)
    assert terms["H"] == pytest.approx({"H": 0.55, "L*H": -0.028}, rel=0.25)
    assert ((found.standard_errors > 0) == (model.coefficients != 0)).all()
    assert not np.array_equal(found.standard_errors, model.standard_errors)

    # The same weighted fit by single shooting in SciPy.
    def residuals(p):
        path = integrate(lambda t, x: x * (p[[0, 2]] + p[[1, 3]] * x[::-1]), p[4:], ts)
        return ((path - xs) / (report.states - xs).std(axis=0)).ravel()

    ours = found.coefficients[found.coefficients != 0]
    reference = least_squares(residuals, np.r_[ours, xs[0]], x_scale="jac")
    assert ours == pytest.approx(reference.x[:4], rel=0.01)
    variances = np.linalg.inv(reference.jac.T @ reference.jac).diagonal()[:4]
    errors = found.standard_errors[found.coefficients != 0]
    assert errors == pytest.approx(np.sqrt(variances * 42 / 36), rel=0.3)


@pytest.mark.slow
def test_a_second_order_model_from_positions_alone(public_data):
    table = np.loadtxt(
        public_data / "data/single_pendulum.csv", delimiter=",", skiprows=1
    )
    ts, angles = table[::10, 0], table[::10, 1]
    model = jsi.identify(angles, ts, library=Polynomial(1) + Fourier(1), order=2)
    assert jsi.refine(model, angles, ts).as_dict()["x0'"] == {
        "x0'": pytest.approx(-0.06, rel=0.1),
        "sin(x0)": pytest.approx(64.1, rel=0.01),
    }


@pytest.mark.slow
def test_a_flow_under_jit_and_vmap(lorenz):
    batch = np.stack([lorenz.noisy(0.02, seed)[:500] for seed in range(2)])
    fit = jax.jit(jax.vmap(lambda xs: jsi.refine(Lorenz(8, 24, 2.2), xs, 0.01).rho))
    np.testing.assert_allclose(fit(batch), 28, rtol=2e-3)


class DoublePendulum(jsi.Flow):
    large: jax.Array
    friction: jax.Array

    def __call__(self, t, x, u=None):
        (a, g1, b, g2), (c, k1, k2) = self.large, self.friction
        cos, sin, slip = jnp.cos(x[0] - x[1]), jnp.sin(x[0] - x[1]), x[2] - x[3]
        upper = g1 * jnp.sin(x[0]) - a * x[3] ** 2 * sin - c * x[2] - k1 * slip
        lower = g2 * jnp.sin(x[1]) + b * x[2] ** 2 * sin + k2 * slip
        pulls = jnp.stack([upper - a * cos * lower, lower - b * cos * upper])
        return jnp.concatenate([x[2:], pulls / (1 - a * b * cos**2)])


def test_double_pendulum(public_data):
    table = np.loadtxt(
        public_data / "data/double_pendulum.csv", delimiter=",", skiprows=1
    )[::10]
    rough = DoublePendulum(np.array([0.4, 50, 0.7, 60]), np.zeros(3))
    found = jsi.refine(rough, table[:, 1:], table[:, 0])
    assert found.large == pytest.approx([0.491, 58.96, 0.882, 50.11], rel=0.01)
