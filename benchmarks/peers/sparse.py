"""The sparse solvers beside HiGHS, scikit-learn, celer and skglm."""

import functools
import importlib.util
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxsysid as jsi
from benchmarks.timing import Timing, measure, report

Problem = tuple[np.ndarray, np.ndarray]


@functools.cache
def lorenz_states() -> np.ndarray:
    """10,000 states on the attractor."""
    ts = np.arange(11_000) * 0.01
    run = jsi.simulate(jsi.systems.Lorenz(), np.array([1.0, 1.0, 20.0]), ts)
    return np.asarray(run.xs[1000:])


def power_series(rng: np.random.Generator, rows: int, equation: int) -> Problem:
    """The 64 terms with exponents up to 3, at a mean square of 1, and a Lorenz rate."""
    states = rng.choice(lorenz_states(), rows, replace=False)
    exponents = np.array(list(itertools.product(range(4), repeat=3)))
    G = np.prod(states[:, None] ** exponents, axis=2)
    x, y, z = states.T
    rates = (10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z)
    return G / np.sqrt(np.mean(G**2, axis=0)), rates[equation]


def gaussian(rng: np.random.Generator, rows: int, terms: int, support: int) -> Problem:
    """A random matrix, and an exact combination of some of its columns."""
    G = rng.normal(size=(rows, terms))
    return G, G[:, rng.choice(terms, support, replace=False)] @ rng.normal(size=support)


def noisy(rng: np.random.Generator, problem: Problem, level: float) -> Problem:
    """The problem with noise on `y`, as a share of its spread."""
    G, y = problem
    return G, y + level * y.std() * rng.normal(size=len(y))


def difference(ours: Any, theirs: Any) -> str:
    """The largest difference of coefficients, relative to the largest of them."""
    error = np.abs(ours - theirs).max(axis=-1) / np.abs(theirs).max(axis=-1)
    return f"differ by {np.max(error):.0e}"


def installed(*packages: str) -> list[str]:
    """Those of the packages that can be imported."""
    return [name for name in packages if importlib.util.find_spec(name)]


def basis_pursuit_batch(job: str, problems: list[Problem]) -> None:
    """One vmapped call against a loop of linear programs."""
    if not installed("scipy"):
        return
    from scipy.optimize import linprog

    def highs(G: np.ndarray, y: np.ndarray) -> np.ndarray:
        costs, options = np.ones(2 * G.shape[1]), {"presolve": False}
        split = linprog(costs, A_eq=np.c_[G, -G], b_eq=y, options=options).x
        return np.subtract(*np.split(split, 2))

    Gs, ys = map(np.array, zip(*problems, strict=True))
    batched = jax.jit(jax.vmap(jsi.sparse.basis_pursuit))
    ours = measure(lambda: batched(Gs, ys).coefficients)
    theirs = measure(lambda: np.array([highs(*each) for each in problems]), repeats=1)
    report(job, ours, "HiGHS loop", theirs, difference(ours.result, theirs.result))


def lasso_peer(name: str, alpha: float, tall: bool) -> Any:
    """A peer's estimator, stopping at a relative duality gap near 1e-8."""
    shared = {"alpha": alpha, "fit_intercept": False}
    if name == "sklearn":
        from sklearn.linear_model import Lasso

        return Lasso(**shared, tol=1e-8, max_iter=10**6, precompute=tall)
    return importlib.import_module(name).Lasso(**shared, tol=1e-8, max_iter=1000)


def fastest(jobs: dict[str, Callable[[], Any]], repeats: int) -> tuple[str, Timing]:
    """The name and timing of the quickest job."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the peers' notices of non-convergence
        timings = {name: measure(job, repeats) for name, job in jobs.items()}
    return min(timings.items(), key=lambda item: item[1].warm)


def lasso(job: str, problem: Problem, share: float) -> None:
    """One solve at `share` of the alpha that gives the zero solution."""
    G, y = problem
    alpha, tall = share * np.abs(y @ G).max() / len(y), len(G) > G.shape[1]
    by_columns, on_device = np.asfortranarray(G), jax.device_put(G)  # as each likes it
    peers = {
        name: functools.partial(lasso_peer(name, alpha, tall).fit, by_columns, y)
        for name in installed("sklearn", "celer", "skglm")
    }
    if not peers:
        return
    ours = measure(
        lambda: jsi.sparse.lasso(on_device, y, alpha).coefficients, repeats=20
    )
    name, theirs = fastest(peers, repeats=3)
    job = f"{job}, {np.count_nonzero(ours.result)} kept"
    report(job, ours, name, theirs, difference(ours.result, theirs.result.coef_))


def sklearn_cv(G: np.ndarray, y: np.ndarray, tol: float) -> np.ndarray:
    """scikit-learn's coefficients, from five folds and 100 alphas."""
    from sklearn.linear_model import LassoCV

    steps = 1000 if tol >= 1e-4 else 10**5  # the default, or enough to converge
    return LassoCV(fit_intercept=False, tol=tol, max_iter=steps).fit(G, y).coef_


