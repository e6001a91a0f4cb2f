"""Reading fields, their grid and their times."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core import Array, Trajectory, as_inexact, is_traced, namespace, read_records
from ._axes import FEWEST_SAMPLES, Axis
from ._candidates import AXES, Setting


class Box(NamedTuple):
    """Fields and then inputs, `(time, *space)`.

    An input has length 1 along any axis on which it does not vary.
    """

    variables: tuple[Array, ...]
    axes: tuple[Axis, ...]

    def part(self, *slices: slice) -> "Box":
        """The box within `slices`, one for each of the first axes."""
        whole = slice(None)
        slices += (whole,) * (len(self.axes) - len(slices))
        variables = (
            v[*(s if n > 1 else whole for s, n in zip(slices, v.shape, strict=True))]
            for v in self.variables
        )
        return Box(tuple(variables), tuple(map(Axis.__getitem__, self.axes, slices)))


class Trials(NamedTuple):
    """One box for each trial, and the names of its variables."""

    boxes: list[Box]
    fields: tuple[str, ...]
    inputs: tuple[str, ...]


def read_grid(grid: Any, periodic: Any) -> tuple[tuple[Array, ...], tuple[bool, ...]]:
    """One array of coordinates for each axis of space, and whether each is periodic."""
    if is_traced(grid):
        raise TypeError("`grid` sets the test functions, so it must not be traced.")
    if not isinstance(grid, list | tuple) or (grid and np.ndim(grid[0]) == 0):
        grid = (grid,)
    if not 1 <= len(grid) <= len(AXES):
        raise ValueError(f"`grid` must hold 1, 2 or 3 axes, not {len(grid)}.")
    flags = np.ravel(periodic)
    if flags.dtype != bool or len(flags) not in (1, len(grid)):
        raise ValueError(
            "`periodic` must be True or False, or hold one of them for each of the "
            f"{len(grid)} axes of `grid`, not {periodic!r}."
        )
    flags = tuple(np.broadcast_to(flags, len(grid)).tolist())
    return tuple(map(_read_coordinates, grid, AXES, flags)), flags


def _read_coordinates(values: Any, name: str, periodic: bool) -> np.ndarray:
    points = np.squeeze(as_inexact(values, "grid"))
    if points.ndim != 1 or not points.size or points.dtype.kind == "c":
        raise ValueError(
            f"`grid` must hold one real coordinate array an axis, as in `grid=(x, y)`, "
            f"and not a step or a mesh; its {name} has shape {np.shape(values)}."
        )
    steps = np.diff(points) * np.sign(points[-1] - points[0])
    if not (np.isfinite(points).all() and (steps > 0).all()):
        raise ValueError(f"The {name} of `grid` must be finite and strictly monotonic.")
    if periodic and not Axis(tuple(np.sort(points))).even:
        raise ValueError(
            f"The {name} of `grid` is uneven, so its period is unknown. Pass "
            "`periodic=False`, which suits any field."
        )
    return points


def read_trials(
    u: Any,
    t: Any,
    inputs: Any,
    grid: Sequence[Array],
    periodic: Sequence[bool],
    like: Setting | None = None,
) -> Trials:
    """Check the fields against their grid and times, with coordinates made to rise.

    The variables are put in the order of `like`, or else of the first trial.
    """
    members = _split(u, len(grid))
    times, forcings = (_for_each(given, len(members)) for given in (t, inputs))
    backwards = tuple(1 + i for i, points in enumerate(grid) if points[0] > points[-1])
    space = [
        Axis(tuple(np.sort(x).tolist()), p) for x, p in zip(grid, periodic, strict=True)
    ]
    boxes, names = [], None if like is None else (like.fields, like.inputs)
    for member, time, forcing in zip(members, times, forcings, strict=True):
        fields, own_times = _read_fields(member, len(grid))
        if like and not isinstance(member, Mapping) and len(fields) == len(like.fields):
            fields = dict(zip(like.fields, fields.values(), strict=True))
        time = own_times if time is None else time
        shape = _common_shape(fields, time, grid)
        _require_samples(shape)
        given = _read_inputs(forcing, shape)
        names = names or (tuple(fields), tuple(given))
        if (set(fields), set(given)) != (set(names[0]), set(names[1])):
            raise ValueError(
                f"Every record must hold the fields {names[0]} and the inputs "
                f"{names[1]}, but one has {tuple(fields)} and {tuple(given)}."
            )
        _require_names([*fields, *given], len(grid))
        variables = [(fields | given)[name] for name in names[0] + names[1]]
        axes = (_read_times(time, shape[0]), *space)
        _require_smooth(axes)
        boxes.append(
            Box(tuple(namespace(v).flip(v, backwards) for v in variables), axes)
        )
    assert names is not None
    return Trials(boxes, *names)


def _split(u: Any, dimensions: int) -> list[Any]:
    if isinstance(u, Trajectory) and u.ts.ndim == 2:
        return [Trajectory(ts, xs) for ts, xs in zip(u.ts, u.xs, strict=True)]
    if not isinstance(u, list | tuple) or not u:
        return [u]
    whole = isinstance(u[0], Mapping | Trajectory) or np.ndim(u[0]) > dimensions
    return list(u) if whole else [u]


def _for_each(given: Any, trials: int) -> list[Any]:
    several = isinstance(given, list | tuple) and len(given) == trials
    return list(given) if several else [given] * trials


def _read_fields(member: Any, dimensions: int) -> tuple[dict[str, Array], Any]:
    times = None
    if isinstance(member, Trajectory):
        times, member = member.ts, _read_array(member.xs, "u")
        if member.ndim == dimensions + 2 and member.shape[1] <= 3:
            member = {
                name: member[:, i] for i, name in enumerate("uvw"[: member.shape[1]])
            }
    fields = member if isinstance(member, Mapping) else {"u": member}
    if not fields:
        raise ValueError("`u` holds no fields.")
    return {str(name): _read_array(field, "u") for name, field in fields.items()}, times


def _read_array(values: Any, argument: str) -> Array:
    array = as_inexact(values, argument)
    if not is_traced(array) and np.isinf(array).any():
        where = tuple(np.argwhere(np.isinf(array))[0].tolist())
        raise ValueError(
            f"`{argument}` is infinite at {where}. Put NaN there to mark it as missing."
        )
    return array


def _common_shape(
    fields: Mapping[str, Array], t: Any, grid: Sequence[np.ndarray]
) -> tuple[int, ...]:
    shape = next(iter(fields.values())).shape
    if any(field.shape != shape for field in fields.values()):
        shapes = {name: field.shape for name, field in fields.items()}
        raise ValueError(f"The fields of `u` must have one shape, but have {shapes}.")
    space, count = tuple(map(len, grid)), np.size(t) if np.size(t) > 1 else None
    if shape[1:] == space and count in (None, shape[0]):
        return shape
    rest = list(shape)
    for size in (*space, count):
        if size in rest:
            rest.remove(size)
    if len(shape) == len(space) + 1 and len(rest) == (count is None):
        advice = "Its axes are in the wrong order: transpose `u`, or reorder `grid`."
    elif len(shape) == len(space) + 1:
        advice = "Give one coordinate for each sample along each axis."
    else:
        advice = "Give `grid` an array for each axis, and several fields as a dict."
    layout = ", ".join(["time", *AXES[: len(space)]])
    wanted = ", ".join(map(str, [count or "any", *space]))
    raise ValueError(
        f"`u` has shape {shape}, which does not match `t` and `grid`: they call for "
        f"({layout}) = ({wanted}). {advice}"
    )


def _read_inputs(inputs: Any, shape: tuple[int, ...]) -> dict[str, Array]:
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping):
        raise TypeError(
            '`inputs` must be a dict of known fields, as in `{"f": force}`.'
        )
    arrays = {}
    for name, values in inputs.items():
        given = _read_array(values, "inputs")
        array = arrays[str(name)] = given[None] if given.shape == shape[1:] else given
        sizes = zip(array.shape, shape, strict=False)
        if array.ndim != len(shape) or any(own not in (1, n) for own, n in sizes):
            raise ValueError(
                f"The input {name!r} has shape {given.shape}. It must be the fields' "
                f"{shape}, with 1 for any axis along which it is constant, or "
                f"{shape[1:]} if it is steady."
            )
    return arrays


def _require_names(names: Sequence[str], dimensions: int) -> None:
    taken = ["t", *AXES[:dimensions]]
    for name in names:
        if name in taken:
            raise ValueError(
                f"The name {name!r} is used twice among the fields of `u`, the "
                "`inputs` and the axes. Rename one."
            )
        taken.append(name)


def _read_times(t: Any, count: int) -> Axis:
    if is_traced(t):
        raise TypeError("`t` sets the test functions, so it must not be traced.")
    times: Any = read_records(np.zeros(count), t).ts
    return Axis(tuple(times.tolist()))


def _require_samples(shape: tuple[int, ...]) -> None:
    for name, size in zip("t" + AXES, shape, strict=False):
        if size < FEWEST_SAMPLES:
            raise ValueError(
                f"`u` has {size} samples along {name}, and needs {FEWEST_SAMPLES}."
            )


def _require_smooth(axes: Sequence[Axis]) -> None:
    if not any(axis.smooth for axis in axes):
        raise ValueError(
            "`t` and `grid` are uneven along every axis. One at least needs even or "
            "smoothly changing steps, for noise to be told from signal."
        )
