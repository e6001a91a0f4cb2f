"""The simulators, the scores and the master stability function."""

import jax
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from sklearn import metrics

import jaxsysid as jsi
from jaxsysid import networks

KEY = jax.random.key(0)
STAR = networks.as_matrix(nx.star_graph(4))


def test_graphs_keep_their_numbers_directions_and_weights():
    graph = nx.DiGraph([(2, 0, {"weight": 3}), (0, 1)])
    expected = [[0, 0, 3], [1, 0, 0], [0, 0, 0]]
    for form in (graph, scipy.sparse.csr_array(expected), expected):
        assert networks.as_matrix(form).tolist() == expected
    assert networks.as_matrix(nx.DiGraph([("b", "a")])).tolist() == [[0, 0], [1, 0]]


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.random((30, 30)) < 0.2
    found = np.maximum(rng.integers(-3, 3, (30, 30)) + 2 * truth, 0)
    scores, pairs = networks.score(found, truth), ~np.eye(30, dtype=bool)
    true, ranks = truth[pairs], found[pairs]
    assert scores.f1 == pytest.approx(metrics.f1_score(true, ranks > 0))
    assert scores.recall == pytest.approx(metrics.recall_score(true, ranks > 0))
    assert scores.auroc == pytest.approx(metrics.roc_auc_score(true, ranks))
    assert scores.aupr == pytest.approx(metrics.average_precision_score(true, ranks))
    assert jax.jit(networks.score)(found, truth).aupr == pytest.approx(scores.aupr)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (networks.Voter(0.2), lambda s, m: 0.1 + 0.8 * m / 4),
        (networks.SIS(0.3, 0.4, 0), lambda s, m: 0.6 if s else 1 - 0.7**m),
        (networks.Glauber(0.3), lambda s, m: 1 / (1 + np.exp(0.6 * (4 - 2 * m)))),
        (networks.Majority(0.1), lambda s, m: [0.1, 0.1, 0.5, 0.9, 0.9][m]),
        (networks.Threshold(0.25, 0.1), lambda s, m: 0.9 if m > 1 else 0.1),
    ],
)
def test_a_hub_switches_as_its_rule_says(rule, expected):
    states = networks.simulate_binary_states(STAR, rule, 80_000, key=KEY, redraw=2)
    before, after = np.asarray(states)[0::2], np.asarray(states)[1::2, 0]
    for own, active in np.ndindex(2, 5):
        seen = after[(before[:, 0] == own) & (before[:, 1:].sum(axis=1) == active)]
        assert seen.mean() == pytest.approx(expected(own, active), abs=0.05)


@pytest.mark.parametrize(
    ("rule", "chance"),
    [("fermi", 1 / (1 + np.exp(-1.5 / 2))), ("best", 1), ("difference", 1.5 / 6)],
)
def test_a_cooperator_copies_a_richer_hub_as_its_rule_says(rule, chance):
    matrix = networks.prisoners_dilemma(1.5)
    play = networks.simulate_game(
        STAR, matrix, 100_000, key=KEY, rule=rule, temperature=2, redraw=2
    )
    strategies, payoffs = map(np.asarray, play)
    met = matrix[strategies[:, :, None], strategies[:, None]]
    np.testing.assert_allclose(payoffs, (STAR[None] * met).sum(axis=2))
    lone = (strategies[0::2] == [[1, 0, 1, 1, 1]]).all(axis=1)
    assert strategies[1::2][lone, 1].mean() == pytest.approx(chance, abs=0.05)


def test_coupled_nodes_may_differ():
    rng, weights = np.random.default_rng(0), 0.5 * STAR
    nodes = [jsi.systems.Lorenz(rho=20 + i) for i in range(5)]
    inner, xs = rng.normal(size=(3, 3)), rng.normal(size=(5, 3))
    system = networks.couple(nodes, nx.star_graph(4), coupling=inner, strength=0.5)
    pull = (weights - np.diag(weights.sum(axis=1))) @ xs @ inner.T
    own = np.stack([node(0, x) for node, x in zip(nodes, xs, strict=True)])
    np.testing.assert_allclose(jax.jit(lambda x: system(0, x))(xs), own + pull)
    assert system.node(3).rho == 23
    assert system.names[:4] == ("x[0]", "y[0]", "z[0]", "x[1]")


def test_stability_of_a_lattice_of_maps():
    logistic, alphas = jsi.systems.Logistic(4), np.array([0.2, 0.6, 1.6, 1 + 0.3j])
    found = networks.master_stability(
        logistic, alphas, 0.3, [0, 9000], coupling=logistic
    )
    np.testing.assert_allclose(found.exponents, np.log(2 * abs(1 - alphas)), atol=0.01)
    assert found.stable.tolist() == [False, True, False, True]


@pytest.mark.slow
def test_the_window_of_stability_of_rossler_systems():
    # Coupled through x, they are stable for α from about 0.14 to 4.5.
    found = networks.master_stability(
        jsi.systems.Rossler(),
        [0, 0.08, 0.25, 4, 5],
        [1, 1, 0],
        [0, 2000],
        coupling=[1, 0, 0],
    )
    assert found.stable.tolist() == [False, False, True, True, False]
    assert found.exponents[0] == pytest.approx(0.0714, abs=0.01)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: networks.as_matrix([[0, 1, 2]]), ValueError, "square matrix"),
        (lambda: networks.as_matrix([[np.nan]]), ValueError, "finite"),
        (lambda: networks.score(STAR, np.eye(2)), ValueError, "5 nodes"),
        (lambda: networks.Voter(2), ValueError, "`noise` must be from 0 to 1"),
        (
            lambda: networks.simulate_binary_states(STAR, "sis", 9, key=KEY),
            TypeError,
            "rule",
        ),
        (
            lambda: networks.simulate_binary_states(
                STAR, lambda s, m, k: k, 9, key=KEY
            ),
            ValueError,
            "outside",
        ),
        (
            lambda: networks.simulate_game(STAR, np.eye(2), 9, key=0),
            TypeError,
            "JAX key",
        ),
        (
            lambda: networks.simulate_game(STAR, np.eye(2), 9, key=KEY, rule=""),
            ValueError,
            "rule",
        ),
        (
            lambda: networks.simulate_game(STAR, np.eye(2), 9, key=KEY, start=[1]),
            ValueError,
            "start",
        ),
        (lambda: networks.couple([jsi.systems.Lorenz()], STAR), ValueError, "1 nodes"),
        (
            lambda: networks.couple(
                [jsi.systems.Lorenz(), jsi.systems.Rossler()], np.eye(2)
            ),
            ValueError,
            "one class",
        ),
        (
            lambda: networks.couple(jsi.systems.Lorenz(), STAR)(0, np.ones(15)),
            ValueError,
            "5 nodes",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
