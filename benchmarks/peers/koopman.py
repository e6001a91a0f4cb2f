"""`edmd` beside PyDMD, and its pseudospectrum beside an SVD at each point."""

import importlib.util
import warnings

import jax
import numpy as np

import jaxsysid as jsi
from jaxsysid.features import Constant, Fourier, PhasePairs

from ..timing import Timing, measure, report


def lifted_glass() -> None:
    """9,000 snapshots × 4,000 terms, cut at 1e-8. The peer's lifting is not timed."""
    from pydmd import DMD

    size, ts = 1000, np.arange(3000) * 0.01
    glass = jsi.systems.Daido.random(
        jax.random.key(0), size=size, rank=2, strength=1.75
    )
    thetas = jax.vmap(lambda x: jsi.simulate(glass, x, ts).xs)(glass.ordered_states())
    library = Fourier(1) + PhasePairs(size, jax.random.key(1))
    ours = measure(lambda: jsi.edmd(thetas, 0.01, library=library), 1)
    basis = library.bind([f"x{i}" for i in range(size)])
    lifted = np.asarray(basis.lift(thetas.reshape(-1, size))).reshape(3, len(ts), -1)
    x, y = (part.reshape(-1, 4 * size).T for part in (lifted[:, :-1], lifted[:, 1:]))
    rank = int(ours.result.rank)
    theirs = measure(lambda: DMD(svd_rank=rank, exact=False).fit(x, y), 0)
    trusted = np.asarray(ours.result.exponents)[np.asarray(ours.result.trusted)]
    distance = abs(trusted[:, None] - np.log(theirs.result.eigs)[None] / 0.01).min(
        axis=1
    )
    values = np.linalg.svd(np.linalg.qr(x.T, mode="r"), compute_uv=False)
    accuracy = (
        f"rank {rank}, as by SVD {np.sum(values > 1e-8 * values[0])}; trusted "
        f"exponents within {distance.max():.0e}; "
        f"first call {theirs.warm / ours.first:.1f}x"
    )
    report("`edmd`, 9,000 × 4,000 lifted", ours, "PyDMD `DMD`", theirs, accuracy)


def pseudospectrum() -> None:
    """51 × 51 points at rank 521. The peer is timed on every 50th, and scaled up."""
    ts, starts = np.linspace(0, 30, 15_001), np.pi * np.array([0.5, 0.4, 0.3, 0.2, 0.1])
    runs = jax.vmap(lambda x: jsi.simulate(jsi.systems.SinePower(1), x, ts))(starts)
    spectrum = jsi.edmd(runs, library=Constant() + Fourier(1000))
    # No two points are conjugates, which would halve our work.
    mu = (
        np.linspace(-4, 0.5, 51)[None] + 1j * np.linspace(-7, 9.1, 51)[:, None]
    ).ravel()
    ours = measure(lambda: spectrum.pseudospectrum(mu), 1)
    matrix, leak = map(np.asarray, spectrum._pencil[:2])

    def least(z: complex) -> float:
        pencil = np.vstack([matrix - z * np.eye(len(matrix)), leak])
        return np.linalg.svd(pencil, compute_uv=False)[-1]

    some = measure(lambda: np.array([least(z) for z in np.exp(0.002 * mu[::50])]), 0)
    seconds = some.warm * len(mu) / len(some.result)
    error = abs(np.asarray(ours.result)[::50] / some.result - 1).max()
    job = f"`.pseudospectrum`, 51 × 51 at rank {spectrum.rank}"
    report(
        job,
        ours,
        "an SVD a point",
        Timing(seconds, seconds, None),
        f"within {error:.0e}",
    )


def decay(
    samples: int, variables: int, level: float, seed: int
) -> tuple[np.ndarray, ...]:
    """Times, and a noisy oscillation with exponent −0.5 + 4i."""
    rng, ts = np.random.default_rng(seed), np.linspace(0, 10, samples)
    shape = np.exp(1j * np.pi * np.arange(variables) / variables)
    xs = np.outer(np.exp((-0.5 + 4j) * ts), shape).real
    return ts, xs + level * xs.std() * rng.normal(size=xs.shape)


def noisy() -> None:
    """The peers are given the true rank. Errors are root mean squares over 30 seeds."""
    from pydmd import BOPDMD, DMD, FbDMD

    def errors(ts: np.ndarray, xs: np.ndarray) -> list[float]:
        found = [np.asarray(jsi.edmd(xs, ts).exponents), BOPDMD(2).fit(xs.T, ts).eigs]
        found += [np.log(kind(2).fit(xs.T).eigs + 0j) / ts[1] for kind in (FbDMD, DMD)]
        return [abs(exponents - (-0.5 + 4j)).min() for exponents in found]

    for samples, variables, levels in (
        (500, 2, (0.01, 0.1, 0.3)),
        (1000, 10, (0.1,)),
        (500, 100, (0.1,)),
        (5000, 2, (0.1,)),
        (2000, 200, (0.1,)),
    ):
        for level in levels:
            ts, xs = decay(samples, variables, level, 0)
            ours = measure(lambda: jsi.edmd(xs, ts), 10)  # noqa: B023
            theirs = measure(lambda: BOPDMD(2).fit(xs.T, ts), 10)  # noqa: B023
            table = [
                errors(*decay(samples, variables, level, seed)) for seed in range(30)
            ]
            own, *peers = np.sqrt(np.mean(np.square(table), axis=0))
            accuracy = f"error {own:.2e}; BOPDMD, FbDMD, DMD " + ", ".join(
                f"{e:.2e}" for e in peers
            )
            job = f"`edmd`, {samples:,} × {variables} at {level:.0%} noise"
            report(job, ours, "PyDMD `BOPDMD`", theirs, accuracy)


def main() -> None:
    if importlib.util.find_spec("pydmd"):
        with warnings.catch_warnings(action="ignore"):  # the peer's, on conditioning
            lifted_glass()
            noisy()
    pseudospectrum()