def celer_cv(G: np.ndarray, y: np.ndarray, tol: float) -> np.ndarray:
    """The same from celer's paths; its own `LassoCV` needs an older scikit-learn."""
    from celer import Lasso, celer_path

    alphas, errors = np.abs(y @ G).max() / len(y) * np.logspace(0, -3, 100), 0
    for test in np.array_split(np.arange(len(y)), 5):
        training = np.asfortranarray(np.delete(G, test, axis=0)), np.delete(y, test)
        path = celer_path(*training, "lasso", alphas=alphas, tol=tol)[1]
        errors += np.mean((G[test] @ path - y[test, None]) ** 2, axis=0)
    return (
        Lasso(alphas[np.argmin(errors)], fit_intercept=False, tol=tol).fit(G, y).coef_
    )


def lasso_cv(job: str, problem: Problem, peers: list[str], tol: float) -> None:
    """The default call, whose path may go deeper than the peers' three decades."""
    G, y = problem
    runs, by_columns = {"sklearn": sklearn_cv, "celer": celer_cv}, np.asfortranarray(G)
    jobs = {
        name: functools.partial(runs[name], by_columns, y, tol)
        for name in installed(*peers)
    }
    if not jobs:
        return
    ours = measure(lambda: jsi.sparse.lasso_cv(G, y).coefficients)
    name, theirs = fastest(jobs, repeats=1)
    errors = [np.std(G @ a - y) for a in (ours.result, theirs.result)]
    accuracy = f"residual {errors[0]:.3g} against {errors[1]:.3g}"
    report(job, ours, f"{name}, tol {tol:g}", theirs, accuracy)


def main() -> None:
    """Print the rows."""
    rng = np.random.default_rng(0)
    batch = [power_series(rng, 30, index % 3) for index in range(200)]
    basis_pursuit_batch("basis_pursuit, 200 power series of 30 × 64, vmap", batch)
    batch = [gaussian(rng, 30, 64, 30) for _ in range(200)]
    basis_pursuit_batch("basis_pursuit, 200 dense of 30 × 64, vmap", batch)
    batch = [gaussian(rng, 100, 400, 15) for _ in range(20)]
    basis_pursuit_batch("basis_pursuit, 20 Gaussian of 100 × 400, vmap", batch)

    library = noisy(rng, power_series(rng, 3000, 1), 0.01)
    wide = noisy(rng, gaussian(rng, 200, 1000, 20), 0.01)
    lasso("lasso, library of 3000 × 64", library, 0.1)
    lasso("lasso, library of 3000 × 64", library, 0.001)
    lasso("lasso, Gaussian 200 × 1000", wide, 0.05)
    lasso("lasso, Gaussian 200 × 1000", wide, 0.001)
    large = noisy(rng, gaussian(rng, 1000, 5000, 100), 0.01)
    lasso("lasso, Gaussian 1000 × 5000", large, 0.05)

    lasso_cv("lasso_cv, library of 3000 × 64", library, ["sklearn"], 1e-8)
    lasso_cv("lasso_cv, library of 3000 × 64", library, ["sklearn"], 1e-4)
    lasso_cv("lasso_cv, Gaussian 200 × 1000", wide, ["sklearn", "celer"], 1e-8)
    noisier = noisy(rng, gaussian(rng, 200, 1000, 20), 0.1)
    lasso_cv("lasso_cv, the same at 10% noise", noisier, ["celer"], 1e-8)


if __name__ == "__main__":
    main()
