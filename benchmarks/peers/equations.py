"""`identify` beside PySINDy."""

import functools
import importlib.util
import warnings
from typing import Any

import jax
import numpy as np

import jaxsysid as jsi

from ..timing import measure, report

STEP = 0.01


def _lorenz(rhos: np.ndarray, samples: int) -> np.ndarray:
    def run(rho: Any) -> Any:
        system = jsi.systems.Lorenz(rho=rho)
        return jsi.simulate(
            system, np.array([-8.0, 7, 27]), STEP * np.arange(samples)
        ).xs

    return np.asarray(jax.vmap(run)(rhos))


def _accuracy(ours: Any, theirs: Any, rhos: Any) -> str:
    """Both list a cubic library's terms as 1, x, y, z, ..., so ρ is entry (1, 1)."""
    parts = []
    for found in map(np.asarray, (ours, theirs)):
        terms = np.count_nonzero(found, axis=(-2, -1)).max()
        parts.append(
            f"{terms} terms, ρ to {np.abs(found[..., 1, 1] / rhos - 1).max():.0e}"
        )
    return " against ".join(parts)


def _noisy_fit(samples: int) -> None:
    import pysindy

    ts, xs = STEP * np.arange(samples), _lorenz(np.array([28.0]), samples)[0]
    xs = xs + 0.01 * xs.std(axis=0) * np.random.default_rng(0).normal(size=xs.shape)

    def peer() -> np.ndarray:
        library = pysindy.WeakPDELibrary(
            function_library=pysindy.PolynomialLibrary(3),
            spatiotemporal_grid=ts,
            K=samples // 5,
            H_xt=20 * STEP,
        )
        model = pysindy.SINDy(feature_library=library, optimizer=pysindy.STLSQ(0.2))
        return model.fit(xs, t=ts).coefficients()

    ours = measure(lambda: jsi.identify(xs, STEP).coefficients)
    theirs = measure(peer, repeats=3 if samples < 10_000 else 0)
    report(
        f"`identify`, {samples:,} × 3 at 1% noise",
        ours,
        f"PySINDy weak form, {samples // 5:,} windows",
        theirs,
        _accuracy(ours.result, theirs.result, 28),
    )


def _sweep(count: int) -> None:
    import pysindy

    rhos = np.linspace(26, 34, count)
    batch, solver = (
        _lorenz(rhos, 3000),
        functools.partial(jsi.sparse.stlsq, threshold=0.03),
    )
    sweep = jax.jit(
        jax.vmap(lambda xs: jsi.identify(xs, STEP, solver=solver).coefficients)
    )

    def peer() -> np.ndarray:
        library = pysindy.PolynomialLibrary(3)
        models = (
            pysindy.SINDy(feature_library=library).fit(xs, t=STEP) for xs in batch
        )
        return np.stack([model.coefficients() for model in models])

    ours, theirs = measure(lambda: sweep(batch)), measure(peer)
    report(
        f"`identify` with `stlsq`, {count} records under `vmap`",
        ours,
        "PySINDy loop",
        theirs,
        _accuracy(ours.result, theirs.result, rhos),
    )


def main() -> None:
    """Print one row for each job."""
    if importlib.util.find_spec("pysindy") is None:
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pysindy")
        _noisy_fit(3000)
        _sweep(64)
        _noisy_fit(30_000)


if __name__ == "__main__":
    main()
