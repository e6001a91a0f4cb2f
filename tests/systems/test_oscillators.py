import os
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.integrate import solve_ivp

import jaxsysid as jsi
from jaxsysid.systems import Daido, Kuramoto, _coupling, _signs, order_parameter

KEY = jax.random.key(0)
SIZE, RANK = 301, 270  # neither fills its last tile, and both take two loops


@pytest.fixture(scope="module")
def glass():
    return Daido.random(KEY, size=SIZE, rank=RANK, strength=1.75)


def rate(omega, weights, theta):
    return omega + (weights * np.sin(theta[None] - theta[:, None])).sum(axis=1)


def shapes(size, rank):
    return jax.eval_shape(lambda: Daido.random(KEY, size=size, rank=rank, strength=1))


def test_the_generator_is_splitmix64():
    words = _signs.draw_tiles(np.array([1234567], np.uint64), np.arange(2))
    assert words.tolist() == [6457827717110365317, 3203168211198807973]


def test_the_matrix_is_a_signed_sum_of_independent_signs(glass):
    counts = SIZE * np.asarray(glass.coupling.matrix())
    np.testing.assert_allclose(counts, 2 * np.round(counts.T / 2), atol=1e-12)
    assert not counts.diagonal().any()
    assert counts.std() == pytest.approx(np.sqrt(RANK), rel=0.02)
    values = np.linalg.eigvalsh(counts)
    assert (values > 1e-6).sum() == (values < -1e-6).sum() == RANK // 2


def test_every_form_and_kernel_is_the_same_matrix(monkeypatch):
    def draw():
        return jax.jit(lambda: _coupling.random_coupling(KEY, SIZE, RANK))()

    stored = draw()
    monkeypatch.setattr(_coupling, "_STORED_LIMIT", 0)
    regenerated = draw()
    monkeypatch.setattr(_coupling, "_DENSE_LIMIT", np.inf)
    low_rank = draw()
    assert isinstance(stored.signs, _coupling.Stored)
    assert isinstance(regenerated.signs, _coupling.Regenerated)
    signs = np.asarray(low_rank.signs)
    matrix = signs.T * (-1.0) ** np.arange(1, RANK + 1) @ signs / SIZE
    x = np.random.default_rng(0).normal(size=(SIZE, 2))
    for form in stored, regenerated, low_rank:
        np.testing.assert_allclose(form.matrix(), matrix, atol=1e-15)
        np.testing.assert_allclose(form @ x, matrix @ x, atol=1e-13)
    for kernel in _coupling._on_cpu, _coupling._on_gpu:
        np.testing.assert_allclose(
            jax.jit(kernel)(regenerated, x), matrix @ x, atol=1e-13
        )


def test_a_batch_of_states_follows_scipy_and_is_held_once(glass):
    ts = np.linspace(0, 4, 2001)
    starts = glass.ordered_states()
    run = (
        jax.jit(jax.vmap(lambda x0: jsi.simulate(glass, x0, ts)))
        .lower(starts)
        .compile()
    )
    memory = run.memory_analysis()
    assert memory.temp_size_in_bytes < 0.5 * memory.output_size_in_bytes
    runs = run(starts)
    assert runs.names[:2] == ("theta0", "theta1")
    weights, omega = 1.75 * np.asarray(glass.coupling.matrix()), np.asarray(glass.omega)
    truth = solve_ivp(
        lambda t, x: rate(omega, weights, x),
        (0, 4),
        starts[1],
        "DOP853",
        ts,
        rtol=1e-13,
        atol=1e-13,
    )
    assert np.sqrt(np.mean((runs.xs[1] - truth.y.T) ** 2)) < 5e-10


def test_states_share_each_pass_over_the_signs(glass):
    program = jax.make_jaxpr(jax.vmap(lambda x: glass(0, x)))(np.zeros((3, SIZE)))
    assert f"f64[{SIZE},6]" in str(program)


def test_accuracy_does_not_loosen_as_phases_grow():
    # Adler's equation φ' = 2 − sin φ has the period 2π/√3.
    pair = Kuramoto([1000, 1002], [[0, 0], [1, 0]])
    run = jsi.simulate(pair, [0, 0], np.arange(20) * 2 * np.pi / np.sqrt(3))
    np.testing.assert_allclose(
        np.diff(run.xs)[:, 0], 2 * np.pi * np.arange(20), atol=2e-8, rtol=0
    )


def test_gradients_for_strength_and_frequencies(glass):
    def coherence(parameters):
        varied = Daido(parameters[1:], parameters[0], glass.coupling)
        return jsi.simulate(varied, np.zeros(SIZE), [0, 1], observe=order_parameter).xs[
            1
        ]

    point = np.concatenate([[1.75], glass.omega])
    gradient = jax.jit(jax.grad(coherence))(point)
    for direction in (
        np.eye(SIZE + 1)[0],
        np.random.default_rng(0).normal(size=SIZE + 1),
    ):
        change = coherence(point + 1e-5 * direction) - coherence(
            point - 1e-5 * direction
        )
        assert gradient @ direction == pytest.approx(float(change) / 2e-5, rel=1e-6)


