"""One small result of each type. `python tests/io/samples.py FOLDER` stores them.

A folder of an earlier format is never written again: it shows that old files open.
"""

import sys
from pathlib import Path

import jax
import networkx
import numpy as np

import jaxsysid as jsi
from jaxsysid import analysis, networks, systems
from jaxsysid.features import Constant, Custom, Fourier, Polynomial

TS = np.arange(100) * 0.05
SPIRAL = np.exp((-0.5 + 4j) * TS).view(float).reshape(-1, 2)
FUNCTIONS = {"first": lambda x: x[0], "second": lambda x: x[1]}
RING = networkx.cycle_graph(5)
GRID = np.arange(16) * np.pi / 8


def results():
    key, steps = jax.random.key(0), np.arange(200)
    noisy = SPIRAL + 0.01 * np.random.default_rng(0).normal(size=SPIRAL.shape)
    henon = jsi.simulate(systems.Henon(), [0.6, 0.2], steps)
    yield "trajectory", henon
    yield "solution", jsi.sparse.lasso(np.eye(3), np.array([2.0, 0, 0]), 1 / 3)
    yield "flow_model", jsi.identify(noisy, TS, library=Polynomial(1), names=["p", "q"])
    yield "custom_model", jsi.identify(SPIRAL, TS, library=Custom(FUNCTIONS))
    model = jsi.identify_map(henon, library=Polynomial(2))
    yield "map_model", model
    yield "report", jsi.refine(systems.Henon(1.3, 0.25), henon, report=True)
    modes = np.arange(1, 4)[:, None, None]
    heat = np.exp(-0.1 * modes**2 * TS[:40, None]) * np.sin(modes * GRID + modes)
    options = {"grid": (GRID,), "periodic": True, "max_order": 2, "degree": 1}
    yield "pde_model", jsi.identify_pde(heat.sum(axis=0), 0.05, **options)
    yield "spectrum", jsi.edmd(4 * TS, TS, library=Constant() + Fourier(1))
    yield "noisy_spectrum", jsi.edmd(noisy, TS)
    yield "measure", jsi.spectral_measure(np.exp(4j * TS), TS)
    yield "relaxation", jsi.relaxation((1 + 9 * TS) ** -0.5, TS)
    payoffs = networks.prisoners_dilemma()
    play = networks.simulate_game(RING, payoffs, 30, key=key, redraw=1)
    yield "game_network", networks.from_game(*play[:2], payoffs)
    states = networks.simulate_binary_states(RING, networks.Glauber(), 3000, key=key)
    yield "binary_network", networks.from_binary_states(states)
    coupled = networks.couple(systems.Logistic(3.9), RING, strength=0.01)
    run = jsi.simulate(coupled, np.linspace(0.2, 0.7, 5)[:, None], steps)
    yield "oscillator_network", networks.from_oscillators(run, discrete=True)
    values = np.array([2.5, 3.2, 4.5])
    yield (
        "diagram",
        analysis.bifurcation(systems.Logistic, values, [0.3], steps, points=4),
    )
    yield (
        "collapse",
        analysis.collapse(systems.Logistic, 3.8, 4.2, [0.3], np.arange(2000)),
    )
    yield "fixed_points", analysis.fixed_points(systems.Logistic(2.5), [0, 1])
    waves = np.sin(0.3 * np.arange(300))
    yield "reservoir", jsi.reservoir.fit(waves, key=key, size=20, members=1, trials=4)


if __name__ == "__main__":
    for name, result in results():
        jsi.save(Path(sys.argv[1]) / f"{name}.npz", result)
