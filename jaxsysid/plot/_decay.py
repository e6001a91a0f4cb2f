"""The evidence for a verdict on relaxation, and the order of oscillators."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike, Complex

from .. import systems
from ..core import read_records
from ..koopman import Relaxation
from ._style import axes, colour, legend_above

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def relaxation(result: Relaxation, ax: "Axes | None" = None) -> "Axes":
    """The slowest rate against the length of record: it settles if there is a gap."""
    ax = axes(ax)
    lengths, gaps = (
        np.asarray(result.evidence.lengths),
        np.asarray(result.evidence.gaps),
    )
    ax.set(xlabel="length of record", ylabel="slowest decay rate")
    seen = gaps > 0
    if not seen.any():
        ax.text(0.5, 0.5, "no rate was found", ha="center", transform=ax.transAxes)
        return ax
    length, gap = lengths[seen][-1], gaps[seen][-1]
    lines = [
        *ax.loglog(lengths[seen], gaps[seen], "o-", color=colour(0), zorder=3),
        *ax.loglog(lengths, gap + 0 * lengths, "--", color=colour(2)),
        *ax.loglog(lengths, gap * length / lengths, ":", color=colour(3)),
    ]
    ax.set_xticks(lengths, [f"{each:.3g}" for each in lengths])
    ax.set_xticks([], minor=True)
    labels = f"data ({result.verdict})", "a gap", "no gap"
    legend_above(ax, list(zip(lines, labels, strict=True)))
    return ax


def order_parameter(phases: Any, ax: "Axes | None" = None, *, t: Any = None) -> "Axes":
    """Kuramoto's r against time, over the floor √(π/4N) of N random phases."""
    records, ax = read_records(phases, t), axes(ax)
    order = np.asarray(systems.order_parameter(records.xs))
    for trial in range(len(records.lengths)):
        ts, r = (
            np.asarray(records.ts)[records.trial == trial],
            order[records.trial == trial],
        )
        ax.loglog(ts[1:] - ts[0], r[1:], color=colour(trial), linewidth=1)
    floor = np.sqrt(np.pi / (4 * len(records.names)))
    line = ax.axhline(floor, color="black", linestyle="--", linewidth=0.8)
    legend_above(ax, [(line, "noise floor √(π/4N)")])
    ax.set(xlabel="time since the start", ylabel="order parameter r")
    return ax


def volcano(fields: Complex[ArrayLike, "..."], ax: "Axes | None" = None) -> "Axes":
    """The density of `Daido.local_field`s, which has a crater past the transition."""
    ax = axes(ax)
    values: Any = np.ravel(fields)
    if values.dtype.kind != "c" or not np.isfinite(values).all():
        raise ValueError("`fields` must be finite and complex, as `local_field` gives.")
    reach = 1.1 * np.quantile(abs(values), 0.999) or 1.0
    edges = np.linspace(-reach, reach, int(np.clip(len(values) ** 0.35, 10, 80)))
    image = ax.hist2d(values.real, values.imag, edges, density=True, cmap="cividis")[3]
    ax.figure.colorbar(image, ax=ax, label="density")
    ax.set(xlabel="Re P", ylabel="Im P", aspect="equal")
    return ax
