"""`reservoir.fit` against reservoirpy, which gets as long for a random search."""

import importlib.util
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxsysid as jsi

from ..timing import Timing, measure, report

Forecaster = Callable[[np.ndarray, int], np.ndarray]

TRAINING, WASHOUT, SIZE = 5000, 100, 500


def _peer(data: np.ndarray, size: int, settings: dict, ridges: Any) -> list[Forecaster]:
    """One reservoirpy network, with a read-out for each of `ridges`."""
    from reservoirpy.nodes import Reservoir, Ridge

    mean, spread = data.mean(axis=0), data.std(axis=0)
    scaled = (data - mean) / spread
    network = Reservoir(size, input_connectivity=1.0, **settings)
    states = network.run(scaled[:-1])

    def forecaster(ridge: float) -> Forecaster:
        readout = Ridge(ridge).fit(states, scaled[1:], warmup=WASHOUT)

        def forecast(history: np.ndarray, steps: int) -> np.ndarray:
            network.reset()
            state = network.run((history[-WASHOUT:] - mean) / spread)[-1]
            future = []
            for _ in range(steps):
                future.append(readout.step(state))
                state = network.step(future[-1])
            return mean + spread * np.array(future)

        return forecast

    return [forecaster(ridge) for ridge in ridges]


def _search(data: np.ndarray, seconds: float, seed: int) -> Forecaster:
    """Random settings, ranked by free runs through the last fifth, until time is up."""
    random, split = np.random.default_rng(seed), 4 * len(data) // 5
    ridges, steps = (1e-10, 1e-6, 1e-2), 40
    starts = np.linspace(split, len(data) - steps, 6).astype(int)
    deadline, trials = time.perf_counter() + seconds, []
    while time.perf_counter() < deadline or not trials:
        low, high = np.log([[0.1, 0.2, 0.05], [1.2, 1, 3]])
        radius, leak, gain = np.exp(random.uniform(low, high)).tolist()
        settings = {"sr": radius, "lr": leak, "input_scaling": gain, "seed": seed}
        settings["bias"] = random.uniform(-1, 1, SIZE)
        for ridge, forecast in zip(
            ridges, _peer(data[:split], SIZE, settings, ridges), strict=True
        ):
            errors = np.sqrt((_errors(forecast, data, starts, steps) ** 2).mean(axis=0))
            trials.append((np.log(errors.clip(1e-15, 1)).mean(), ridge, settings))
    _, ridge, settings = min(trials, key=lambda trial: trial[0])
    return _peer(data, SIZE, settings, [ridge])[0]


def _errors(forecast: Forecaster, data: np.ndarray, starts: Any, steps: int) -> Any:
    """`(start, step)`, in units of the data's spread."""
    errors = [forecast(data[:s], steps) - data[s : s + steps] for s in starts]
    return np.sqrt(((np.array(errors) / data.std(axis=0)) ** 2).mean(axis=2))


def _valid_time(data: np.ndarray, steps: int, exponent: float) -> Callable:
    def accuracy(forecast: Forecaster) -> str:
        starts = np.linspace(TRAINING, len(data) - steps, 25).astype(int)
        valid = (
            (_errors(forecast, data, starts, steps) < 0.4).cumprod(axis=1).sum(axis=1)
        )
        return f"{np.median(valid) * exponent:.1f} Lyapunov times"

    return accuracy


def _error_ahead(data: np.ndarray) -> Callable:
    def accuracy(forecast: Forecaster) -> str:
        errors = _errors(forecast, data, range(TRAINING, len(data) - 100, 13), 100)
        ahead = np.sqrt((errors**2).mean(axis=0))
        valid = np.median((errors < 0.4).cumprod(axis=1).sum(axis=1))
        return (
            f"errors {ahead[0]:.3f}, {ahead[9]:.2f} and {ahead[49]:.2f} at 1, 10 and "
            f"50 steps, valid for {valid:.0f}"
        )

    return accuracy


def _compare(job: str, data: np.ndarray, accuracy: Callable, seed: int) -> None:
    key = jax.random.key(seed)
    ours = measure(lambda: jsi.reservoir.fit(data[:TRAINING], key=key), 1)
    # The peer also gets the time that our first call spends on compiling.
    theirs = measure(lambda: _search(data[:TRAINING], ours.first, seed), 0)
    theirs = Timing(theirs.first, theirs.warm, accuracy(theirs.result))
    both = f"{accuracy(ours.result.forecast)}; peer {theirs.result}"
    report(job, ours, "reservoirpy, random search", theirs, both)


def main(seed: int = 0) -> None:
    if importlib.util.find_spec("reservoirpy") is None:
        return
    from reservoirpy.datasets import santafe_laser

    run = jsi.simulate(jsi.systems.Lorenz(), [-8, 7, 27], np.arange(12000) * 0.02)
    lorenz = np.asarray(run.xs)[500:]
    _compare("Reservoir, Lorenz", lorenz, _valid_time(lorenz, 1500, 0.02 * 0.906), seed)
    intensity = santafe_laser().reshape(-1, 1).astype(float)
    _compare("Reservoir, Santa Fe laser", intensity, _error_ahead(intensity), seed)
