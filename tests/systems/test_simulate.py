"""Flows. Most tests share two systems and one length of `ts`, to compile little."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import jaxsysid as jsi
from jaxsysid.systems import Lorenz, SinePower, _meter

TS = np.linspace(0, 10, 201)


class Scalar(jsi.Flow):
    """x' = gain x^power + drift + kick for 5 < t < 5.2."""

    gain: float = 0.0
    power: float = 1.0
    drift: float = 0.0
    kick: float = 0.0

    def __call__(self, t, x, u=None):
        kicked = (t > 5) & (t < 5.2)
        return self.gain * x**self.power + self.drift + self.kick * kicked


class Linear(jsi.Flow):
    matrix: np.ndarray

    def __call__(self, t, x, u=None):
        return self.matrix @ x


def exact(matrix, x0, ts):
    return np.array([expm(matrix * t) @ x0 for t in ts])


def test_saved_values_are_as_accurate_as_the_steps():
    for start in np.pi * np.array([0.5, 0.3, 0.1]):
        run = jsi.simulate(SinePower(1), start, 3 * TS)
        truth = 2 * np.arctan(np.tan(start / 2) * np.exp(-3 * TS))
        np.testing.assert_allclose(run.xs, truth, rtol=1e-10)
    assert run.names == ("theta",)
    assert run.ok
    assert run.t_end == 30


def test_lorenz_follows_scipy_from_a_list_of_integers():
    def lorenz(t, state):
        x, y, z = state
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    ts = TS / 5
    truth = solve_ivp(lorenz, (0, 2), [1, 0, 0], "DOP853", ts, rtol=3e-14, atol=1e-14)
    run = jsi.simulate(Lorenz(), [1, 0, 0], ts)
    np.testing.assert_allclose(run.xs, truth.y.T, atol=1e-9, rtol=0)
    assert run.names == ("x", "y", "z")


def test_a_long_run_does_not_run_out_of_steps():
    run = jsi.simulate(Lorenz(), [1, 0, 0], 300 * TS)
    assert 22 < np.mean(run.xs[1:, 2]) < 25


@given(st.lists(st.integers(-12, 12), min_size=5, max_size=5))
def test_accuracy_does_not_depend_on_units(exponents):
    *units, second = 10.0 ** np.array(exponents)
    # A slow pair, and a fast pair that owes it nothing.
    matrix = np.kron(np.diag([0.05, 4]), [[-0.05, 1], [-1, -0.05]])
    x0, units = np.array([1, 0, 0, 1]), np.array(units)
    scaled = Linear(matrix * np.outer(units, 1 / units) / second)
    run = jsi.simulate(scaled, x0 * units, TS * second)
    np.testing.assert_allclose(
        np.asarray(run.xs) / units, exact(matrix, x0, TS), atol=1e-10
    )


def test_a_variable_that_is_only_rounding_noise_does_not_stall_the_run():
    matrix = np.array([[0, 1, 0, 0], [-1, 0, 0, 0], [0, 3, 0, 0], [0.3, 0, -0.1, 0.0]])
    x0 = np.array([1, 0, 3, 0])
    run = jsi.simulate(Linear(matrix), x0, TS)
    np.testing.assert_allclose(run.xs, exact(matrix, x0, TS), atol=1e-10)


def test_a_front_spreads_into_exact_zeros():
    matrix = np.eye(60, k=1) + np.eye(60, k=-1) - 2 * np.eye(60)
    run = jsi.simulate(Linear(matrix), np.eye(60)[0], TS)
    np.testing.assert_allclose(run.xs[-1], expm(10 * matrix)[0], atol=1e-12)


@pytest.mark.parametrize("start", [-3.0, 1.7e9])
def test_any_start_time(start):
    ts = start + np.arange(201) / 16
    run = jsi.simulate(Scalar(gain=-1.0), 1, ts)
    np.testing.assert_allclose(run.xs, np.exp(start - ts), rtol=1e-10)
    np.testing.assert_array_equal(run.ts, ts)


def test_a_kick_is_not_missed_at_rest():
    run = jsi.simulate(Scalar(kick=1.0), 0, TS + 1)
    np.testing.assert_allclose(run.xs, np.clip(TS - 4, 0, 0.2), atol=1e-10)


