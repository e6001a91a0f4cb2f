import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsysid as jsi
from jaxsysid.systems import Henon


class Accumulator(jsi.Map):
    def __call__(self, t, x, u=None):
        return x + t * u[0]


def henon(steps, a=1.4):
    orbit = [(0.1, 0.2)]
    for _ in range(steps):
        x, y = orbit[-1]
        orbit.append((1 - a * x * x + y, 0.3 * x))
    return np.array(orbit)


@pytest.mark.parametrize("ts", [np.arange(20), [7, 8, 17, 18, 26], [3.0, 9.0], [4]])
def test_any_increasing_steps(ts):
    run = jsi.simulate(Henon(), [0.1, 0.2], ts)
    rows = np.asarray(ts, int) - int(ts[0])
    np.testing.assert_allclose(run.xs, henon(19)[rows], atol=1e-11)
    assert run.names == ("x", "y")
    assert run.ts.dtype == np.int64
    assert run.t_end == ts[-1]


def test_inputs_are_held_and_the_map_sees_its_step():
    held = jsi.simulate(Accumulator(), 0, [1, 2, 5], inputs=[10, 100, 1000])
    np.testing.assert_array_equal(held.xs, [0, 10, 910])
    called = jsi.simulate(Accumulator(), 0, [1, 2, 5], inputs=lambda t: t)
    np.testing.assert_array_equal(called.xs, [0, 1, 30])


def test_an_escape_is_seen_even_when_observe_hides_it():
    last = np.isfinite(henon(19, a=5)).all(axis=1).sum() - 1
    job = Henon(a=5), [0.1, 0.2], np.arange(20)
    with pytest.raises(RuntimeError, match=f"blew up at t = {last}:"):
        jsi.simulate(*job)
    run = jsi.simulate(*job, observe=jnp.tanh, throw=False)
    assert not run.ok
    assert run.t_end == last
    np.testing.assert_array_equal(np.isnan(run.xs[:, 0]), np.arange(20) > last)


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
def test_derivatives_with_traced_steps(derivative):
    def last(a, ts):
        return jsi.simulate(Henon(a), [0.1, 0.2], ts).xs[-1, 0]

    truth = henon(9, 1.4 + 1e-30j)[-1, 0].imag * 1e30
    assert jax.jit(derivative(last))(1.4, np.array([0, 2, 9])) == pytest.approx(truth)


def test_a_gradient_for_many_parameters():
    class Scaling(jsi.Map):
        factors: np.ndarray

        def __call__(self, t, x, u=None):
            return self.factors * x

    def total(factors):
        return jsi.simulate(Scaling(factors), np.ones(50), [0, 2, 7]).xs.sum()

    factors = np.linspace(0.5, 1.5, 50)
    np.testing.assert_allclose(jax.grad(total)(factors), 2 * factors + 7 * factors**6)


def test_a_map_refuses_fractions_and_tolerances():
    with pytest.raises(ValueError, match="whole numbers"):
        jsi.simulate(Henon(), [0, 0], [0, 0.5])
    with pytest.raises(TypeError, match="rtol"):
        jsi.simulate(Henon(), [0, 0], [0, 1], rtol=1e-3)
