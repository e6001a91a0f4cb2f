"""Figs. 4 and S5 to S7: the Koopman spectra of the three regimes.

The library has 4NM terms. `--harmonics 1,3,5` lists the M for Fig. S5, and the other
figures use the last. `--detail 0` leaves out the pseudospectra and Fig. S6.
`--regimes 2` runs one regime alone, so that the peak memory is its own.
"""

import argparse
import resource
import time
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxsysid as jsi

from .resume import kept, label, options
from .runs import REGIMES, STEP, Regime, coherence, phases

REAL, IMAG = np.linspace(-1.5, 0.5, 21), np.arange(-20, 21) * 0.75
# The cut in the authors' notebooks.
PUBLISHED_CUT = 5e-8
Result = dict[str, Any]


def analyse(
    args: argparse.Namespace, regime: Regime, harmonics: int, detail: bool
) -> Result:
    """One spectrum, with its pseudospectrum and eigenfunctions if `detail`."""

    def compute() -> Result:
        record = phases(args.folder, regime, args.size, args.duration, args.seed)
        ts = STEP * np.arange(record.shape[1])
        pairs = jsi.features.PhasePairs(
            args.size * harmonics, jax.random.key(args.seed + 1)
        )
        start, busy = time.perf_counter(), time.process_time()
        spectrum = jsi.edmd(
            record, STEP, library=jsi.features.Fourier(harmonics) + pairs
        )
        fields = "exponents", "residuals", "trusted", "amplitudes"
        result = {name: np.asarray(getattr(spectrum, name)) for name in fields} | {
            "seconds": time.perf_counter() - start,
            "busy": time.process_time() - busy,
            "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
            "ts": ts[::5],
            "r": coherence(record[:, ::5]),
            "rebuilt": abs(
                spectrum.reconstruct(lambda x: jnp.exp(1j * x).mean(), ts[::5])
            ),
        }
        if detail:
            rows = np.linspace(0, len(ts) - 1, 21).astype(int)
            result["times"] = ts[rows]
            result["courses"] = abs(spectrum.eigenfunctions(record[0, rows]))
            result["least"] = spectrum.pseudospectrum(REAL[None] + 1j * IMAG[:, None])
        return result

    settings = {"N": args.size, "K": regime.rank or "N", "J": regime.strength}
    settings |= {
        "T": args.duration,
        "M": harmonics,
        "seed": args.seed,
        "detail": detail,
    }
    result = kept(args.folder, label("spectrum", **settings), compute)
    rates, trusted = -result["exponents"].real, result["trusted"]
    print(
        f"{regime}, D = {4 * args.size * harmonics:,}: rank {len(rates)}, "
        f"{trusted.sum()} trusted; mean decay rate {rates[trusted].mean():.4f}, or "
        f"{rates[result['residuals'] < PUBLISHED_CUT].mean():.4f} at the authors' "
        "cut; r(t) within "
        f"{abs(result['rebuilt'] - result['r']).max():.1e}; {result['seconds']:.0f} s "
        f"({result['busy']:.0f} s of CPU), {result['gigabytes']:.1f} GB",
        flush=True,
    )
    return result


def draw_exponents(ax: Any, result: Result) -> None:
    for mask, colour in (~result["trusted"], "black"), (result["trusted"], "orange"):
        points = result["exponents"][mask]
        ax.scatter(points.real, points.imag, 5, colour, linewidths=0)
    ax.set(xlim=REAL[[0, -1]], ylim=IMAG[[0, -1]])