@pytest.mark.parametrize(
    ("system", "truth"),
    [(Scalar(gain=60.0), np.exp(60 * TS)), (Scalar(drift=1e12), 1 + 1e12 * TS)],
)
def test_growth_is_no_blow_up(system, truth):
    np.testing.assert_allclose(jsi.simulate(system, 1, TS).xs, truth, rtol=1e-8)


@pytest.mark.parametrize(
    ("system", "time"),
    [
        (Scalar(gain=0.3, power=2.0), 10 / 3),  # to infinity
        (Scalar(gain=-0.3, power=-1.0), 5 / 3),  # to 0, at an infinite rate
        (Scalar(gain=1e-300, power=0.5, drift=-0.3), 10 / 3),  # a root of x < 0
        (Scalar(gain=np.nan), 0),
    ],
)
def test_a_blow_up_names_its_time(system, time):
    with pytest.raises(RuntimeError, match=f"blew up at t = {str(time + 20)[:8]}"):
        jsi.simulate(system, 1, TS + 20)
    run = jsi.simulate(system, 1, TS + 20, throw=False)
    assert not run.ok
    assert run.t_end == pytest.approx(time + 20, abs=1e-8)
    np.testing.assert_array_equal(np.isnan(run.xs), time < TS)
    assert run.xs[0] == 1


def test_a_tank_that_empties_is_no_blow_up():
    run = jsi.simulate(lambda t, x, u: -jnp.sqrt(jnp.maximum(x, 0)), 1, TS)
    np.testing.assert_allclose(run.xs, np.maximum(1 - TS / 2, 0) ** 2, atol=1e-10)


def test_one_failure_does_not_spoil_a_batch():
    gains, starts = np.array([-1, 0.3, -1, -1]), np.array([1, 1, np.nan, 1])
    ts = np.stack([TS, TS, TS, TS[::-1]])
    runs = jax.jit(jax.vmap(lambda a, x, t: jsi.simulate(Scalar(a, 2.0), x, t)))(
        gains, starts, ts
    )
    np.testing.assert_array_equal(runs.ok, [True, False, False, False])
    np.testing.assert_allclose(runs.xs[0], 1 / (1 + TS), rtol=1e-10)
    np.testing.assert_allclose(runs.t_end, [10, 10 / 3, 0, 10])
    np.testing.assert_array_equal(np.isnan(runs.xs[1]), TS > 10 / 3)
    assert np.isnan(runs.xs[2:]).all()


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_stiff_system_is_refused_and_then_solved_on_request(unit):
    matrix = np.diag([-1, -1e8, -1e4, -0.1]) + np.diag([1e8, 1e4, 1], k=-1)
    x0 = np.array([unit, 0, 0, 0])
    with pytest.raises(RuntimeError, match="Kvaerno5"):
        jsi.simulate(Linear(matrix), x0, TS)
    run = jsi.simulate(Linear(matrix), x0, TS, solver=diffrax.Kvaerno5())
    np.testing.assert_allclose(run.xs, exact(matrix, x0, TS), rtol=1e-6)


def test_max_steps_and_tolerances_are_obeyed():
    with pytest.raises(RuntimeError, match="more than 100 "):
        jsi.simulate(Lorenz(), [1, 0, 0], TS, max_steps=100)
    assert jsi.simulate(Lorenz(), [1, 0, 0], TS, max_steps=100, rtol=1e-2, atol=1).ok


def test_a_start_near_zero_wastes_no_steps():
    assert jsi.simulate(Lorenz(), [1, 1e-15, 1], TS / 1000, atol=1e-6, max_steps=4).ok


def test_a_real_start_turns_complex_and_observe_is_saved():
    run = jsi.simulate(
        lambda t, x, u: 2j * x, [1, 2], TS, observe=lambda x: x.sum(), atol=[0, 0]
    )
    np.testing.assert_allclose(run.xs, 3 * np.exp(2j * TS), rtol=1e-10)
    assert run.names == ("x0",)


def driven(t, x, u):
    return u[0] - x


def test_sampled_inputs_are_cubic_up_to_both_ends():
    ts = 1 + TS**1.3 / 4
    run = jsi.simulate(driven, 1, ts, inputs=ts**3 + 3 * ts**2)
    np.testing.assert_allclose(run.xs, ts**3, rtol=1e-10)


