"""PDEs on periodic grids, against closed forms and SciPy."""

import diffrax
import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxsysid as jsi
from jaxsysid.systems import (
    Burgers,
    KdV,
    KuramotoSivashinsky,
    NavierStokes,
    ReactionDiffusion,
)

TS = np.linspace(0, 2, 5)


def slope(field, length, order=1, axis=-1):
    size = field.shape[axis]
    k = 2j * np.pi * np.fft.fftfreq(size, length / size)
    turned = np.fft.fft(np.moveaxis(field, axis, -1)) * k**order
    return np.moveaxis(np.fft.ifft(turned).real, -1, axis)


def cole_hopf(viscosity, ts, x):
    heat = 0.8 * np.exp(-viscosity * ts)[:, None]
    return 2 * viscosity * heat * np.sin(x) / (1 + heat * np.cos(x))


def test_burgers_follows_the_cole_hopf_solution():
    system = Burgers(viscosity=0.5, length=2 * np.pi)
    exact = cole_hopf(0.5, TS, *system.grid(128))
    run = jsi.simulate(system, exact[0], TS)
    np.testing.assert_allclose(run.xs, exact, atol=1e-7)


def test_a_blow_up_raises_and_names_its_time():
    system = Burgers(viscosity=-0.5, length=2 * np.pi)
    with pytest.raises(RuntimeError, match=r"blew up at t = 0\.0"):
        jsi.simulate(system, np.sin(*system.grid(128)), TS)


def test_a_stiff_equation_takes_few_steps_and_matches_an_implicit_solver():
    system = KuramotoSivashinsky(length=22)
    (x,) = system.grid(128)
    start = np.cos(2 * np.pi * x / 22) + 0.5 * np.sin(6 * np.pi * x / 22)
    # Explicit steps would number over 100,000.
    run = jsi.simulate(system, start, TS, max_steps=200)

    def rates(_, u):
        return -u * slope(u, 22) - slope(u, 22, 2) - slope(u, 22, 4)

    exact = solve_ivp(rates, (0, 2), start, "Radau", TS, rtol=1e-8, atol=1e-8).y.T
    np.testing.assert_allclose(run.xs, exact, atol=1e-6)


def test_navier_stokes_gives_the_curl_of_the_vorticity_equation():
    system = NavierStokes(viscosity=0.03, drag=0.2, length=5)
    state = np.asarray(system.random_state(jax.random.key(0), 32))
    rate = np.asarray(jax.jit(system.__call__)(0, state))

    def curl(field):
        return slope(field[1], 5, axis=0) - slope(field[0], 5, axis=1)

    w = curl(state)
    expected = -0.2 * w
    for axis in range(2):
        expected += 0.03 * slope(w, 5, 2, axis) - state[axis] * slope(w, 5, 1, axis)
    np.testing.assert_allclose(curl(rate), expected, atol=1e-10)
    for field in (state, rate):
        divergence = slope(field[0], 5, axis=0) + slope(field[1], 5, axis=1)
        np.testing.assert_allclose(divergence, 0, atol=1e-11)
    assert state.std() == pytest.approx(1)


def test_reaction_diffusion_keeps_a_plane_wave():
    system = ReactionDiffusion(beta=0.7, length=2 * np.pi)
    x, y = np.ix_(*system.grid(16))
    square = 1 - 0.1 * 5
    wave = square**0.5 * np.exp(1j * (x + 2 * y - 0.7 * square * TS[:, None, None]))
    run = jsi.simulate(system, {"v": wave[0].imag, "u": wave[0].real}, TS)
    np.testing.assert_allclose(run.xs[:, 0] + 1j * run.xs[:, 1], wave, atol=1e-6)


@pytest.mark.parametrize(
    ("system", "x0", "options", "error", "words"),
    [
        (Burgers(), np.ones((4, 8)), {}, ValueError, r"has shape \(points\)"),
        (NavierStokes(), np.ones((8, 8)), {}, ValueError, r"\(2, points, points\)"),
        (
            NavierStokes(),
            {"u": np.ones((8, 8))},
            {},
            ValueError,
            "must hold the fields",
        ),
        (KdV(), np.ones(8), {"inputs": np.ones(5)}, TypeError, "no `inputs`"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(system, x0, options, error, words):
    with pytest.raises(error, match=words):
        jsi.simulate(system, x0, TS, **options)


@pytest.mark.parametrize("length", [0, -1, np.nan])
def test_a_box_needs_a_length(length):
    with pytest.raises(ValueError, match="`length` must be positive"):
        KdV(length)


@pytest.mark.slow
def test_a_kdv_soliton_keeps_its_shape():
    (x,) = KdV().grid(512)
    exact = 0.75 / np.cosh(1.5**0.5 / 2 * (x - 25 - 1.5 * TS[:, None])) ** 2
    np.testing.assert_allclose(jsi.simulate(KdV(), exact[0], TS).xs, exact, atol=1e-6)


@pytest.mark.slow
def test_taylor_green_vortices_decay_at_the_viscous_rate():
    system = NavierStokes(viscosity=0.1)
    x, y = np.ix_(*system.grid(16))
    start = np.stack([np.cos(x) * np.sin(y), -np.sin(x) * np.cos(y)])
    run = jsi.simulate(system, start, TS)
    np.testing.assert_allclose(run.xs[-1], start * np.exp(-0.4), atol=1e-9)


@pytest.mark.slow
def test_sweeps_and_gradients_reach_the_parameters():
    (x,) = Burgers(length=2 * np.pi).grid(64)
    start = cole_hopf(0.5, TS, x)[0]

    def height(viscosity):
        return jsi.simulate(Burgers(viscosity, 2 * np.pi), start, TS).xs[-1, 16]

    heights = np.asarray(jax.vmap(height)(np.array([0.499, 0.5, 0.501, -1])))
    assert heights[1] == pytest.approx(cole_hopf(0.5, TS, x)[-1, 16], rel=1e-6)
    assert np.isnan(heights[3])
    difference = (heights[2] - heights[0]) / 0.002
    assert jax.grad(height)(0.5) == pytest.approx(difference, rel=1e-4)


@pytest.mark.slow
def test_another_solver_can_be_given():
    system = Burgers(viscosity=0.5, length=2 * np.pi)
    exact = cole_hopf(0.5, TS, *system.grid(64))
    run = jsi.simulate(system, exact[0], TS, solver=diffrax.Tsit5())
    np.testing.assert_allclose(run.xs, exact, atol=1e-5)
