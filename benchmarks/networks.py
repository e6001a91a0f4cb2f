"""The accuracy table of docs/networks.md: `python -m benchmarks.networks [FOLDER]`.

FOLDER may hold edge lists (`source,target` under a header) as `.csv` files named
dolphins, football and polbooks. With `--large`, time a network of 1,000 nodes instead.
"""

import argparse
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import networkx as nx
import numpy as np

import jaxsysid as jsi
from jaxsysid import networks

KEY = jax.random.key(0)
RULES = (networks.SIS, networks.Voter, networks.Glauber, networks.Majority)
# The coupling strength and the step.
FLOWS = {"Lorenz": (0.2, 0.01), "Rössler": (0.02, 0.1), "Kuramoto": (0.1, 0.05)}


def model_graphs(size: int) -> list[np.ndarray]:
    """A random, a small-world and a scale-free graph, of mean degree 6."""
    graphs = (
        nx.gnm_random_graph(size, 3 * size, seed=0),
        nx.watts_strogatz_graph(size, 6, 0.1, seed=0),
        nx.barabasi_albert_graph(size, 3, seed=0),
    )
    return [np.asarray(networks.as_matrix(graph)) for graph in graphs]


def measured_graphs(folder: Path | None) -> list[np.ndarray]:
    """Zachary's karate club, and the edge lists in `folder`."""
    names = ("dolphins", "football", "polbooks") if folder else ()
    graphs = [nx.karate_club_graph()] + [
        nx.Graph(
            np.loadtxt(f"{folder}/{name}.csv", int, delimiter=",", skiprows=1).tolist()
        )
        for name in names
    ]
    return [1.0 * (np.asarray(networks.as_matrix(graph)) != 0) for graph in graphs]


def oscillate(
    name: str, graph: np.ndarray, length: int = 4000
) -> tuple[Any, np.ndarray]:
    """A network of flows, and its states after a transient."""
    rng, size, (strength, step) = np.random.default_rng(0), len(graph), FLOWS[name]
    if name == "Kuramoto":
        system = jsi.systems.Kuramoto(rng.normal(size=size), graph, strength)
        start = rng.uniform(0, 2 * np.pi, size)
    else:
        lorenz = name == "Lorenz"
        node = jsi.systems.Lorenz() if lorenz else jsi.systems.Rossler()
        system = networks.couple(node, graph, coupling=[1, 0, 0], strength=strength)
        start = rng.normal([0, 0, 25 * lorenz], [5, 5, 5 * lorenz], (size, 3))
    ts = np.append(0, step * (200 + np.arange(length)))
    return system, np.asarray(jsi.simulate(system, start, ts, rtol=1e-9, atol=1e-9).xs)[
        1:
    ]


def add_noise(xs: np.ndarray, level: float) -> np.ndarray:
    """Noise as a share of each variable's spread; that of a phase is π/√3."""
    spread = xs.std(axis=0) if xs.ndim == 3 else np.pi / np.sqrt(3)
    return xs + level * spread * np.random.default_rng(1).normal(size=xs.shape)


def f1(network: networks.Network, graph: np.ndarray) -> str:
    """The F1 score, as text."""
    return f"{networks.score(network, graph).f1:.3f}"


def oscillator_cells(graph: np.ndarray) -> Iterator[tuple[str, str]]:
    """4,000 samples, clean and noisy."""
    for name, (strength, step) in FLOWS.items():
        xs = oscillate(name, graph)[1]
        clean = networks.from_oscillators(xs, step)
        error = np.abs(clean.weights / strength - graph).max()
        yield f"{name}, clean (weights' error)", f"{f1(clean, graph)} ({error:.0e})"
        noisy = networks.from_oscillators(add_noise(xs, 0.01), step)
        yield f"{name}, 1% noise", f1(noisy, graph)


def game_cells(graph: np.ndarray) -> Iterator[tuple[str, str]]:
    """Thirty rounds of the Fermi rule, with strategies redrawn every five."""
    games = {"Dilemma": networks.prisoners_dilemma(), "Snowdrift": networks.snowdrift()}
    for name, matrix in games.items():
        play = networks.simulate_game(graph, matrix, 30, key=KEY, redraw=5)
        yield f"{name}, 30 rounds", f1(networks.from_game(*play, matrix), graph)


def binary_cells(graph: np.ndarray) -> Iterator[tuple[str, str]]:
    """3,000 clean steps; 10,000 with 5% flipped; and 10,000 with 20% missing."""
    for rule in RULES:
        states = np.asarray(
            networks.simulate_binary_states(graph, rule(), 10_000, key=KEY)
        )
        draws = np.random.default_rng(0).random(states.shape)
        records = (
            states[:3000],
            states ^ (draws < 0.05),
            np.where(draws < 0.2, np.nan, states),
        )
        scores = (f1(networks.from_binary_states(each), graph) for each in records)
        yield f"{rule.__name__}, clean / flipped / missing", " / ".join(scores)


def accuracy(folder: Path | None) -> None:
    """Print the table, a graph to a column."""
    for cells, size in ((oscillator_cells, 100), (game_cells, 100), (binary_cells, 60)):
        columns = [dict(cells(g)) for g in model_graphs(size) + measured_graphs(folder)]
        for row in columns[0]:
            print(f"| {row} | {' | '.join(c[row] for c in columns)} |", flush=True)


def large() -> None:
    """Print the time and the peak memory for a scale-free network of 1,000 nodes."""
    graph, matrix = model_graphs(1000)[2], networks.prisoners_dilemma()
    play = networks.simulate_game(graph, matrix, 100, key=KEY, redraw=5)
    states = networks.simulate_binary_states(graph, networks.Voter(), 10_000, key=KEY)
    jobs = [
        ("Dilemma, 100 rounds", networks.from_game, (*play, matrix)),
        ("Voter, 10,000 steps", networks.from_binary_states, (states,)),
    ]
    for name in ("Lorenz", "Kuramoto"):
        record = (oscillate(name, graph, 3000)[1], FLOWS[name][1])
        jobs.append((f"{name}, 3,000 samples", networks.from_oscillators, record))
    for name, reconstruct, arguments in jobs:
        clock, processor = time.perf_counter(), time.process_time()
        score = f1(reconstruct(*arguments), graph)
        print(
            f"| {name} | F1 {score} | {time.perf_counter() - clock:.0f} s "
            f"| {time.process_time() - processor:.0f} CPU-s "
            f"| {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--large", action="store_true")
    options = parser.parse_args()
    large() if options.large else accuracy(options.folder)
