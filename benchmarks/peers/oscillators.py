"""The oscillator glass against `solve_ivp` with NumPy's products."""

import importlib.util
from collections.abc import Callable

import jax
import numpy as np

import jaxsysid as jsi
from jaxsysid.systems import Daido

from ..timing import Timing, measure, report

TOLERANCE = 1e-6


def _peer(
    glass: Daido, product: Callable, start: np.ndarray, ts: np.ndarray, method: str
) -> Timing:
    from scipy.integrate import solve_ivp

    omega, strength = np.asarray(glass.omega), float(glass.strength)

    def rate(t: float, theta: np.ndarray) -> np.ndarray:
        cos, sin = np.cos(theta), np.sin(theta)
        return omega + strength * (cos * product(sin) - sin * product(cos))

    return measure(
        lambda: (
            solve_ivp(
                rate, ts[[0, -1]], start, method, ts, rtol=3e-14, atol=TOLERANCE
            ).y.T
        ),
        0,
    )


def _compare(
    job: str, glass: Daido, product: Callable, ts: np.ndarray, counts: tuple[int, ...]
) -> None:
    starts = np.asarray(glass.ordered_states())[: max(counts)]
    truth = jsi.simulate(glass, starts[0], ts, atol=1e-9).xs

    def run(glass: Daido, x0: jax.Array) -> jax.Array:
        return jsi.simulate(glass, x0, ts, atol=TOLERANCE).xs

    trials = {
        method: _peer(glass, product, starts[0], ts, method)
        for method in ("RK45", "DOP853")
    }
    method = min(trials, key=lambda name: trials[name].warm)
    peers = [
        trials[method],
        *(_peer(glass, product, x0, ts, method) for x0 in starts[1:]),
    ]
    for count in counts:
        batch = jax.jit(jax.vmap(run, (None, 0)))
        ours = measure(lambda batch=batch, count=count: batch(glass, starts[:count]), 1)
        seconds = sum(peer.warm for peer in peers[:count])
        errors = [
            np.sqrt(np.mean((xs - truth) ** 2))
            for xs in (ours.result[0], peers[0].result)
        ]
        report(
            f"{job}, T = {ts[-1]:g}, {count} initial state{'s' * (count > 1)}",
            ours,
            f"solve_ivp, {method}",
            Timing(seconds, seconds, None),
            "RMS error {:.0e}, peer {:.0e}".format(*errors),
        )


def main() -> None:
    if importlib.util.find_spec("scipy") is None:
        return
    key = jax.random.key(0)
    glass = Daido.random(key, size=10**4, rank=10**4, strength=1.75)
    matrix = np.asarray(glass.coupling.matrix())
    _compare(
        "Glass, N = K = 10⁴",
        glass,
        lambda x: matrix @ x,
        np.linspace(0, 3, 301),
        (1, 3),
    )

    glass = Daido.random(key, size=10**6, rank=2, strength=1.75)
    signs, weights = np.asarray(glass.coupling.signs), np.array([-1e-6, 1e-6])
    _compare(
        "Glass, N = 10⁶, K = 2",
        glass,
        lambda x: weights * (signs @ x) @ signs,
        np.linspace(0, 3, 11),
        (1,),
    )
