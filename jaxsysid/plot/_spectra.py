"""Koopman spectra in the plane of exponents, and amplitude against decay."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from ..koopman import Spectrum
from ._style import COLOURS, axes, colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Limits = tuple[float, float]


def spectrum(
    result: Spectrum,
    ax: "Axes | None" = None,
    *,
    real: Limits | None = None,
    imag: Limits | None = None,
    resolution: int = 51,
) -> "Axes":
    """Trusted and spurious exponents μ over the pseudospectrum.

    Args:
        result: From `edmd`.
        ax: Where to draw; by default a new figure.
        real: The range of Re μ; by default it holds the trusted modes.
        imag: The range of Im μ, likewise.
        resolution: The points along each axis at which the pseudospectrum is found.
    """
    ax = axes(ax)
    exponents, trusted = np.asarray(result.exponents), np.asarray(result.trusted)
    shown = exponents[trusted if trusted.any() else np.isfinite(exponents)]
    least = max(0.05 * abs(shown).max(initial=0), 1e-6 / float(result.step))
    real = real or _limits(np.real(shown), least)
    imag = imag or _limits(np.imag(shown), least)
    xs, ys = np.linspace(*real, resolution), np.linspace(*imag, resolution)
    if imag[0] == -imag[1]:
        ys = (ys - ys[::-1]) / 2  # exact conjugates share their work
    residuals = np.asarray(result.pseudospectrum(xs[None] + 1j * ys[:, None]))
    shading = ax.contourf(
        xs, ys, np.log10(np.maximum(residuals, 1e-16)), 10, cmap="Blues_r"
    )
    ax.figure.colorbar(shading, ax=ax, label="log₁₀ least residual")
    ax.axvline(0, color="0.4", linewidth=0.7)
    size = 30 if len(exponents) < 50 else 16 if len(exponents) < 600 else 7
    for mask, label, fill in (
        (~trusted, "spurious", "black"),
        (trusted, "trusted", "white"),
    ):
        if mask.any():
            points = exponents[mask]
            ax.scatter(
                np.real(points),
                np.imag(points),
                size,
                fill,
                edgecolors="black",
                linewidths=0.4,
                label=label,
            )
    ax.legend(loc="upper right", fontsize="small")
    ax.set(xlim=real, ylim=imag, xlabel="Re μ", ylabel="Im μ")
    return ax


def amplitudes(result: Spectrum, ax: "Axes | None" = None) -> "Axes":
    """The size of each trusted mode against Re μ, in one colour a trajectory."""
    ax = axes(ax)
    trusted = np.asarray(result.trusted)
    rates = np.real(result.exponents)[trusted]
    sizes = abs(np.asarray(result.amplitudes))[:, trusted]
    for index, size in enumerate(sizes):
        ax.scatter(
            rates, size, 14, colour(index), linewidths=0, label=f"trajectory {index}"
        )
    ax.axvline(0, color="0.4", linewidth=0.7)
    ax.set(xlabel="Re μ", ylabel="amplitude")
    if sizes.any():
        ax.set_yscale("log")
    else:
        ax.text(0.5, 0.5, "no trusted mode", ha="center", transform=ax.transAxes)
    if 1 < len(sizes) <= len(COLOURS):
        ax.legend(fontsize="x-small")
    return ax


def _limits(values: Float[np.ndarray, " mode"], least: float) -> Limits:
    """A range that holds the values and zero, with a margin of at least `least`."""
    low, high = values.min(initial=0), values.max(initial=0)
    margin = max(0.15 * (high - low), least)
    return float(low - margin), float(high + margin)
