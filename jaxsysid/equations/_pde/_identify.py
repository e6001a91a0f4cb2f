"""`identify_pde`: from fields on a grid to the equations that they obey."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core import Array, Status, as_count, is_traced, namespace, require_x64
from .._form import Form
from ._axes import Axis
from ._basis import FieldBasis
from ._candidates import AXES, Setting
from ._design import channels_of
from ._fitting import fit, make_patches, usable_boxes, weak_rows
from ._model import PdeModel
from ._reading import Box, read_grid, read_trials
from ._rows import Patch
from ._structure import free_of_divergence, is_complex, possible_velocities

_MOST_UNKNOWNS, _HIGHEST_ORDER = 3000, 8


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

    The equation u_t = Σ cⱼ ∂ʲfⱼ(u) is integrated by parts against smooth test
    functions, so the data are never differentiated. The scales of those functions, and
    the terms, are chosen from the data.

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
    limits = as_count(degree, "degree"), as_count(max_order, "max_order"), int(order)
    coordinates, flags = read_grid(grid, periodic)
    trials = read_trials(u, t, inputs, coordinates, flags)
    boxes = usable_boxes(trials)
    kinds = [[is_complex(v, box.axes) for v in box.variables] for box in boxes]
    complexes = tuple(np.any(kinds, axis=0).tolist())
    setting = Setting(trials.fields, trials.inputs, complexes, flags, *limits)
    _require_room(setting)
    with np.errstate(over="ignore", invalid="ignore"):
        patches, axes = make_patches(boxes, setting)
        failures = _failures(patches, setting)
        Status.of(failures).throw()
        velocity, missed = _find_velocity(incompressible, patches[0], axes[0], setting)
        setting = setting._replace(velocity=velocity)
        rows = weak_rows(patches, axes=axes, setting=setting)
        coefficients, assessment = fit(rows, setting=setting)
    (overflow,) = assessment.status.reasons
    status = Status.of(failures | missed | {overflow: ~assessment.status.ok})
    status.throw()
    adequate = assessment.adequate & status.ok
    return PdeModel(
        namespace(coefficients, status).where(status.ok, coefficients, np.nan),
        FieldBasis(setting),
        Form(depth=setting.order),
        dataclasses.replace(assessment, status=status, adequate=adequate),
        coordinates,
        flags,
        _seams(boxes, trials.boxes[0]),
    )


def _require_room(setting: Setting) -> None:
    """Refuse a library too large to search, before it is listed."""
    if setting.max_order > _HIGHEST_ORDER:
        raise ValueError(
            f"`max_order` must be at most {_HIGHEST_ORDER}, not {setting.max_order}."
        )
    channels, size = channels_of(setting), setting.degree + 1
    measured = channels[len(setting.fields) - 1].stop
    products = math.comb(measured + size, size) + math.comb(
        setting.dimensions + size, size
    )
    products += (channels[-1].stop - measured) * (measured + 1)
    count = measured * products * (2 + setting.dimensions)
    if count > _MOST_UNKNOWNS:
        raise ValueError(
            f"These fields with `degree={setting.degree}` give about {count:,} terms, "
            f"and {_MOST_UNKNOWNS:,} can be searched. Lower it, or pass fewer fields."
        )


def _failures(patches: Sequence[Patch], setting: Setting) -> dict[str, Array]:
    """What makes the fields unfit, as reasons with their flags."""
    xp, failures = namespace(patches), {}
    if is_traced(patches):
        finite = [xp.isfinite(c).all() for patch in patches for c in patch.channels]
        reason = "Under a transform, `u` and `inputs` must hold no NaN or infinity."
        failures[reason] = ~xp.stack(finite).all()
    for name, channels in zip(setting.fields, channels_of(setting), strict=False):
        seen = [patch.surveys[channel] for patch in patches for channel in channels]
        varies = xp.stack([each.spread > 1e-14 * xp.abs(each.mean) for each in seen])
        reason = (
            f"The field {name!r} is constant, so it shows no equation. Leave it out."
        )
        failures[reason] = ~varies.any()
    return failures


def _seams(boxes: Sequence[Box], whole: Box) -> tuple[str, ...]:
    """The axes that were said to be periodic, but were cut where their ends meet."""
    return tuple(
        name
        for index, (name, axis) in enumerate(zip(AXES, whole.axes[1:], strict=False), 1)
        if axis.periodic and any(box.axes[index] == Axis(axis.points) for box in boxes)
    )


def _find_velocity(
    given: Any, patch: Patch, axes: tuple[Axis, ...], setting: Setting
) -> tuple[tuple[int, ...], dict[str, Array]]:
    """The divergence-free variables, and the failure if a transform hides them."""
    names, options = setting.fields + setting.inputs, possible_velocities(setting)
    if given is False or (given is None and not options):
        return (), {}
    if given is not None:
        wanted = (
            names[: setting.dimensions]
            if given is True
            else tuple(np.ravel(given).tolist())
        )
        for velocity in options:
            if tuple(names[i] for i in velocity) == wanted:
                return velocity, {}
        raise ValueError(
            "`incompressible` must name one real field, or one input, for each of two "
            f"or three axes. It has {wanted}, and the variables are {names}."
        )
    flags = free_of_divergence(patch, axes=axes, setting=setting)
    if is_traced(flags):
        reason = (
            "Some fields form a divergence-free velocity, which a transform cannot act "
            "on. Name them with `incompressible`, or pass `incompressible=False`."
        )
        return (), {reason: flags.any()}
    velocity = options[flags.argmax()] if flags.any() else ()
    found = [names[i] for i in velocity]
    if found != sorted(found) == list("uvw"[: len(found)]):
        raise ValueError(
            "The axes of `u` seem to be in the wrong order: the velocity is free of "
            f"divergence only with {found[0]} along x and {found[1]} along y. "
            f"Transpose the fields, or pass `incompressible={tuple(found)}`."
        )
    return velocity, {}
