"""The paper's three regimes, run from its three ordered states and kept on disk."""

from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

import jaxsysid as jsi
from jaxsysid.systems import Daido

from .resume import label

STEP = 0.01
# Samples between one save and the next.
_STRETCH = 500


class Regime(NamedTuple):
    """A rank K, or None for K = N, and a coupling constant J."""

    rank: int | None
    strength: float

    def __str__(self) -> str:
        return f"K = {self.rank or 'N'}, J = {self.strength:g}"

    def glass(self, size: int, seed: int = 0) -> Daido:
        """The system, in the frame that turns with its mean frequency."""
        rank = self.rank or size + size % 2
        key = jax.random.key(seed)
        glass = Daido.random(key, size=size, rank=rank, strength=self.strength)
        return Daido(glass.omega - glass.omega.mean(), glass.strength, glass.coupling)


REGIMES = Regime(2, 1.0), Regime(2, 1.75), Regime(None, 1.75)


@eqx.filter_jit
def _advance(glass: Daido, starts: Array, ts: Array) -> Array:
    return jax.vmap(lambda x0: jsi.simulate(glass, x0, ts).xs)(starts)


def phases(
    folder: Path, regime: Regime, size: int, duration: float, seed: int = 0
) -> Float[np.ndarray, "3 time size"]:
    """The three runs, sampled every `STEP`, as a read-only memory-mapped array."""
    steps = round(duration / STEP)
    name = label(
        "phases",
        N=size,
        K=regime.rank or "N",
        J=regime.strength,
        steps=steps,
        seed=seed,
    )
    path = folder / f"{name}.npy"
    if not path.exists():
        partial = folder / f"{name}.partial.npy"
        _fill(partial, regime.glass(size, seed), steps, str(regime))
        partial.replace(path)
    return np.load(path, mmap_mode="r")


def _fill(path: Path, glass: Daido, steps: int, description: str) -> None:
    # The length of this file counts the stretches that are safely written.
    tally = path.with_suffix(".tally")
    done = tally.stat().st_size if tally.exists() and path.exists() else 0
    shape = 3, steps + 1, len(glass.omega)
    record = np.lib.format.open_memmap(path, "r+" if done else "w+", float, shape)
    record[:, 0] = glass.ordered_states()
    starts = range(0, steps, _STRETCH)
    with tally.open("ab" if done else "wb", buffering=0) as marks:
        for start in tqdm(starts[done:], description, initial=done, total=len(starts)):
            ts = STEP * np.arange(min(_STRETCH, steps - start) + 1)
            record[:, start : start + len(ts)] = _advance(glass, record[:, start], ts)
            record.flush()
            marks.write(b".")
    tally.unlink()


def coherence(record: Float[np.ndarray, "3 time size"]) -> Float[np.ndarray, "3 time"]:
    """The order parameter of a record on disk, read a stretch at a time."""
    pieces = [
        jsi.systems.order_parameter(record[:, start : start + _STRETCH])
        for start in range(0, record.shape[1], _STRETCH)
    ]
    return np.concatenate(pieces, axis=1)
