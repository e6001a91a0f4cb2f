"""Networks of 200 nodes, beside a loop over the nodes with HiGHS or `LassoCV`.

The slower loops run over some of the nodes, and their time is scaled to all of them.
"""

import dataclasses
import importlib.util
import warnings
from collections.abc import Callable

import numpy as np

import jaxsysid as jsi
from benchmarks.networks import FLOWS, KEY, add_noise, model_graphs, oscillate
from benchmarks.timing import measure, report
from jaxsysid import networks

SIZE = 200


def compare(
    job: str,
    ours: Callable[[], networks.Network],
    peer: str,
    sources: Callable[[int], np.ndarray],
    graph: np.ndarray,
    count: int,
) -> None:
    """Time `ours`, and the peer's `sources` of each of `count` nodes."""
    found = measure(ours, repeats=1 if count < 10 else 3)
    with warnings.catch_warnings(action="ignore"):
        loop = measure(lambda: np.stack([sources(i) for i in range(count)]), repeats=0)
    loop = dataclasses.replace(loop, warm=loop.warm * SIZE / count)
    chosen, true = loop.result & ~np.eye(count, SIZE, dtype=bool), graph[:count] != 0
    theirs = 2 * (chosen & true).sum() / (chosen.sum() + true.sum())
    score = networks.score(found.result, graph).f1
    report(job, found, peer, loop, f"F1 {score:.3f}, peer {theirs:.3f}")


def game(graph: np.ndarray) -> None:
    """The review's basis pursuit for each player."""
    from scipy.optimize import linprog

    matrix = networks.prisoners_dilemma()
    play = networks.simulate_game(graph, matrix, 60, key=KEY, redraw=5)
    strategies, payoffs = map(np.asarray, play)

    def sources(node: int) -> np.ndarray:
        G = matrix[strategies[:, node, None], strategies] * (np.arange(SIZE) != node)
        parts = linprog(
            np.ones(2 * SIZE), A_eq=np.hstack([G, -G]), b_eq=payoffs[:, node]
        )
        return parts.x[:SIZE] > 0.5

    compare(
        "`from_game`, 200 players, 60 rounds",
        lambda: networks.from_game(strategies, payoffs, matrix),
        "HiGHS loop",
        sources,
        graph,
        SIZE,
    )


def binary_states(graph: np.ndarray) -> None:
    """A cross-validated LASSO for each node's next state."""
    from sklearn.linear_model import LassoCV

    run = networks.simulate_binary_states(graph, networks.Voter(), 10_000, key=KEY)
    states = np.asarray(run, float)
    compare(
        "`from_binary_states`, 200 nodes, 10,000 steps",
        lambda: networks.from_binary_states(states),
        "LassoCV loop",
        lambda node: LassoCV().fit(states[:-1], states[1:, node]).coef_ != 0,
        graph,
        20,
    )


def oscillators(graph: np.ndarray) -> None:
    """A cross-validated LASSO for each equation, on central differences."""
    from sklearn.linear_model import LassoCV

    xs, step = add_noise(oscillate("Lorenz", graph, 3000)[1], 0.001), FLOWS["Lorenz"][1]
    rates = np.gradient(xs, step, axis=0)
    cubic = jsi.features.Polynomial(3).bind(["x", "y", "z"])

    def sources(node: int) -> np.ndarray:
        G = np.hstack([xs.reshape(len(xs), -1), cubic.lift(xs[:, node])[:, 4:]])
        fits = [LassoCV().fit(G / G.std(axis=0), y).coef_ for y in rates[:, node].T]
        return np.array(fits)[:, : 3 * SIZE].reshape(3, SIZE, 3).any(axis=(0, 2))

    compare(
        "`from_oscillators`, 200 Lorenz nodes, 3,000 samples",
        lambda: networks.from_oscillators(xs, step),
        "LassoCV loop",
        sources,
        graph,
        2,
    )


def main() -> None:
    """Print the rows."""
    graph = model_graphs(SIZE)[0]
    for row, peer in (
        (game, "scipy"),
        (binary_states, "sklearn"),
        (oscillators, "sklearn"),
    ):
        if importlib.util.find_spec(peer):
            row(graph)
