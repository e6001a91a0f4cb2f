"""Verdicts on systems with known answers: `python -m benchmarks.relaxation [glass]`."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy import cos, exp, ndarray, sin
from scipy.integrate import solve_ivp
from scipy.signal import lfilter
from scipy.special import j0

import jaxsysid as jsi

# As shares of each variable's standard deviation.
NOISES = 0.0, 0.001, 0.01
Record = Callable[[], tuple[ndarray, ndarray]]


class Case(NamedTuple):
    """A record `(trajectory, time, state)` and its times; the true gap or power."""

    record: Record
    verdict: str
    value: float = np.nan

    def judge(self, noise: float, seed: int = 0) -> jsi.Relaxation:
        xs, ts = self.record()
        draws = np.random.default_rng(seed).normal(size=xs.shape)
        return jsi.relaxation(xs + noise * xs.std(axis=(0, 1)) * draws, ts)


def formula(function: Callable[[ndarray], ndarray], duration: float) -> Record:
    ts = np.linspace(0, duration, 2001)
    return lambda: (function(ts)[None, :, None], ts)


def flow(rate: Callable[..., Any], starts: Sequence[Any], duration: float) -> Record:
    ts = np.linspace(0, duration, 2001)

    def run(x0: Any) -> ndarray:
        settings = {"t_eval": ts, "rtol": 1e-11, "atol": 1e-13, "method": "DOP853"}
        span, x0 = (0, duration), np.atleast_1d(x0)
        return solve_ivp(lambda _, x: rate(*x), span, x0, **settings).y.T

    return functools.cache(lambda: (np.stack([run(x0) for x0 in starts]), ts))


def sine_power(eta: int) -> Record:
    return flow(lambda x: -(sin(x) ** eta), np.pi * np.array([0.5, 0.3, 0.1]), 30)


def ogielski_stein(c: float, duration: float) -> Case:
    levels = np.arange(80)
    rates = c * (1 + c) / (1 - c) * c**levels
    record = formula(lambda t: exp(-np.outer(t, rates)) @ 0.5**levels, duration)
    return Case(record, "algebraic", np.log(2) / np.log(1 / c))


def rotor(
    growth: Callable[[float], float], speed: float, r0: float, end: float
) -> Record:
    """r' = r growth(r), turning at a constant speed."""

    def rate(x: float, y: float) -> list[float]:
        outward = growth(np.hypot(x, y))
        return [outward * x - speed * y, outward * y + speed * x]

    return flow(rate, [[r0, 0]], end)


def lorenz(rho: float) -> Record:
    def rate(x: float, y: float, z: float) -> list[float]:
        return [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]

    return flow(rate, [[1, 1, 1]], 30)


def van_der_pol(mu: float, duration: float) -> Record:
    return flow(lambda x, v: [v, mu * (1 - x**2) * v - x], [[0.5, 0]], duration)


def wandering(memory: float) -> Record:
    draws = np.random.default_rng(1).normal
    return formula(lambda t: lfilter([1], [1, -memory], draws(size=len(t))), 30)


def _cases(verdict: str, table: dict[str, tuple[Record, float]]) -> dict[str, Case]:
    return {
        name: Case(record, verdict, value) for name, (record, value) in table.items()
    }