def test_a_pulse_from_a_function_is_not_missed():
    run = jsi.simulate(lambda t, x, u: 1 + u, 0, TS, inputs=lambda t: abs(t - 7) < 0.04)
    assert run.xs[-1] == pytest.approx(10.08, abs=1e-8)


def test_one_time_gives_the_start():
    np.testing.assert_array_equal(
        jsi.simulate(Lorenz(), [1, 2, 3], [5]).xs, [[1, 2, 3]]
    )


def test_other_values_compile_nothing():
    jsi.simulate(Scalar(gain=-1.0), 1, TS)
    with jax.no_tracing(True):
        jsi.simulate(
            Scalar(-2.0, 3.0), 0.5, 2 * TS + 1, rtol=1e-6, atol=1e-9, max_steps=999
        )


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
def test_derivatives_reach_closures_starts_and_times(derivative):
    def last(values):
        rate, start, end = values
        return jsi.simulate(lambda t, x, u: 1j * rate * x, start, end * TS).xs[-1].real

    truth = [-3 * 2 * np.sin(1), np.cos(1), -3 * 5 * np.sin(1)]
    found = jax.jit(derivative(last))(jnp.array([0.5, 3, 0.2]))
    np.testing.assert_allclose(found, truth, rtol=1e-8)


def test_a_batch_of_gradients_for_many_parameters():
    def total(rates):
        return (
            jsi.simulate(lambda t, x, u: -rates * x, np.ones(40), TS / 10).xs[-1].sum()
        )

    rates = np.outer(
        [0.1, 5], np.linspace(1, 2, 40)
    )  # one run ends long before the other
    np.testing.assert_allclose(
        jax.vmap(jax.grad(total))(rates), -np.exp(-rates), rtol=1e-8
    )


def test_derivatives_at_a_fixed_point():
    def swing(x0):
        return jsi.simulate(Linear(np.array([[0, 1], [-100, 0.0]])), x0, [0, 3]).xs[-1]

    truth = expm(3 * np.array([[0, 1], [-100, 0]]))
    np.testing.assert_allclose(jax.jacfwd(swing)(np.zeros(2)), truth, atol=1e-9)


def test_a_gradient_through_a_stiff_solver():
    def last(rate):
        system = Scalar(gain=-rate, drift=1.0)
        return jsi.simulate(system, 0, [0, 1], solver=diffrax.Kvaerno5()).xs[-1]

    np.testing.assert_allclose(jax.grad(last)(1e6), -1e-12, rtol=1e-6)


def test_a_long_plain_run_moves_a_progress_bar(monkeypatch):
    seen = []
    monkeypatch.setattr(
        _meter, "progress", lambda items, _: (seen.append(i) or i for i in items)
    )
    jsi.simulate(SinePower(1), np.ones(1000), TS)
    jax.effects_barrier()
    assert seen == list(range(100))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"system": Lorenz}, TypeError, r"Lorenz\(\)"),
        ({"system": "lorenz"}, TypeError, "`system`"),
        ({"system": lambda t, x, u: np.sin(x)}, TypeError, "jax.numpy"),
        ({"system": lambda t, x, u: x[:2]}, ValueError, "returns shape"),
        ({"x0": [1, 2]}, ValueError, "3 variables"),
        ({"x0": np.ones((5, 3))}, ValueError, "vmap"),
        ({"x0": [1, np.inf, 1]}, ValueError, "`x0`"),
        ({"ts": 10}, ValueError, "`ts`"),
        ({"ts": [0, 2, 1]}, ValueError, "entry 2 is 1 after 2"),
        ({"ts": [0, np.nan]}, ValueError, "`ts`"),
        ({"inputs": [1, 2]}, ValueError, "`inputs`"),
        ({"inputs": TS * np.nan}, ValueError, "`inputs`"),
        ({"observe": 0}, TypeError, "`observe`"),
        ({"observe": lambda x: jnp.zeros(2**40)}, ValueError, "GB"),
        ({"rtol": -1}, ValueError, "`rtol`"),
        ({"atol": [1, 1]}, ValueError, "`atol`"),
        ({"solver": diffrax.Euler()}, TypeError, "adaptive"),
        ({"solver": "Radau"}, TypeError, "Kvaerno5"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        jsi.simulate(**{"system": Lorenz(), "x0": [1, 1, 1], "ts": TS} | change)
