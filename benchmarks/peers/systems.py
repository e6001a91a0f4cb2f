"""`simulate` against SciPy's `solve_ivp`, at the same tolerance."""

import importlib.util
from collections.abc import Callable
from typing import Any

import diffrax
import jax
import numpy as np

import jaxsysid as jsi

from ..timing import Timing, measure, report

TS = np.linspace(0, 10, 1001)


def _lorenz(t: float, state: np.ndarray) -> list[float]:
    x, y, z = state.tolist()
    return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]


def _solve(
    rate: Callable, x0: Any, ts: np.ndarray, method: str, tolerance: float
) -> np.ndarray:
    from scipy.integrate import solve_ivp

    return solve_ivp(
        rate, ts[[0, -1]], x0, method, ts, rtol=tolerance, atol=tolerance
    ).y.T


def _lorenz_runs(count: int, tolerance: float) -> None:
    starts = np.random.default_rng(0).normal([0, 0, 25], 5, size=(count, 3))

    def run(x0: Any) -> jax.Array:
        return jsi.simulate(
            jsi.systems.Lorenz(), x0, TS, rtol=tolerance, atol=tolerance
        ).xs

    batch = jax.jit(jax.vmap(run)) if count > 1 else lambda starts: [run(starts[0])]
    ours = measure(lambda: batch(starts))

    def loop(method: str, count: int) -> Timing:
        return measure(
            lambda: [
                _solve(_lorenz, x0, TS, method, tolerance) for x0 in starts[:count]
            ],
            3 if count == 1 else 0,
        )

    method = min(("RK45", "DOP853", "LSODA"), key=lambda name: loop(name, 1).warm)
    theirs = loop(method, count)
    truth = np.array([_solve(_lorenz, x0, TS, "DOP853", 3e-14) for x0 in starts[:10]])

    def error(runs: Any) -> float:
        return np.median(np.abs(np.array(runs[:10]) - truth).max(axis=(1, 2)))

    job = f"{count} Lorenz run{'s' * (count > 1)}, T = 10, tolerance {tolerance:g}"
    accuracy = f"error {error(ours.result):.0e}, peer {error(theirs.result):.0e}"
    report(job, ours, f"solve_ivp, {method}", theirs, accuracy)


def _stiff() -> None:
    def rate(t: float, state: np.ndarray) -> list[float]:
        x, y = state.tolist()
        return [y, 1000 * (1 - x * x) * y - x]

    ts, system = np.linspace(0, 3000, 101), jsi.systems.VanDerPol(1000)
    ours = measure(
        lambda: (
            jsi.simulate(
                system, [2, 0], ts, solver=diffrax.Kvaerno5(), rtol=1e-8, atol=1e-8
            ).xs
        )
    )
    truth = _solve(rate, [2, 0], ts, "LSODA", 1e-13)
    for method in "Radau", "LSODA":
        theirs = measure(lambda m=method: _solve(rate, [2, 0], ts, m, 1e-8), 1)
        errors = [np.abs(timing.result - truth).max() for timing in (ours, theirs)]
        accuracy = "error {:.0e}, peer {:.0e}".format(*errors)
        report(
            "Stiff Van der Pol, μ = 1000",
            ours,
            f"solve_ivp, {method}",
            theirs,
            accuracy,
        )


def main() -> None:
    if importlib.util.find_spec("scipy") is None:
        return
    for count, tolerance in (1, 1e-10), (256, 1e-6), (256, 1e-10):
        _lorenz_runs(count, tolerance)
    _stiff()