def test_an_ensemble_matches_the_published_decay_and_floor():
    def run(key):
        glass = Daido.random(key, size=500, rank=500, strength=1.75)
        ts = [0, 0.5, 1, 2, 15]
        return jsi.simulate(
            glass, np.zeros(500), ts, observe=order_parameter, atol=1e-4
        ).xs

    r = jax.jit(lambda keys: jax.lax.map(run, keys, batch_size=4))(
        jax.random.split(KEY, 32)
    )
    error = r.std(axis=0)[1:] / np.sqrt(32)
    published = np.array([0.8138, 0.4321, 0.1271, np.sqrt(np.pi / 2000)])
    assert (abs(r.mean(axis=0)[1:] - published) < 3 * error).all()


def test_frequencies_and_ordered_states():
    for name, quartile in ("normal", 0.6745), ("lorentzian", 1):
        glass = Daido.random(KEY, size=20000, rank=2, strength=1, frequencies=name)
        assert glass.omega[15000] == pytest.approx(quartile, rel=0.05)
    states = np.asarray(glass.ordered_states())
    winding = 2 * np.pi * np.arange(1, 20001) / 20000 - np.pi
    np.testing.assert_allclose(states, [0 * winding, winding, -winding], atol=1e-14)
    np.testing.assert_allclose(order_parameter(states), [1, 0, 0], atol=1e-14)


def test_the_local_field(glass):
    theta = np.linspace(0, 9, SIZE)
    truth = 1.75 * np.asarray(glass.coupling.matrix()) @ np.exp(1j * theta)
    np.testing.assert_allclose(glass.local_field(theta), truth, atol=1e-13)


@pytest.mark.parametrize(("size", "rank"), [(10**5, 10**5), (10**6, 2), (32768, 32768)])
def test_one_large_evaluation_needs_under_a_gigabyte(size, rank):
    glass = shapes(size, rank)
    program = jax.jit(lambda glass: glass(0, glass.omega)).lower(glass).compile()
    memory = program.memory_analysis()
    assert memory.argument_size_in_bytes + memory.temp_size_in_bytes < 0.5e9


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, None])
def test_kuramoto_on_a_directed_network(form):
    rng = np.random.default_rng(0)
    omega, theta = rng.normal(size=(2, 7))
    weights = rng.normal(size=(7, 7)) * (rng.random((7, 7)) < 0.4)
    system = Kuramoto(omega, form and form(weights), strength=2)
    weights = weights if form else np.full((7, 7), 1 / 7)
    np.testing.assert_allclose(system.coupling.matrix(), weights)
    np.testing.assert_allclose(
        jax.jit(lambda s: s(0, theta))(system), rate(omega, 2 * weights, theta)
    )


LOWER_FOR_CUDA = """
import jax, numpy as np, jaxsysid as jsi
from jaxsysid.systems import *

def glass(size, rank):
    def run(key, strength):
        system = Daido.random(key, size=size, rank=rank, strength=strength)
        one = lambda x0: jsi.simulate(system, x0, [0, 1], observe=order_parameter).xs
        return jax.vmap(one)(system.ordered_states()).sum()
    return run

def others(key, strength):
    crowd = MeanField(strength)
    return (
        crowd(0, crowd.state(0)),
        lie_generator(Kuramoto([0, 1], np.ones((2, 2)), strength), 2).matrix,
        jsi.simulate(Henon(strength), [0, 0], [0, 5]).xs,
    )

gradient = jax.grad(glass(10**5, 10**5), 1)
for job in glass(10**6, 2), glass(10**4, 10**4), gradient, others:
    jax.export.export(jax.jit(job), platforms=["cuda"])(jax.random.key(0), 1.0)
"""


def test_every_kernel_lowers_for_cuda():
    # Diffrax's run-time checks are callbacks, which cannot be exported, and Equinox
    # reads the switch that removes them when it is imported.
    environment = os.environ | {"EQX_ON_ERROR": "nan", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", LOWER_FOR_CUDA], env=environment, check=True)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: Daido.random(KEY, size=9, rank=3, strength=1), "even"),
        (lambda: Daido.random(KEY, size=0, rank=2, strength=1), "`size`"),
        (lambda: Daido.random(KEY, size=10**12, rank=2, strength=1), "GB"),
        (lambda: Daido.random(KEY, size=9, rank=2, strength=[1, 2]), "`strength`"),
        (
            lambda: Daido.random(KEY, size=9, rank=2, strength=1, frequencies="flat"),
            "normal",
        ),
        (lambda: Daido.random(0, size=9, rank=2, strength=1), "jax.random.key"),
        (lambda: Daido([1, 2], 1, Kuramoto([1]).coupling), "`omega`"),
        (lambda: shapes(10**7, 2).coupling.matrix(), "GB"),
        (lambda: Kuramoto([0, 1], np.ones((3, 3))), "`weights`"),
        (lambda: jsi.simulate(Kuramoto([0, 1]), np.zeros((3, 2)), [0, 1]), "vmap"),
        (lambda: order_parameter(1.0), "`theta`"),
    ],
)
def test_bad_arguments_are_named(job, message):
    with pytest.raises((ValueError, TypeError), match=message):
        job()
