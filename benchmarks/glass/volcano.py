"""The volcano transition at K = 2: where the local fields move away from zero."""

import argparse
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

import jaxsysid as jsi

from .ensembles import TOLERANCE
from .resume import kept, label, options

STRENGTHS = np.linspace(1, 3, 21)
THEORY = {"normal": np.sqrt(8 / np.pi), "lorentzian": 2.0}


@eqx.filter_jit
def _sweep(
    key: Array, size: int, duration: float, frequencies: Any
) -> Float[Array, " strength"]:
    """The mean of |P|/J over the oscillators and the later half of each run."""
    ts = np.r_[0, np.linspace(duration / 2, duration, 50)]

    def run(strength: Array) -> Array:
        glass = jsi.systems.Daido.random(
            key, size=size, rank=2, strength=strength, frequencies=frequencies
        )

        def radius(theta: Array) -> Array:
            return jnp.abs(glass.local_field(theta)).mean() / strength

        atol = 10 * TOLERANCE[frequencies]
        return (
            jsi.simulate(glass, np.zeros(size), ts, observe=radius, atol=atol)
            .xs[1:]
            .mean()
        )

    return jax.vmap(run)(STRENGTHS)


def threshold(radius: Float[np.ndarray, " strength"]) -> float:
    """The J at which the radius vanishes: 1/J is a smooth function of its square."""
    clear = radius > 0.3  # finite N rounds the onset below this
    return (
        1
        / np.polyfit(radius[clear] ** 2, 1 / STRENGTHS[clear], 1 + (clear.sum() > 10))[
            -1
        ]
    )


def _radii(
    args: argparse.Namespace, frequencies: str
) -> Float[np.ndarray, "run strength"]:
    def compute(seed: int) -> dict[str, Array]:
        return {
            "radius": _sweep(
                jax.random.key(seed), args.size, args.duration, frequencies
            )
        }

    name = label(f"volcano_{frequencies}", N=args.size, T=args.duration)
    return np.array(
        [
            kept(args.folder, f"{name}_seed-{seed}", functools.partial(compute, seed))[
                "radius"
            ]
            for seed in tqdm(range(args.runs), name, leave=False)
        ]
    )


def main() -> None:
    args = options(__doc__, size=20_000, runs=8, duration=200.0)
    figure, ax = plt.subplots(figsize=(5, 3.2), layout="constrained")
    for frequencies, theory in THEORY.items():
        radii = _radii(args, frequencies)
        found = np.array([threshold(radius) for radius in radii])
        error = found.std() / np.sqrt(max(1, len(found) - 1))
        print(
            f"{frequencies}: J = {found.mean():.3f} ± {error:.3f}; theory {theory:.3f}"
        )
        (line,) = ax.plot(
            STRENGTHS, radii.mean(axis=0), "o-", ms=3, label=frequencies.capitalize()
        )
        ax.axvline(theory, color=line.get_color(), ls="--", lw=1)
    ax.set(xlabel="coupling constant J", ylabel="mean local field |P| / J")
    ax.legend()
    figure.savefig(args.folder / "glass_volcano.png", dpi=90)


if __name__ == "__main__":
    main()
