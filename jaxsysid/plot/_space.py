"""Networks and fields."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike

from ..core import Trajectory
from ..networks import Network
from ._style import axes, colour, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS = 40


def network(
    result: Network, ax: "Axes | None" = None, *, positions: Any = None
) -> "Axes":
    """The links, as wide as their weights, and orange if they are negative.

    `positions` maps nodes to points; by default springs place them.
    """
    import networkx

    ax, graph = axes(ax), result.to_networkx()
    if positions is None:
        positions = networkx.spring_layout(graph.to_undirected(), weight=None, seed=0)
    weights = np.array([weight for *_, weight in graph.edges(data="weight")])
    labelled = len(graph) <= _MOST_LABELS
    size = 220 if labelled else max(4000 // len(graph), 6)
    networkx.draw_networkx(
        graph,
        positions,
        ax=ax,
        with_labels=labelled,
        labels={node: literal(node) for node in graph},
        font_size=8,
        node_size=size,
        node_color=colour(5),
        width=list(0.3 + 1.2 * abs(weights) / abs(weights).max(initial=0)),
        edge_color=["0.35" if weight > 0 else colour(1) for weight in weights],
    )
    ax.set_axis_off()
    return ax


def field(
    u: Any,
    ax: "Axes | None" = None,
    *,
    t: Any = None,
    grid: Sequence[ArrayLike] | None = None,
    frame: int = -1,
    name: str = "u",
) -> "Axes":
    """A field, or its modulus, over x and time; in two dimensions, its `frame`.

    Args:
        u: One field, `(time, x)` or `(time, x, y)`, or a `Trajectory` of one.
        ax: Where to draw; by default a new figure.
        t: The step or the times, unless `u` carries them.
        grid: The coordinates along each axis; by default the points are numbered.
        frame: The position in time of the snapshot.
        name: For the colour bar.
    """
    if isinstance(u, Trajectory):
        u, t = u.xs, u.ts if t is None else t
    u, name = np.asarray(u), literal(name)
    if u.ndim not in (2, 3):
        raise ValueError(f"`u` must be (time, x) or (time, x, y), not {u.shape}.")
    if u.dtype.kind == "c":
        u, name = abs(u), f"|{name}|"
    points: list[Any] = [np.arange(size) for size in u.shape]
    if t is not None:
        points[0] = np.ravel(t) if np.ndim(t) else t * points[0]
    if grid is not None:
        points[1:] = map(np.ravel, grid)
    if (sizes := tuple(map(len, points))) != u.shape:
        raise ValueError(f"`u` has shape {u.shape}, but `t` and `grid` give {sizes}.")
    ax = axes(ax)
    if u.ndim == 2:
        across, up, values = points[1], points[0], u
        ax.set(xlabel="x", ylabel="sample" if t is None else "time")
    else:
        across, up, values = points[1], points[2], u[frame].T
        ax.set(xlabel="x", ylabel="y", aspect="equal")
    reach = np.nanmax(abs(values))
    signed = min(np.nanmax(values), -np.nanmin(values)) > 0.1 * reach
    colours: Any = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if signed else {}
    image = ax.pcolormesh(across, up, values, rasterized=True, **colours)
    ax.figure.colorbar(image, ax=ax, label=name)
    return ax
