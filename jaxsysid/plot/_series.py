"""Records against time and in the plane, with a model's own run laid over them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from ..core import Map, Records, read_records
from ..equations import MapModel
from ..systems import simulate
from ._style import axes, colour, legend_above, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_VARIABLES = 6
_LINE: dict[str, Any] = {"color": "black", "linewidth": 0.8}
_DASHES: dict[str, Any] = _LINE | {"linestyle": "--"}
_DOTS: dict[str, Any] = _LINE | {"linestyle": "", "marker": ".", "markersize": 1}


def trajectory(
    data: Any,
    ax: "Axes | None" = None,
    *,
    t: Any = None,
    model: Any = None,
    inputs: Any = None,
    variables: Sequence[str | int] | None = None,
) -> "Axes":
    """Each variable against time; of a complex one, the real part.

    Args:
        data: As for `identify`. With no times, samples are numbered.
        ax: Where to draw; by default a new figure.
        t: The step or the times, unless the data carry them.
        model: A flow or map, which is run from the start of each trial.
        inputs: The model's inputs.
        variables: By name or position; by default the first six.
    """
    records = read_records(data, t, inputs=inputs, timed=False)
    shown = _positions(records, variables, _MOST_VARIABLES)
    ax, entries = axes(ax), {}
    for ts, xs, run in _trials(records, model):
        for order, column in enumerate(shown):
            (line,) = ax.plot(
                ts, xs[:, column].real, color=colour(order), linewidth=1.2
            )
            entries[column] = line, records.names[column]
        if run is not None:
            entries[-1] = (
                ax.plot(ts, run[:, shown].real, scaley=False, **_DASHES)[0],
                "model",
            )
    ax.set_xlabel("sample" if records.ts is None else "time")
    if len(shown) == 1:
        ax.set_ylabel(literal(records.names[shown[0]]))
    if len(entries) > 1:
        legend_above(ax, list(entries.values()))
    return ax


def phase_portrait(
    data: Any,
    ax: "Axes | None" = None,
    *,
    t: Any = None,
    model: Any = None,
    inputs: Any = None,
    variables: Sequence[str | int] | None = None,
) -> "Axes":
    """One variable against another, by default the first two. See `trajectory`."""
    records = read_records(data, t, inputs=inputs, timed=False)
    shown = _positions(records, variables, 2)
    if len(shown) != 2:
        raise ValueError("A phase portrait needs two `variables`.")
    ax, entries = axes(ax), {}
    for _, xs, run in _trials(records, model):
        points = xs[:, shown].real.T
        entries["data"] = ax.plot(*points, ".", color=colour(5), markersize=3)[0]
        if run is not None:
            style = _DOTS if isinstance(model, Map) else _LINE
            path = run[:, shown].real.T
            entries["model"] = ax.plot(*path, scalex=False, scaley=False, **style)[0]
    across, up = (literal(records.names[column]) for column in shown)
    ax.set(xlabel=across, ylabel=up)
    if model is not None:
        legend_above(ax, [(line, label) for label, line in entries.items()])
    return ax


def _positions(
    records: Records, variables: Sequence[str | int] | None, most: int
) -> list[int]:
    names = records.names
    if variables is None:
        return list(range(min(len(names), most)))
    variables = [variables] if isinstance(variables, str | int) else variables
    for variable in variables:
        if variable not in names and variable not in range(len(names)):
            raise ValueError(f"`data` has no variable {variable!r}, only {names[:12]}.")
    return [names.index(v) if isinstance(v, str) else v for v in variables]


def _trials(records: Records, model: Any) -> Iterator[tuple[Any, Any, Any]]:
    """The times, the states and the model's run, if there is a model, of each trial."""
    for rows in np.split(np.arange(len(records.xs)), np.cumsum(records.lengths)[:-1]):
        ts = rows - rows[0] if records.ts is None else records.ts[rows]
        xs, inputs = records.xs[rows], records.inputs[rows]
        if model is None:
            yield ts, xs, None
        elif records.ts is None and not isinstance(model, Map):
            raise ValueError("A flow can only be laid over data with times. Pass `t`.")
        else:
            yield ts, xs, _run(model, ts, xs, inputs if inputs.size else None)


def _run(model: Any, ts: Any, xs: Any, inputs: Any) -> Float[np.ndarray, "time state"]:
    """From the first complete state; NaN before it, and after any blow-up."""
    first = int(np.isfinite(xs).all(axis=1).argmax())
    run = np.full(xs.shape, np.nan, xs.dtype)
    inputs = None if inputs is None else inputs[first:]
    if isinstance(model, MapModel) and (model.form.depth > 1 or inputs is not None):
        known = first + model.form.depth
        future = model.forecast(xs[first:known], len(xs) - known, inputs)
        run[known:] = np.reshape(future, run[known:].shape)
        return run
    start, times = xs[first], ts[first:]
    if isinstance(model, Map):
        times = np.arange(len(times))
    elif getattr(getattr(model, "form", None), "depth", 1) == 2:
        near = slice(first, first + 5)
        slopes = np.polyfit(ts[near] - ts[first], xs[near], 2)[1]
        start = np.concatenate([start, slopes])
    path = simulate(model, start, times, inputs=inputs, throw=False).xs
    run[first:] = np.reshape(path, (len(times), -1))[:, : xs.shape[1]]
    return run
