import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from jaxsysid.analysis import bifurcation
from jaxsysid.systems import Duffing, Logistic, Lorenz


def _lorenz(rho):
    return Lorenz(rho=rho)


def _events(rho, event):
    def rates(t, state):
        x, y, z = state
        return [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]

    event.direction = 1
    run = solve_ivp(
        rates, (0, 6), [1, 1, 1], "DOP853", events=event, rtol=1e-12, atol=1e-12
    )
    return run.y_events[0][run.t_events[0] > 3]


def test_orbit_diagram_matches_a_plain_loop_across_batches():
    rs = np.linspace(2.5, 4.2, 300)
    diagram = bifurcation(Logistic, rs, 0.3, [0, 20], points=4)
    xs = [np.full(300, 0.3)]
    with np.errstate(over="ignore"):
        for _ in range(20):
            xs.append(rs * xs[-1] * (1 - xs[-1]))
    bounded, escaped = rs <= 4, np.isinf(xs[-1])
    np.testing.assert_allclose(
        diagram.points[bounded].T, np.array(xs)[-4:, bounded], atol=1e-9
    )
    assert escaped.sum() > 10
    assert diagram.escaped[escaped].all()
    assert not diagram.escaped[bounded].any()
    assert np.isnan(diagram.points[escaped]).all()
    assert "300 values" in str(diagram)


def test_maxima_match_scipy():
    rhos = [0.5, 14, 28, 160]
    diagram = bifurcation(_lorenz, rhos, [1, 1, 1], [0, 6], variable="z", rtol=1e-11)
    for rho, states in zip(rhos[1:], diagram.states[1:], strict=True):
        truth = _events(rho, lambda t, s: 8 / 3 * s[2] - s[0] * s[1])
        np.testing.assert_allclose(states[: len(truth)], truth, rtol=1e-6)
        assert np.isnan(states[len(truth) :]).all()
    assert 0 < diagram.points[0, 0] < 1e-2  # with no maxima, the final state


@pytest.mark.slow
def test_sections_match_scipy():
    diagram = bifurcation(
        _lorenz, [28], [1, 1, 1], [0, 6], section=lambda t, x: x[2] - 27, points=3
    )
    np.testing.assert_allclose(
        diagram.states[0], _events(28, lambda t, s: s[2] - 27)[-3:], rtol=1e-6
    )


@pytest.mark.slow
def test_a_stroboscopic_section_shows_period_doubling():
    diagram = bifurcation(
        lambda gamma: Duffing(gamma=gamma),
        [0.2, 0.28, 0.29],
        [1, 0],
        [0, 2000],
        section=lambda t, x: jnp.sin(1.2 * t),
        points=16,
    )
    assert [len(np.unique(row.round(3))) for row in diagram.points] == [1, 2, 4]


def test_failed_runs_are_marked_and_do_not_hold_up_the_sweep():
    def family(kind):
        def rates(t, x, u):
            r, turned = jnp.sqrt(x @ x), jnp.stack([-x[1], x[0]])
            cycle, blow_up, growth = (1 - r) * x + turned, r * x, x
            spiral, stiff = x + r * turned, -1e9 * (x - jnp.cos(t))
            return jnp.stack([cycle, blow_up, growth, spiral, stiff])[kind.astype(int)]

        return rates

    diagram = bifurcation(family, range(5), [0.5, 0], [0, 100])
    assert diagram.escaped.tolist() == [False, True, True, True, False]
    assert diagram.stalled.tolist() == [False, False, False, False, True]
    np.testing.assert_allclose(diagram.points[0, :8], 1, rtol=1e-7)
    assert np.isnan(diagram.states[1:]).all()


def test_a_batch_of_diagrams():
    def run(x0):
        return bifurcation(Logistic, [2.5], x0, [0, 100], points=1)

    diagrams = jax.jit(jax.vmap(run))(np.array([0.3, np.nan]))
    np.testing.assert_allclose(diagrams.points[:, 0, 0], [0.6, np.nan])
    assert diagrams.status.ok.tolist() == [True, False]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"family": Logistic()}, TypeError, "function from one number"),
        ({"family": lambda r: Logistic(max(r, 1))}, TypeError, "jnp.where"),
        ({"values": [1, np.nan]}, ValueError, "finite"),
        ({"values": 3}, ValueError, "must list"),
        ({"variable": "y"}, ValueError, "variables are x"),
        ({"section": lambda t, x: x}, TypeError, "for a flow"),
        ({"transient": 1}, ValueError, "share"),
        ({"ts": [0, 0.5]}, ValueError, "whole numbers"),
        ({"points": 10**12}, ValueError, "GB"),
    ],
)
def test_bad_arguments(change, error, words):
    arguments = {"family": Logistic, "values": [3], "x0": 0.3, "ts": [0, 9]}
    with pytest.raises(error, match=words):
        bifurcation(**arguments | change)
