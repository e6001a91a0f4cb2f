"""The order parameter from θ = 0, over many draws of the glass."""

import functools
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

import jaxsysid as jsi

from .resume import kept, label

TIMES = np.unique(np.r_[0, np.geomspace(0.1, 20, 48).round(3), 0.5, 1, 2, 3, 5, 8, 12])
# The fastest of N Lorentzian oscillators turns about N times faster than the rest, and
# barely feels them. A tight tolerance would spend nearly every step on it.
TOLERANCE = {"normal": 1e-6, "lorentzian": 1e-4}
_BATCH = 8


@eqx.filter_jit
def _batch(
    seeds: Array, size: int, rank: int, strength: Array, frequencies: Any
) -> Array:
    def run(seed: Array) -> Array:
        glass = jsi.systems.Daido.random(
            jax.random.key(seed),
            size=size,
            rank=rank,
            strength=strength,
            frequencies=frequencies,
        )
        return jsi.simulate(
            glass,
            np.zeros(size),
            TIMES,
            observe=jsi.systems.order_parameter,
            atol=TOLERANCE[frequencies],
        ).xs

    # Only a GPU gains by running several at once.
    return jax.lax.map(
        run, seeds, batch_size=None if jax.default_backend() == "cpu" else _BATCH
    )


def ensemble(
    folder: Path,
    runs: int,
    size: int,
    rank: int,
    strength: float,
    frequencies: str = "normal",
) -> Float[np.ndarray, "run time"]:
    """r at `TIMES`, for the seeds 0 to `runs` − 1."""

    def compute(first: int) -> dict[str, Array]:
        seeds = first + np.arange(_BATCH)
        return {"r": _batch(seeds, size, rank, np.asarray(strength), frequencies)}

    name = label(frequencies, N=size, K=rank, J=f"{strength:g}")
    batches = [
        kept(folder, f"{name}_from-{first}", functools.partial(compute, first))["r"]
        for first in tqdm(range(0, runs, _BATCH), name, leave=False)
    ]
    return np.concatenate(batches)[:runs]


def floor(size: int) -> float:
    """The mean order parameter of N independent, uniform phases."""
    return float(np.sqrt(np.pi / (4 * size)))


def even(rank: float) -> int:
    """The nearest rank that a glass can have."""
    return 2 * max(1, round(rank / 2))
