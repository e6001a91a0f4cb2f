"""Sweeps against loops of SciPy's `solve_ivp`, and invariants against dysts."""

import importlib.util
from typing import Any

import numpy as np

import jaxsysid as jsi

from ..timing import Timing, measure, report

X0, TOLERANCE = [1, 1, 1], 1e-8


def _lorenz(t: float, state: np.ndarray, rho: float = 28) -> list[float]:
    x, y, z = state.tolist()
    return [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]


def _family(rho: Any) -> jsi.Flow:
    return jsi.systems.Lorenz(rho=rho)


def _diagram() -> None:
    from scipy.integrate import solve_ivp

    def peak(t: float, state: np.ndarray, rho: float) -> float:
        return 8 / 3 * state[2] - state[0] * state[1]

    peak.direction = 1
    rhos, every, tolerances = (
        np.linspace(1, 250, 1000),
        50,
        {"rtol": TOLERANCE, "atol": TOLERANCE},
    )

    def loop(method: str) -> list[np.ndarray]:
        runs = (
            solve_ivp(
                _lorenz,
                (0, 100),
                X0,
                method,
                [],
                events=peak,
                args=(rho,),
                **tolerances,
            )
            for rho in rhos[every // 2 :: every]
        )
        return [run.y_events[0][run.t_events[0] > 50, 2] for run in runs]

    ours = measure(
        lambda: jsi.analysis.bifurcation(
            _family, rhos, X0, [0, 100], variable="z", **tolerances
        )
    )
    for method in "DOP853", "LSODA":
        some = measure(lambda method=method: loop(method), 0)
        theirs = Timing(some.first * every, some.warm * every, None)
        # The last of the values has a periodic orbit, so its maxima can be compared.
        gap = abs(np.nanmax(ours.result.points[-every // 2]) - some.result[-1].max())
        accuracy = f"maxima agree to {gap:.0e}; peer timed on 1 value in {every}"
        job = "Bifurcation diagram, 1,000 Lorenz values, T = 100"
        report(job, ours, f"solve_ivp, {method}", theirs, accuracy)


def _spectrum() -> None:
    from scipy.integrate import solve_ivp

    def linearised(t: float, joined: np.ndarray) -> np.ndarray:
        x, y, z = joined[:3].tolist()
        jacobian = np.array([[-10, 10, 0], [28 - z, -1, -x], [y, x, -8 / 3]])
        return np.append(_lorenz(t, joined[:3]), jacobian @ joined[3:].reshape(3, 3))

    def benettin() -> np.ndarray:
        state, basis, logs = X0, np.eye(3), []
        for _ in range(600):
            end = solve_ivp(
                linearised,
                (0, 0.5),
                np.append(state, basis),
                "DOP853",
                rtol=TOLERANCE,
                atol=TOLERANCE,
            ).y[:, -1]
            state, (basis, stretch) = end[:3], np.linalg.qr(end[3:].reshape(3, 3))
            logs.append(np.log(abs(stretch.diagonal())) / 0.5)
        return np.mean(logs[60:], axis=0)

    ours = measure(lambda: jsi.analysis.lyapunov(_family(28), X0, [0, 300]))
    theirs = measure(benettin, 0)
    errors = (
        abs(np.asarray(t.result) - [0.9056, 0, -14.5723]).max() for t in (ours, theirs)
    )
    accuracy = "error {:.0e}, peer {:.0e}".format(*errors)
    report("Lorenz exponents, T = 300", ours, "solve_ivp with QR", theirs, accuracy)


def _invariants(length: int) -> None:
    from dysts.analysis import gp_dim, max_lyapunov_exponent_rosenstein

    run = jsi.simulate(_family(28), [-8, 7, 27], 0.02 * np.arange(length))
    x = np.asarray(run.xs)[:, 0]
    points = jsi.analysis.embed(x)
    for job, function, peer in (
        ("Correlation dimension (2.05)", jsi.analysis.correlation_dimension, gp_dim),
        (
            "Largest exponent (0.906)",
            lambda x: jsi.analysis.largest_lyapunov(x, 0.02),
            lambda points: max_lyapunov_exponent_rosenstein(
                points,
                min_tsep=60,
                tau=0.02,
                trajectory_len=120,
                fit="poly",
                fit_offset=40,
            ),
        ),
    ):
        ours = measure(lambda function=function: function(x))
        theirs = measure(lambda peer=peer: peer(points), 0)
        accuracy = f"{ours.result:.3f}, peer {theirs.result:.3f} on our embedding"
        report(f"{job}, {length:,} samples", ours, "dysts", theirs, accuracy)


def main() -> None:
    if importlib.util.find_spec("scipy") is not None:
        _diagram()
        _spectrum()
    if importlib.util.find_spec("dysts") is not None:
        _invariants(8000)
