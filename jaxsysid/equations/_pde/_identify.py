"""`identify_pde`: from fields on a grid to the equations that they obey."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core import Status, as_count, is_traced, namespace, require_x64
from .._control import Array
from .._form import Form
from ._axes import Axis
from ._basis import FieldBasis
from ._candidates import AXES, Setting
from ._design import channels_of
from ._fitting import fit, make_patch, usable_boxes, weak_rows
from ._model import PdeModel
from ._reading import read_grid, read_trials
from ._rows import Patch
from ._structure import (
    free_of_divergence,
    is_complex,
    jumps_at_seam,
    possible_velocities,
)

_MOST_CANDIDATES = 3000


def identify_pde(
    u: Any,
    t: Any = None,
    *,
    grid: Any,
    periodic: bool | Sequence[bool] = False,
    degree: int = 2,
    max_order: int = 4,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    order: int = 1,
    incompressible: bool | Sequence[str] | None = None,
) -> PdeModel:
    """The sparse partial differential equations that noisy fields obey.

    The equation u_t = Σ cⱼ ∂ʲfⱼ(u) is integrated by parts against smooth test functions,
    so the data are never differentiated. The scales of those functions, and the terms,
    are chosen from the data.

    >>> x, t = np.linspace(0, 1, 64), np.linspace(0, 1, 50)[:, None]
    >>> heat = sum(np.exp(-0.01 * k**2 * t) * np.cos(k * x + k) for k in (3, 8, 14))
    >>> print(identify_pde(heat, t, grid=(x,)))
    u_t = 0.01 u_xx

    Args:
        u: A real or complex field `(time, *space)`, a dict of such fields by name, a
            `Trajectory` of fields, or a list of these as trials. NaN marks a missing
            value or a masked region.
        t: The step, the times, or a list of these.
        grid: The coordinates along each axis of space, which are named x, y and z.
        periodic: Whether the fields wrap around, for all axes or for each. A periodic
            axis does not repeat its first point at its end.
        degree: A term is a field or a derivative, times a monomial of the fields or of
            position up to this degree. So 2 offers `u^2*u_x`, `|u|^2*u` and `u*x^2`.
        max_order: Of the derivatives in space.
        inputs: Known fields by name, such as a force: `(time, *space)` or `(*space)`.
        order: Of the derivative in time, 1 or 2.
        incompressible: The names of a divergence-free velocity, one for each axis.
            Its equation is then found without the pressure. True takes the first
            fields, and by default such a velocity is looked for.
    """
    require_x64()
    if order not in (1, 2):
        raise ValueError(f"`order` must be 1 or 2, not {order!r}.")
    limits = as_count(degree, "degree"), as_count(max_order, "max_order"), order
    coordinates, flags = read_grid(grid, periodic)
    trials = read_trials(u, t, inputs, coordinates, flags)
    boxes = usable_boxes(trials)
    kinds = [[is_complex(v, box.axes) for v in box.variables] for box in boxes]
    complexes = tuple(np.any(kinds, axis=0).tolist())
    setting = Setting(trials.fields, trials.inputs, complexes, flags, *limits)
    _require_room(setting)
    patches = [make_patch(box, complexes, len(trials.fields)) for box in boxes]
    axes = tuple(box.axes for box in boxes)
    failures = _failures(patches[0], axes[0], setting)
    Status.of(failures).throw()
    velocity, overlooked = _find_velocity(incompressible, patches[0], axes[0], setting)
    setting = setting._replace(velocity=velocity)
    with np.errstate(over="ignore", invalid="ignore"):
        rows = weak_rows(patches, axes=axes, setting=setting)
        coefficients, assessment = fit(rows, setting=setting)
    later = dict.fromkeys(assessment.status.reasons, ~assessment.status.ok)
    status = Status.of(failures | overlooked | later)
    status.throw()
    return PdeModel(
        namespace(coefficients, status).where(status.ok, coefficients, np.nan),
        FieldBasis(setting),
        Form(depth=order),
        dataclasses.replace(
            assessment, status=status, adequate=assessment.adequate & status.ok
        ),
        coordinates,
        flags,
    )


def _require_room(setting: Setting) -> None:
    """Refuse a library too large to search, before it is listed."""
    if setting.max_order > 8:
        raise ValueError(f"`max_order` must be at most 8, not {setting.max_order}.")
    channels, size = sum(map(len, channels_of(setting))), setting.degree + 1
    products = math.comb(channels + size, size) + math.comb(
        setting.dimensions + size, size
    )
    count = channels * products * (2 + setting.dimensions)
    if count > _MOST_CANDIDATES:
        raise ValueError(
            f"{channels} real fields and inputs with `degree={setting.degree}` give about "
            f"{count:,} unknowns, and {_MOST_CANDIDATES:,} can be searched. Lower "
            "`degree`, or pass fewer fields."
        )


def _failures(
    patch: Patch, axes: tuple[Axis, ...], setting: Setting
) -> dict[str, Array]:
    """What makes the fields unfit, as reasons with their flags."""
    xp, failures = namespace(patch), {}
    if is_traced(patch):
        finite = xp.stack([xp.isfinite(channel).all() for channel in patch.channels])
        failures[
            "Under a transform, `u` and `inputs` must hold no NaN or infinity."
        ] = ~finite.all()
    for name, channels in zip(setting.fields, channels_of(setting), strict=False):
        spread = sum(patch.surveys[channel].spread for channel in channels)
        failures[f"The field {name!r} is constant, so it shows no equation."] = (
            spread == 0
        )
        for index, axis in enumerate(axes):
            if axis.periodic:
                field, seen = patch.channels[channels[0]], patch.surveys[channels[0]]
                failures[
                    f"The field {name!r} jumps where the ends of {AXES[index - 1]} meet. "
                    "Pass `periodic=False`, or drop the last point if it repeats the first."
                ] = jumps_at_seam(field, seen, axis=index)
    return failures


def _find_velocity(
    given: Any, patch: Patch, axes: tuple[Axis, ...], setting: Setting
) -> tuple[tuple[int, ...], dict[str, Array]]:
    """The divergence-free variables, and the failure if a transform hides them."""
    names = setting.fields + setting.inputs
    real = [i for i, flag in enumerate(setting.is_complex) if not flag]
    fields = range(len(setting.fields))
    options = [
        velocity
        for places in possible_velocities(len(real), setting.dimensions)
        for velocity in [tuple(real[place] for place in places)]
    ]
    if given is False or (given is None and not options):
        return (), {}
    if given is not None:
        wanted = names[: setting.dimensions] if given is True else tuple(given)
        velocity = tuple(names.index(name) for name in wanted if name in names)
        if velocity not in options or len({i in fields for i in velocity}) > 1:
            raise ValueError(
                f"`incompressible` must name one real field for each of two or three "
                f"axes, or one input for each, from {names}; it has {wanted}."
            )
        return velocity, {}
    channels = channels_of(setting)
    variables = [patch.channels[channels[i][0]] for i in real]
    flags = free_of_divergence(variables, patch.surveys, axes=axes)
    flags = flags & np.array(
        [len({i in fields for i in option}) == 1 for option in options]
    )
    if is_traced(flags):
        reason = (
            "Some fields form a divergence-free velocity, which a transform cannot act "
            "on. Name them with `incompressible`, or pass `incompressible=False`."
        )
        return (), {reason: flags.any()}
    velocity = options[flags.argmax()] if flags.any() else ()
    found = [names[i] for i in velocity]
    if found != sorted(found) and sorted(found) == list("uvw"[: len(found)]):
        raise ValueError(
            f"The axes of `u` seem to be in the wrong order: the velocity is free of "
            f"divergence only with {found[0]} along x and {found[1]} along y. Transpose "
            f"the fields, or pass `incompressible={tuple(found)}` if that is meant."
        )
    return velocity, {}
