"""`from_binary_states`, on 60 nodes."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsysid.networks import from_binary_states, score

RULES = {
    "sis": lambda s, m, k: np.where(s == 1, 0.5, 1 - 0.99 * 0.8**m),
    "voter": lambda s, m, k: 0.05 + 0.9 * m / np.maximum(k, 1),
    "glauber": lambda s, m, k: 1 / (1 + np.exp(-0.3 * (2 * m - k))),
    "majority": lambda s, m, k: 0.5 + 0.25 * np.sign(2 * m - k),
}


def switch(weights, rule, steps=3000):
    draws = np.random.default_rng(0).random((steps, len(weights)))
    states, degrees = 1.0 * (draws < 0.5), weights.sum(axis=1)
    for step in range(1, steps):
        last = states[step - 1]
        states[step] = draws[step] < RULES[rule](last, weights @ last, degrees)
    return states


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", ["random", "small world", "scale free", "directed"])
def test_any_rule_from_three_thousand_steps(graph, kind, rule):
    weights = graph(kind, 60)
    network = from_binary_states(switch(weights, rule))
    assert score(network, weights).f1 >= 0.97
    returned = (weights * weights.T).sum() / weights.sum()
    assert network.reciprocity == pytest.approx(returned, abs=0.05)


def test_weights_are_effects_on_the_probability(graph):
    weights = graph("small world", 60)
    network = from_binary_states(switch(weights, "voter"))
    errors = network.weights - 0.9 * weights / weights.sum(axis=1, keepdims=True)
    assert np.abs(errors[weights != 0]).mean() < 0.02


def test_inhibition(graph):
    signs = np.random.default_rng(0).choice([-1, 1], (60, 60))
    weights = graph("directed", 60) * signs
    network = from_binary_states(switch(weights, "glauber"))
    assert (np.sign(network.weights) != weights).sum() <= 5


def test_confidence_is_calibrated_on_a_short_record(graph):
    weights = graph("directed", 60)
    states = switch(weights, "glauber")
    states[500:] = np.nan
    network = from_binary_states(states)
    for low, high in ((0.05, 0.5), (0.5, 0.95)):
        band = (network.confidence > low) & (network.confidence < high)
        assert band.sum() > 40
        assert weights[band].mean() == pytest.approx(
            network.confidence[band].mean(), abs=0.12
        )
    assert "evidence is weak" in str(network)


@pytest.mark.parametrize(
    ("rate", "memory", "flips"),
    [(0.5, 0, 0), (0.005, 0, 0), (0.5, 0.9, 0), (0.1, 0.99, 0), (0.5, 0.98, 0.05)],
)
@pytest.mark.parametrize("seed", range(3))
def test_independent_series_have_no_links(rate, memory, flips, seed):
    fresh, keep, flip = np.random.default_rng(seed).random((3, 3000, 60))
    states = fresh < rate
    for step in range(1, 3000):
        states[step] = np.where(keep[step] < memory, states[step - 1], states[step])
    assert from_binary_states(states ^ (flip < flips)).adjacency.sum() <= 2


def test_a_node_that_never_switches_is_undetermined(graph):
    states = switch(graph("random", 60), "voter")
    states[:, 5], states[:, 9] = 1, np.nan
    network = from_binary_states(states)
    assert np.flatnonzero(network.frozen).tolist() == [5, 9]
    assert network.undetermined[5].sum() == 59
    assert "nodes 5, 9" in str(network)
    assert np.isfinite(network.weights).all()
    assert from_binary_states(np.zeros((3000, 60))).frozen.all()


def test_records_are_not_joined():
    # Each record ends where the next one's first state would show a link.
    states = np.random.default_rng(0).integers(2, size=(1000, 3, 60))
    states[1:, 0] = np.roll(states[:-1, -1], 1, axis=1)
    assert not from_binary_states(states).adjacency.any()
    assert from_binary_states(states.reshape(3000, 60)).adjacency.sum() == 60


@settings(max_examples=3)
@given(st.permutations(range(60)))
def test_order_and_labels_do_not_matter(graph, order):
    states = switch(graph("scale free", 60), "sis")
    expected = from_binary_states(states).weights[order][:, order]
    found = from_binary_states(1 - states[:, order]).weights
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("states", "message"),
    [
        (np.full((50, 4), -1), "spins"),
        (np.zeros(50), "needs two"),
        (np.zeros((4, 50)), "time runs down"),
        (np.zeros((2, 500_000), bool), "first axis"),
    ],
)
def test_bad_input(states, message):
    with pytest.raises(ValueError, match=message):
        from_binary_states(states)


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_flipped_and_missing_states(graph, rule):
    weights = graph("scale free", 60)
    states = switch(weights, rule, 10_000)
    draws = np.random.default_rng(1).random(states.shape)
    for spoilt in (abs(states - (draws < 0.05)), np.where(draws < 0.2, np.nan, states)):
        assert score(from_binary_states(spoilt), weights).f1 >= 0.95


@pytest.mark.slow
def test_a_network_large_enough_for_a_shortlist(graph):
    weights = graph("scale free", 200)
    assert score(from_binary_states(switch(weights, "voter", 5000)), weights).f1 > 0.98


@pytest.mark.slow
def test_transforms(graph):
    states = switch(graph("random", 20), "voter", 1000)
    networks = jax.jit(jax.vmap(from_binary_states))(np.stack([states, 2 * states]))
    np.testing.assert_allclose(networks.weights[0], from_binary_states(states).weights)
    assert networks.ok.tolist() == [True, False]
