"""How often `identify_pde` finds exactly the true terms, with default settings.

    python -m benchmarks.pde [FOLDER]

FOLDER holds the public fields of PDE-FIND (Rudy, Brunton, Proctor and Kutz, 2017):
burgers.mat, kdv.mat, kuramoto_sivishinky.mat, nls.mat and harmonic_osc.mat. Without it
the first three are simulated, and the last two are left out.
"""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxsysid as jsi

SEEDS = 10
TRUTHS = {
    "Burgers": {"u": {"u*u_x": -1, "u_xx": 0.1}},
    "KdV": {"u": {"u*u_x": -6, "u_xxx": -1}},
    "Kuramoto-Sivashinsky": {"u": {"u*u_x": -1, "u_xx": -1, "u_xxxx": -1}},
    "Nonlinear Schrödinger": {"u": {"u_xx": 0.5j, "|u|^2*u": 1j}},
    "Harmonic oscillator": {"u": {"u_xx": 0.5j, "u*x^2": -0.5j}},
    "Navier-Stokes": {
        w: {f"u*{w}_x": -1, f"v*{w}_y": -1, f"{w}_xx": 0.01, f"{w}_yy": 0.01}
        for w in "uv"
    },
    "Reaction-diffusion": {
        w: {
            w: 1,
            "u^3": -1,
            "u*v^2": -1,
            "u^2*v": s,
            "v^3": s,
            f"{w}_xx": 0.1,
            f"{w}_yy": 0.1,
        }
        for w, s in (("u", 1), ("v", -1))
    },
}
_LEVELS = {
    "Burgers": (0.2, 0.5),
    "KdV": (0.2, 1),
    "Kuramoto-Sivashinsky": (0.5, 1),
    "Nonlinear Schrödinger": (0.1, 1),
    "Harmonic oscillator": (0.1, 1),
    "Navier-Stokes": (0.1, 0.3),
    "Reaction-diffusion": (0.1, 0.3),
}


@dataclasses.dataclass(frozen=True)
class Case:
    """Periodic fields, under the name of their equations."""

    name: str
    fields: dict[str, np.ndarray]
    ts: np.ndarray
    grid: tuple[np.ndarray, ...]

    def noisy(self, level: float, seed: int = 0) -> dict[str, np.ndarray]:
        """The fields with white noise of `level` times their standard deviation."""
        generator, fields = np.random.default_rng(seed), {}
        for name, field in self.fields.items():
            noise = generator.normal(size=field.shape)
            if np.iscomplexobj(field):
                noise = (noise + 1j * generator.normal(size=field.shape)) / np.sqrt(2)
            fields[name] = field + level * field.std() * noise
        return fields

    def identify(self, fields: dict[str, np.ndarray], **options: Any) -> dict:
        """The terms that are found in `fields`."""
        return jsi.identify_pde(
            fields, self.ts, grid=self.grid, periodic=True, **options
        ).as_dict()

    def error(self, found: dict) -> float:
        """The largest relative error of a coefficient; ∞ if the terms are not exact."""
        truth = TRUTHS[self.name]
        if any(set(found[field]) != set(terms) for field, terms in truth.items()):
            return np.inf
        return max(
            abs(found[f][term] / c - 1) for f in truth for term, c in truth[f].items()
        )


def _simulated(name: str, system: Any, start: Any, ts: np.ndarray) -> Case:
    xs = np.asarray(jsi.simulate(system, start, ts).xs)
    fields = {"u": xs} if xs.ndim == 2 else {"u": xs[:, 0], "v": xs[:, 1]}
    return Case(name, fields, ts, system.grid(xs.shape[-1]))


def lines() -> Iterator[Case]:
    """Three fields in one dimension, of the sizes of the public ones."""
    system = jsi.systems.Burgers()
    (x,) = system.grid(256)
    yield _simulated("Burgers", system, np.exp(-((x - 6) ** 2)), 0.1 * np.arange(101))
    system = jsi.systems.KdV()
    (x,) = system.grid(512)
    solitons = sum(
        c / 2 / np.cosh(c**0.5 / 2 * (x - a)) ** 2 for c, a in ((1, 15), (0.5, 33))
    )
    yield _simulated("KdV", system, solitons, 0.1 * np.arange(201))
    system = jsi.systems.KuramotoSivashinsky()
    (x,) = system.grid(1024)
    start = np.cos(x / 16) * (1 + np.sin(x / 16))
    yield _simulated("Kuramoto-Sivashinsky", system, start, 0.4 * np.arange(251))


def turbulence(points: int = 96) -> Case:
    """Decaying flow from a random start."""
    system = jsi.systems.NavierStokes()
    start = system.random_state(jax.random.key(0), points)
    return _simulated("Navier-Stokes", system, start, 0.05 * np.arange(100))


def spiral(points: int = 96, times: int = 100) -> Case:
    """A spiral wave, over ten units of time."""
    system = jsi.systems.ReactionDiffusion()
    x, y = np.ix_(*(axis - 10 for axis in system.grid(points)))
    wave = np.tanh(np.hypot(x, y)) * np.exp(1j * (np.arctan2(y, x) - np.hypot(x, y)))
    ts = 10 / times * np.arange(times)
    return _simulated("Reaction-diffusion", system, [wave.real, wave.imag], ts)


def public(folder: Path) -> Iterator[Case]:
    """The five public fields."""
    from scipy.io import loadmat

    files = "burgers", "kdv", "kuramoto_sivishinky", "nls", "harmonic_osc"
    for index, (name, file) in enumerate(zip(TRUTHS, files, strict=False)):
        data = loadmat(folder / f"{file}.mat")
        u, ts = (data["uu"], data["tt"]) if "uu" in data else (data["usol"], data["t"])
        u = u.real.T if index < 3 else u
        yield Case(name, {"u": u}, ts.ravel(), (data["x"].ravel(),))


def main() -> None:
    """Print the table of docs/pde.md."""
    cases = public(Path(sys.argv[1])) if sys.argv[1:] else lines()
    print(
        "| Field | Samples | Error when clean | Noise | Exact | Error: median, worst |"
    )
    print("|---|---|---|---|---|---|")
    for case in (*cases, turbulence(), spiral()):
        shape = " × ".join(map(str, case.fields["u"].shape))
        start = f"{case.name} | {shape} | {case.error(case.identify(case.fields)):.0e}"
        for level in _LEVELS[case.name]:
            found = (case.identify(case.noisy(level, seed)) for seed in range(SEEDS))
            errors = [error for error in map(case.error, found) if error < np.inf]
            sizes = f"{np.median(errors):.2%}, {max(errors):.2%}" if errors else ""
            print(f"| {start} | {level:.0%} | {len(errors)} | {sizes} |", flush=True)
            start = "| |"


if __name__ == "__main__":
    main()
