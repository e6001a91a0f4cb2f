"""A model's coefficients, and its attractors against a parameter."""

from typing import TYPE_CHECKING

import numpy as np

from ..analysis import Collapse, Diagram
from ..equations import Model
from ._style import axes, colour, legend_above, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def coefficients(model: Model, ax: "Axes | None" = None) -> "Axes":
    """Each non-zero coefficient, with its 95% interval."""
    ax, labels, equations = axes(ax), [], model.as_dict()
    values = [value for terms in equations.values() for value in terms.values()]
    sizes = np.abs(values)
    spread = bool(values) and sizes.max() > 100 * sizes.min()
    modulus = spread or np.iscomplexobj(values)
    for row, (state, terms) in enumerate(equations.items()):
        for term, value in terms.items():
            error = 0.0
            if model.assessment is not None:
                error = 1.96 * float(
                    model.standard_errors[row, model.terms.index(term)]
                )
            shown, height = abs(value) if modulus else value, len(labels)
            ax.errorbar(shown, height, xerr=error, fmt="o", color=colour(row))
            text = f"{value:.4g}" + f" ± {error:.1g}" * (error > 0)
            place = ax.get_yaxis_transform()
            ax.text(1.02, height, text, transform=place, va="center", size="small")
            labels.append(literal(f"{state}:  {term}"))
    if spread:
        ax.set_xscale("log")
    else:
        ax.axvline(0, color="0.4", linewidth=0.7)
    ax.set_xlabel("|coefficient|" if modulus else "coefficient")
    ax.grid(axis="y", color="0.9")
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    return ax


def bifurcation(
    diagram: Diagram,
    ax: "Axes | None" = None,
    *,
    collapse: Collapse | None = None,
    parameter: str = "parameter",
) -> "Axes":
    """The attractor's points against the parameter, with any `collapse` marked."""
    ax, entries = axes(ax), []
    values, points = np.asarray(diagram.values), np.real(diagram.points)
    size = 2 if points.size < 5000 else 0.6
    across = np.broadcast_to(values[:, None], points.shape)
    style = {"markersize": size, "markeredgewidth": 0, "rasterized": True}
    ax.plot(across.ravel(), points.ravel(), "o", color=colour(0), **style)
    if np.any(diagram.escaped):
        where, place = np.asarray(diagram.escaped).tolist(), ax.get_xaxis_transform()
        band = ax.fill_between(values, 0, 1, where, transform=place, color="0.9")
        entries.append((band, "escaped"))
    if collapse is not None and collapse.found:
        ax.axvspan(
            *np.asarray(collapse.bracket), color=colour(3), alpha=0.25, linewidth=0
        )
        line = ax.axvline(float(collapse.value), color=colour(3), linewidth=1)
        entries.append((line, f"collapse at {collapse.value:.5g}"))
    if entries:
        legend_above(ax, entries)
    ax.set(xlabel=literal(parameter), ylabel=literal(diagram.names[diagram.variable]))
    ax.margins(x=0)
    return ax
