"""`from_game`. Most games are of 100 players and 30 rounds, and share a program."""

import jax
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsysid.networks import (
    as_matrix,
    from_game,
    prisoners_dilemma,
    score,
    simulate_game,
    snowdrift,
)

DILEMMA = prisoners_dilemma()


def earnings(weights, matrix, strategies):
    return (weights[None] * matrix[strategies[:, :, None], strategies[:, None]]).sum(2)


def play(weights, matrix=DILEMMA, rounds=30, seed=0, redraw=5):
    key = jax.random.key(seed)
    strategies = simulate_game(weights, matrix, rounds, key=key, redraw=redraw)[0]
    return np.asarray(strategies), earnings(weights, matrix, np.asarray(strategies))


def assert_exact(network, weights):
    np.testing.assert_array_equal(network.adjacency, weights != 0)
    np.testing.assert_allclose(network.weights, weights, rtol=1e-4)


@pytest.mark.parametrize("matrix", [DILEMMA, snowdrift(), np.array([[3, -1], [5, 1]])])
@pytest.mark.parametrize("kind", ["random", "small world", "scale free"])
def test_a_hundred_players_from_thirty_rounds(graph, kind, matrix):
    weights = graph(kind, 100)
    assert_exact(from_game(*play(weights, matrix), matrix), weights)


def test_weights_of_many_sizes(graph):
    sizes = np.triu(np.random.default_rng(0).lognormal(size=(100, 100)))
    weights = graph("scale free", 100) * (sizes + sizes.T)
    network = from_game(*play(weights), DILEMMA)
    assert_exact(network, weights)
    assert type(network.to_networkx()) is nx.Graph
    np.testing.assert_array_equal(as_matrix(network.to_networkx()) != 0, weights != 0)
    assert "291 undirected" in str(network)


def test_noisy_and_missing_payoffs(graph):
    weights, rng = graph("random", 100), np.random.default_rng(0)
    strategies, payoffs = play(weights)
    payoffs += 0.3 * rng.normal(size=payoffs.shape)
    payoffs[rng.random(payoffs.shape) < 0.05] = np.nan
    strategies = strategies * 1.0
    strategies[3, 7] = np.nan
    network = from_game(strategies, payoffs, DILEMMA)
    assert score(network, weights).f1 > 0.98
    assert network.noise == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize("kind", ["small world", "scale free"])
def test_frozen_play_is_marked_and_not_guessed(graph, kind):
    weights = graph(kind, 100, seed=1)
    network = from_game(*play(weights, seed=1, redraw=None), DILEMMA)
    settled = ~network.undetermined
    np.testing.assert_array_equal(network.adjacency[settled], weights[settled] != 0)
    assert not network.adjacency[network.undetermined].any()
    assert "do not determine" in str(network)


def test_one_strategy_throughout_determines_nothing(graph):
    weights = graph("random", 100)
    for strategy in (0, 1):
        strategies = np.full((30, 100), strategy)
        network = from_game(strategies, earnings(weights, DILEMMA, strategies), DILEMMA)
        assert not network.adjacency.any()
        assert network.undetermined[weights != 0].all()


def test_players_who_always_agree_cannot_be_told_apart(graph):
    weights = graph("random", 100)
    weights[:4, :4] = 0
    weights[[0, 2, 1, 3], [2, 0, 3, 1]] = 1  # 0-3 and 1-2 would pay the same
    strategies = np.random.default_rng(0).integers(2, size=(30, 100))
    strategies[:, [1, 3]] = strategies[:, [0, 2]]
    network = from_game(strategies, earnings(weights, DILEMMA, strategies), DILEMMA)
    assert network.undetermined[:2, 2:4].all()
    np.testing.assert_array_equal(network.adjacency[4:], weights[4:] != 0)


@settings(max_examples=5)
@given(st.permutations(range(100)), st.integers(-8, 8), st.integers(-8, 8))
def test_units_and_order_do_not_matter(graph, order, money, strength):
    weights = graph("random", 100)[order][:, order]
    strategies, payoffs = play(weights)
    payoffs, matrix = payoffs * 10.0 ** (money + strength), DILEMMA * 10.0**money
    assert_exact(from_game(strategies, payoffs, matrix), weights * 10.0**strength)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"strategies": np.full((5, 4), 2)}, "whole numbers from 0 to 1"),
        ({"strategies": np.full((5, 4), 0.5)}, "whole numbers from 0 to 1"),
        ({"strategies": np.zeros(5)}, "needs two"),
        ({"payoffs": np.zeros((5, 3))}, "shapes are"),
        ({"payoffs": np.zeros((4, 4))}, "one row for each"),
        ({"payoffs": np.full((5, 4), np.nan)}, "No round"),
        ({"payoff_matrix": [1, 0]}, "real and square"),
        ({"payoff_matrix": [[1, 1], [2, 2]]}, "whatever the opponent"),
        ({"payoff_matrix": [[1, np.nan], [2, 2]]}, "finite"),
    ],
)
def test_bad_input(change, message):
    zeros = np.zeros((5, 4))
    arguments = {"strategies": zeros, "payoffs": zeros, "payoff_matrix": DILEMMA}
    with pytest.raises(ValueError, match=message):
        from_game(**arguments | change)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_twenty_two_players_from_fifteen_rounds(seed):
    weights = as_matrix(nx.gnm_random_graph(22, 44, seed))
    strategies = np.random.default_rng(seed).integers(2, size=(15, 22))
    payoffs = earnings(weights, DILEMMA, strategies)
    assert_exact(from_game(strategies, payoffs, DILEMMA), weights)


@pytest.mark.slow
def test_a_directed_game_of_three_strategies_and_many_rounds(graph):
    rng, weights = np.random.default_rng(0), graph("directed", 20)
    matrix = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])
    strategies = rng.integers(3, size=(400, 20))
    payoffs = earnings(weights, matrix, strategies)
    assert_exact(from_game(strategies, payoffs, matrix, directed=True), weights)
    payoffs = payoffs + 2 * rng.normal(size=payoffs.shape)
    network = from_game(strategies, payoffs, matrix, directed=True)
    assert score(network, weights).f1 > 0.98


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dolphins", "football", "polbooks"])
def test_measured_networks(public_data, name):
    edges = np.loadtxt(public_data / f"data/{name}.csv", int, delimiter=",", skiprows=1)
    weights = as_matrix(nx.Graph(edges.tolist()))
    assert_exact(from_game(*play(weights), DILEMMA), weights)


@pytest.mark.slow
def test_transforms(graph):
    weights = graph("random", 22)
    strategies = np.random.default_rng(0).integers(2, size=(20, 22))
    payoffs = earnings(weights, DILEMMA, strategies)
    batch = np.stack([strategies, strategies + 1])
    networks = jax.jit(jax.vmap(lambda s: from_game(s, payoffs, DILEMMA)))(batch)
    np.testing.assert_allclose(networks.weights[0], weights, atol=1e-6)
    assert networks.ok.tolist() == [True, False]
    slope = jax.grad(
        lambda k: from_game(strategies, k * payoffs, DILEMMA).weights.sum()
    )
    assert slope(1.0) == pytest.approx(weights.sum(), rel=1e-4)
