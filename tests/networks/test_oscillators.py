"""`from_oscillators`. Most records have one shape, so that they share a program."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsysid as jsi
from jaxsysid.features import Fourier, Polynomial, Time
from jaxsysid.networks import couple, from_oscillators, score

SIZE = 25
LORENZ = {
    "x0": {"x0": -10, "x1": 10},
    "x1": {"x0": 28, "x1": -1, "x0*x2": -1},
    "x2": {"x2": -8 / 3, "x0*x1": 1},
}


def noisy(xs, level, seed=0):
    spread = xs.std(axis=0, keepdims=True) if xs.shape[2] > 1 else np.pi / np.sqrt(3)
    return xs + level * spread * np.random.default_rng(seed).normal(size=xs.shape)


def assert_exact(network, weights, rtol=1e-3):
    np.testing.assert_array_equal(network.adjacency, weights != 0)
    np.testing.assert_allclose(network.weights, weights, rtol=rtol)
    assert not network.doubts


@pytest.fixture(scope="module")
def lorenz(graph, oscillators):
    sizes = np.random.default_rng(0).uniform(0.5, 1.5, (SIZE, SIZE))
    return oscillators("lorenz", graph("directed", SIZE) * sizes)


def test_a_directed_weighted_network_and_its_nodes_equations(lorenz):
    weights, xs, rates, step = lorenz
    network = from_oscillators(xs, step)
    assert_exact(network, weights)
    matrices = np.zeros((SIZE, SIZE, 3, 3))
    matrices[..., 0, 0] = weights
    np.testing.assert_allclose(network.couplings, matrices, rtol=1e-3)
    for node in (0, SIZE - 1):
        found = network.model.node(node).as_dict()
        assert found == {k: pytest.approx(v, rel=1e-4) for k, v in LORENZ.items()}
    np.testing.assert_allclose(network.model(0, xs[7]), rates[7], atol=1e-3)
    assert "x0 in x0' (100)" in str(network)
    assert network.confidence[weights != 0].min() > 0.99
    assert network.confidence[weights == 0].max() < 0.01
    i, j = np.argwhere(weights)[0]
    assert network.to_networkx()[j][i]["weight"] == network.weights[i, j]


@pytest.mark.parametrize("system", ["lorenz", "rossler", "kuramoto"])
@pytest.mark.parametrize("kind", ["small world", "scale free"])
def test_clean_and_noisy_series(graph, oscillators, system, kind):
    weights, xs, _, step = oscillators(system, graph(kind, SIZE))
    assert_exact(from_oscillators(xs, step), weights)
    network = from_oscillators(noisy(xs, 0.01), step)
    assert score(network, weights).f1 >= 0.97
    assert network.explained.all()
    assert not network.hidden_neighbours.any()


def test_wrapped_phases_in_a_frame_with_missing_values(graph, oscillators):
    weights, xs, rates, step = oscillators("kuramoto", graph("directed", SIZE))
    phases = xs[..., 0] % (2 * np.pi)
    phases[np.random.default_rng(0).random(phases.shape) < 0.02] = np.nan
    phases[0, 3] = np.nan
    names = [f"cell {i}" for i in range(SIZE)]
    frame = pd.DataFrame(phases, step * np.arange(len(phases)), names)
    network = from_oscillators(frame)
    assert_exact(network, weights)
    assert list(network.to_networkx()) == names
    np.testing.assert_allclose(network.model(0, xs[7]), rates[7], atol=1e-4)


@pytest.mark.parametrize("system", ["lorenz", "rossler", "kuramoto"])
def test_a_hidden_nodes_neighbours(graph, oscillators, system):
    weights, xs, _, step = oscillators(system, graph("scale free", SIZE + 1))
    for hidden in (np.argmax(weights.sum(axis=0)), SIZE):
        seen = np.arange(SIZE + 1) != hidden
        network = from_oscillators(xs[:, seen], step)
        expected = weights[seen, hidden] != 0
        np.testing.assert_array_equal(network.hidden_neighbours, expected)
        assert score(network, weights[seen][:, seen]).precision > 0.95
        assert "Something unobserved drives" in str(network)


def test_one_noisy_node_is_not_taken_for_a_hidden_neighbour(lorenz):
    _, xs, _, step = lorenz
    xs = noisy(xs, 1e-4)
    xs[:, 4] = noisy(xs, 0.02)[:, 4]
    assert not from_oscillators(xs, step).hidden_neighbours.any()


@pytest.mark.parametrize("level", [0, 1e-3])
def test_synchronised_nodes_are_named_and_not_told_apart(lorenz, level):
    weights, xs, _, step = lorenz
    listeners = weights[:, 2] != 0
    # Node 2 gets a twin, in the place of the node that drives the fewest.
    twin = np.argmin(weights.sum(axis=0))
    xs = xs.copy()
    xs[:, twin] = xs[:, 2]
    network = from_oscillators(noisy(xs, level), step)
    assert network.clusters == [sorted([2, twin])]
    assert not network.adjacency[:, [2, twin]].any()
    listeners[twin] = False
    assert network.undetermined[listeners][:, [2, twin]].all()


def test_full_synchrony_leaves_every_link_open(oscillators):
    xs, step = oscillators("lorenz", np.zeros((1, 1)))[1::2]
    network = from_oscillators(xs.repeat(SIZE, axis=1), step)
    assert network.clusters == [list(range(SIZE))]
    assert network.undetermined.sum() == SIZE * (SIZE - 1)
    with pytest.raises(ValueError, match="links are unknown"):
        network.synchronises(1)


@settings(max_examples=3)
@given(st.permutations(range(SIZE)), st.integers(-6, 6), st.integers(-3, 3))
def test_units_and_order_do_not_matter(lorenz, order, length, time):
    weights, xs, _, step = lorenz
    units = 10.0 ** (length * np.array([[[1, 0, -1]]]))
    network = from_oscillators(xs[:, order] * units, step * 10.0**time)
    assert_exact(network, weights[order][:, order] / 10.0**time)


@pytest.mark.slow
def test_uneven_times_and_separate_records(lorenz, oscillators):
    weights, xs, _, step = oscillators("lorenz", lorenz[0] / 0.2, 2600)
    kept = np.sort(np.random.default_rng(0).choice(2600, 2200, replace=False))
    parts = kept[1200:], kept[:1000]
    network = from_oscillators([xs[p] for p in parts], [step * p for p in parts])
    assert_exact(network, weights, rtol=0.01)


@pytest.mark.slow
def test_half_as_many_samples_as_unknowns(graph, oscillators):
    weights, xs, rates, _ = oscillators("lorenz", graph("scale free", 100), 1580)
    network = from_oscillators(xs[::10], derivatives=rates[::10])
    assert_exact(network, weights, rtol=1e-8)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"t": None}, ValueError, "`t` is missing"),
        ({"coupling": "linear"}, TypeError, "`coupling` must be one of"),
        ({"coupling": Time(1)}, ValueError, "terms in the state"),
        ({"names": ["x"]}, ValueError, "`names` must name each"),
        ({"data": np.zeros((50, 1, 3))}, ValueError, "needs two"),
        ({"data": np.zeros(50)}, ValueError, r"\(time, node, variable\)"),
        ({"data": np.zeros((5, 4, 3))}, ValueError, "fewer than 8"),
        ({"data": np.full((50, 4, 3), np.nan)}, ValueError, "fewer than 8"),
        ({"data": np.zeros((50, 4, 3), complex)}, TypeError, "must be real"),
        ({"data": np.zeros((9, 300_000), "f4")}, ValueError, "first axis"),
        ({"data": np.eye(2)[np.arange(50) % 2]}, ValueError, "discrete=True"),
        ({"derivatives": np.zeros((50, 6, 2))}, ValueError, "nodes and variables"),
        ({"derivatives": 0, "discrete": True}, ValueError, "no `derivatives`"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        from_oscillators(**{"data": np.zeros((50, 4, 3)), "t": 0.1} | change)


@pytest.mark.slow
def test_phases_from_half_as_many_samples_as_nodes(graph, oscillators):
    weights, xs, rates, _ = oscillators("kuramoto", graph("scale free", 100))
    assert_exact(from_oscillators(xs[::40], derivatives=rates[::40]), weights, 1e-8)


@pytest.mark.slow
def test_nodes_that_differ_with_a_power_series_between_them(graph):
    rng, weights = np.random.default_rng(0), 0.2 * graph("directed", 12)
    rhos = rng.uniform(26, 40, 12)
    system = couple(
        [jsi.systems.Lorenz(rho=rho) for rho in rhos],
        weights,
        coupling=lambda x: (
            np.array([1, 0, 0]) * x[0] + np.array([0, 0, 0.1]) * x[1] ** 2
        ),
    )
    ts = 0.01 * np.arange(2000)
    run = jsi.simulate(system, rng.normal([0, 0, 25], 5, (12, 3)), ts)
    for coupling in (Polynomial(2), None):
        network = from_oscillators(run, coupling=coupling)
        assert_exact(network, weights)
        square = network.couplings[:, :, 2, network.coupling_terms.index("y^2")]
        np.testing.assert_allclose(square, 0.1 * weights, rtol=1e-3)
    found = [network.model.node(i).as_dict()["y"]["x"] for i in range(12)]
    np.testing.assert_allclose(found, rhos, rtol=1e-4)
    again = jsi.simulate(network.model, run.xs[0], ts[:50])
    np.testing.assert_allclose(again.xs, run.xs[:50], atol=0.01)
    with pytest.raises(ValueError, match="nodes differ"):
        network.synchronises(1)
    assert "not noise" in str(from_oscillators(run, coupling=Polynomial(1)))


@pytest.mark.slow
def test_a_phase_lag_and_a_second_harmonic(graph):
    rng, weights = np.random.default_rng(0), 0.1 * graph("directed", 12)
    omega = np.linspace(-2, 2, 12)

    def rate(t, theta, u):
        gaps = theta[None] - theta[:, None]
        pull = jax.numpy.sin(gaps - 1) + 0.5 * jax.numpy.sin(2 * gaps)
        return omega + (weights * pull).sum(axis=1)

    run = jsi.simulate(rate, rng.uniform(0, 6, 12), 0.05 * np.arange(2000))
    network = from_oscillators(run, coupling=Fourier(2))
    assert_exact(network, weights)
    shape = [-np.sin(1), np.cos(1), 0, 0.5]
    expected = np.multiply.outer(weights, shape)
    np.testing.assert_allclose(network.couplings[:, :, 0], expected, rtol=1e-4)


@pytest.mark.slow
def test_a_lattice_of_maps(graph):
    rng, weights = np.random.default_rng(0), 0.02 * graph("directed", 12)
    xs = [rng.uniform(0.2, 0.8, 12)]
    for _ in range(999):
        image = 3.9 * xs[-1] * (1 - xs[-1])
        xs.append(image + weights @ image - weights.sum(axis=1) * image)
    xs = np.array(xs)
    network = from_oscillators(xs, discrete=True)
    assert_exact(network, 3.9 * weights)
    again = jsi.simulate(network.model, xs[0], np.arange(10))
    np.testing.assert_allclose(again.xs, xs[:10], atol=1e-6)
    blurred = xs + 0.002 * rng.normal(size=xs.shape)
    assert score(from_oscillators(blurred, discrete=True), weights).f1 == 1


@pytest.mark.slow
def test_a_network_at_rest_is_undetermined(graph):
    rng, weights = np.random.default_rng(0), graph("scale free", SIZE)
    nodes = [jsi.systems.Lorenz(rho=rho) for rho in rng.uniform(8, 12, SIZE)]
    ts = np.append(0, 15 + 0.01 * np.arange(2000))
    run = jsi.simulate(couple(nodes, weights), rng.normal(5, 1, (SIZE, 3)), ts)
    network = from_oscillators(np.asarray(run.xs)[1:], 0.01)
    assert not network.adjacency[weights == 0].any()
    assert network.undetermined.any(axis=1).all()


@pytest.mark.slow
def test_synchrony_is_predicted_as_simulation_shows_it(graph, oscillators):
    shape = graph("random", SIZE)
    _, xs, _, step = oscillators("lorenz", shape)
    network = from_oscillators(xs, step)
    # Lorenz systems coupled through x synchronise above α = 7.3.
    critical = 7.3 / np.linalg.eigvalsh(np.diag(shape.sum(axis=1)) - shape)[1]
    strengths = critical * np.array([0.6, 1.5])
    assert network.synchronises(strengths).tolist() == [False, True]
    start = xs[0, :1] + 1e-3 * np.random.default_rng(0).normal(size=(SIZE, 3))
    for strength, together in zip(strengths, (False, True), strict=True):
        system = couple(
            jsi.systems.Lorenz(), shape, coupling=[1, 0, 0], strength=strength
        )
        last = np.asarray(jsi.simulate(system, start, [0, 60], rtol=1e-8).xs)[-1]
        assert (last.std(axis=0).max() < 1e-4) == together


@pytest.mark.slow
def test_transforms(graph, oscillators):
    _, xs, _, step = oscillators("lorenz", graph("directed", 8), 600)
    batch = np.stack([noisy(xs, 1e-3)] * 2)
    batch[1, 5, 0, 0] = np.inf
    networks = jax.jit(jax.vmap(lambda xs: from_oscillators(xs, step)))(batch)
    plain = from_oscillators(batch[0], step)
    np.testing.assert_allclose(networks.weights[0], plain.weights, atol=1e-8)
    assert networks.ok.tolist() == [True, False]
    assert np.isnan(networks.weights[1]).all()

    def total(xs):
        return from_oscillators(xs, step).weights.sum()

    push = 1e-6 * np.random.default_rng(0).normal(size=xs.shape)
    change = (total(batch[0] + push) - total(batch[0] - push)) / 2
    slope = jax.jit(jax.grad(total))(batch[0])
    np.testing.assert_allclose((slope * push).sum(), change, rtol=1e-3)