EXPONENTIAL = {
    "sin θ": (sine_power(1), 1),
    "Settled early": (formula(lambda t: 2 + exp(-t), 200), 1),
    "Slow, 1.5 lifetimes": (formula(lambda t: exp(-0.05 * t), 30), 0.05),
    "Two rates": (formula(lambda t: exp(-2 * t) + exp(-0.2 * t), 30), 0.2),
    "Three rates": (formula(lambda t: exp(-10 * t) + exp(-t) + exp(-t / 10), 50), 0.1),
    "Critical damping": (formula(lambda t: (1 + t) * exp(-t), 20), 1),
    "Logistic": (formula(lambda t: 1 / (1 + 99 * exp(-t)), 25), 1),
    "Near a pitchfork": (flow(lambda x: -0.1 * x - x**3, [1], 60), 0.1),
    "Damped sine": (formula(lambda t: exp(-0.1 * t) * cos(2 * t), 50), 0.1),
    "Heavily damped sine": (formula(lambda t: exp(-t) * sin(1.5 * t), 15), 1),
    "Pendulum": (flow(lambda x, v: [v, -sin(x) - 0.2 * v], [[2.5, 0]], 80), 0.1),
    "Lorenz, ρ = 10": (lorenz(10), 0.5955),
    "Forced, with a transient": (formula(lambda t: cos(2 * t) + exp(-t / 5), 60), 0.2),
    "Stuart-Landau cycle": (rotor(lambda r: 1 - r**2, 1, 0.1, 40), 2),
    "Van der Pol cycle, μ = 0.2": (van_der_pol(0.2, 150), 0.2005),
    "Van der Pol cycle, μ = 1": (van_der_pol(1, 80), 1.059),
}
ALGEBRAIC = {
    "sin² θ": (sine_power(2), 1),
    "sin³ θ": (sine_power(3), 0.5),
    "sin⁵ θ": (sine_power(5), 0.25),
    "Critical pitchfork": (formula(lambda t: (1 + 2 * t) ** -0.5, 50), 0.5),
    "Saddle-node": (formula(lambda t: 1 / (1 + t), 50), 1),
    "Steep power": (formula(lambda t: (1 + t) ** -3.0, 100), 3),
    "Two powers": (formula(lambda t: (1 + t) ** -0.5 + 1 / (1 + t), 200), 0.5),
    "Under an exponential": (
        formula(lambda t: 0.2 / (1 + t) ** 0.5 + exp(-t), 100),
        0.5,
    ),
    "Centre manifold": (flow(lambda x, y: [-x * y, x**2 - y], [[1, 0.2]], 200), 0.5),
    "Critical Hopf": (rotor(lambda r: -(r**2), 2, 1, 100), 0.5),
    "Bessel J₀": (formula(j0, 200), 0.5),
    "Quadratic drag": (flow(lambda x, v: [v, -x - 0.3 * v * abs(v)], [[1, 0]], 200), 1),
    "Degenerate cycle": (rotor(lambda r: (1 - r) ** 3 / r, 3, 2, 100), 0.5),
}
RELAXING = _cases("exponential", EXPONENTIAL) | _cases("algebraic", ALGEBRAIC)
RELAXING["Ogielski-Stein, c = 1/2"] = ogielski_stein(0.5, 100)
RELAXING["Ogielski-Stein, c = 1/4"] = ogielski_stein(0.25, 1000)
NEITHER = {
    name: Case(record, "inconclusive")
    for name, record in {
        "White noise": wandering(0),
        "Correlated noise": wandering(0.99),
        "Random walk": wandering(1),
        "Steady oscillation": formula(cos, 60),
        "Half a beat": formula(lambda t: cos(t) + cos(1.02 * t), 140),
        "Chaos": lorenz(28),
        "Growth": formula(lambda t: exp(0.2 * t), 30),
        "Logarithm": formula(lambda t: -np.log1p(t), 100),
        "Inverse logarithm": formula(lambda t: 1 / np.log(np.e + t), 1000),
        "Stretched, β = 0.5": formula(lambda t: exp(-(t**0.5)), 50),
        "Stretched, β = 0.8": formula(lambda t: exp(-(t**0.8)), 20),
        "Gaussian": formula(lambda t: exp(-(t**2) / 2), 10),
        "A tenth of a lifetime": formula(lambda t: exp(-t), 0.1),
    }.items()
}


def _cell(found: jsi.Relaxation, case: Case) -> str:
    if found.verdict == "inconclusive":
        return "inconclusive"
    value = found.gap if found.verdict == "exponential" else found.power
    return f"{value:.3g}" if found.verdict == case.verdict else "WRONG"


def _row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def suite() -> None:
    print("| System | Truth | Clean | 0.1% noise | 1% noise |\n|---|---|---|---|---|")
    right = np.zeros(len(NOISES), int)
    for name, case in (RELAXING | NEITHER).items():
        found = [case.judge(noise) for noise in NOISES]
        right += [name in RELAXING and f.verdict == case.verdict for f in found]
        truth = f"{case.verdict}, {case.value:.3g}" if name in RELAXING else "neither"
        _row(name, truth, *(_cell(f, case) for f in found))
    _row(f"Right, of {len(RELAXING)}", "", *right)


def glass(size: int = 1000, keys: int = 5) -> None:
    print("| K | J | Key | Verdict | Glass order |\n|---|---|---|---|---|")
    ts = 0.01 * np.arange(3001)
    library = jsi.features.Fourier(5)
    library += jsi.features.PhasePairs(5 * size, jax.random.key(1))
    run = jax.vmap(lambda system, x0: jsi.simulate(system, x0, ts).xs, (None, 0))
    for rank, strength in (2, 1.0), (2, 1.75), (size, 1.75):
        for seed in range(keys):
            system = jsi.systems.Daido.random(
                jax.random.key(seed), size=size, rank=rank, strength=strength
            )
            phases = run(system, system.ordered_states())
            found = jsi.relaxation(phases, ts, library=library)
            order = f"{found.glass_order:.3f} ± {found.glass_order_error:.3f}"
            _row(rank, strength, seed, found.verdict, order)


if __name__ == "__main__":
    glass() if sys.argv[1:] == ["glass"] else suite()