def figure_4(results: list[Result]) -> Any:
    figure, axes = plt.subplots(
        3, 3, figsize=(10, 8), sharey="row", layout="constrained"
    )
    for regime, result, (top, middle, bottom) in zip(
        REGIMES, results, axes.T, strict=True
    ):
        if "least" in result:
            least, levels = np.log10(result["least"]), np.arange(-10, -5.9, 0.25)
            shading = top.contourf(
                REAL, IMAG, least, levels, cmap="Blues_r", extend="both"
            )
            if regime == REGIMES[-1]:
                figure.colorbar(shading, ax=axes[0], label="log₁₀ least residual")
        draw_exponents(top, result)
        top.set(title=str(regime), xlabel="Re μ")
        trusted = result["trusted"]
        for sizes, r, rebuilt in zip(
            abs(result["amplitudes"]), result["r"], result["rebuilt"], strict=True
        ):
            middle.semilogy(
                result["exponents"].real[trusted], sizes[trusted], ".", ms=2
            )
            bottom.loglog(result["ts"][1:], r[1:], lw=1.5)
            bottom.loglog(result["ts"][1:], rebuilt[1:], "k--", lw=0.6)
        middle.set(xlim=REAL[[0, -1]], xlabel="Re μ")
        bottom.set(xlabel="time t", ylim=(1e-3, 1.5))
    for ax, name in zip(
        axes[:, 0], ["Im μ", "amplitude", "r, and from the modes (dashed)"], strict=True
    ):
        ax.set_ylabel(name)
    return figure


def figure_s5(ladder: dict[int, list[Result]], size: int) -> Any:
    figure, axes = plt.subplots(
        len(ladder),
        3,
        figsize=(9, 2.6 * len(ladder)),
        squeeze=False,
        sharex=True,
        sharey=True,
        layout="constrained",
    )
    for (harmonics, results), row in zip(ladder.items(), axes, strict=True):
        for regime, result, ax in zip(REGIMES, results, row, strict=True):
            draw_exponents(ax, result)
            ax.set_title(f"{regime}, D = {4 * size * harmonics:,}", fontsize=9)
    figure.supxlabel("Re μ")
    figure.supylabel("Im μ")
    return figure


def figure_s6(results: list[Result]) -> Any:
    """The eigenfunctions along the first run; the rebuilt r(t) is in `figure_4`."""
    figure, axes = plt.subplots(
        1, 3, figsize=(10, 3), sharey=True, layout="constrained"
    )
    for regime, result, ax in zip(REGIMES, results, axes, strict=True):
        modes = np.flatnonzero(result["trusted"])
        modes = modes[:: max(len(modes) // 12, 1)]
        rates, sizes = (
            result["exponents"].real[modes],
            abs(result["amplitudes"][0, modes]),
        )
        ax.semilogy(
            result["times"],
            sizes * np.exp(np.outer(result["times"], rates)),
            "k",
            lw=0.5,
        )
        ax.semilogy(result["times"], result["courses"][:, modes], ".")
        ax.set(
            title=str(regime),
            xlabel="time t",
            ylim=np.median(sizes) * np.array([1e-4, 1e3]),
        )
    axes[0].set_ylabel("|φ(x(t))|, and its exponential")
    return figure


def figure_s7(result: Result) -> Any:
    figure, axes = plt.subplots(1, 4, figsize=(11, 2.8), layout="constrained")
    rates = -result["exponents"].real
    modes = np.flatnonzero(result["trusted"] & (rates > 0))[::-1]
    names = ["decay rate −Re μ", *(f"amplitude in run {run}" for run in (1, 2, 3))]
    for ax, values, name in zip(
        axes, [rates, *abs(result["amplitudes"])], names, strict=True
    ):
        ax.semilogy(values[modes], ".", ms=2)
        ax.set(xlabel="mode, from the fastest", ylabel=name)
    return figure


def main() -> None:
    args = options(
        __doc__,
        size=10_000,
        duration=100.0,
        seed=0,
        harmonics="5",
        regimes="0,1,2",
        detail=1,
    )
    harmonics = [int(m) for m in args.harmonics.split(",")]
    regimes = [REGIMES[int(index)] for index in args.regimes.split(",")]
    ladder = {
        m: [
            analyse(args, r, m, bool(args.detail) and m == harmonics[-1])
            for r in regimes
        ]
        for m in harmonics
    }
    if tuple(regimes) == REGIMES:
        results = ladder[harmonics[-1]]
        figures = {
            "spectra": figure_4(results),
            "convergence": figure_s5(ladder, args.size),
            "rates": figure_s7(results[-1]),
        }
        if args.detail:
            figures["eigenfunctions"] = figure_s6(results)
        for name, figure in figures.items():
            figure.savefig(args.folder / f"glass_{name}.png", dpi=90)


if __name__ == "__main__":
    main()
