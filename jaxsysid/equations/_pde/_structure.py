"""What kind of fields these are: truly complex, truly periodic, free of divergence."""

import itertools

import numpy as np
from jaxtyping import Bool

from ...core import Array, frozen, is_traced, namespace, staged
from ._axes import Axis, integrators
from ._candidates import Setting
from ._design import channels_of
from ._reading import Box
from ._rows import Patch, integrate
from ._survey import PRECISION, choose_counts, sample_lines, survey

# The largest divergence, as a share of its terms, that is put down to errors.
_LEAK = 0.07
_STRONGEST = 200


def is_complex(variable: Array, axes: tuple[Axis, ...]) -> bool:
    """Whether the imaginary part is more than rounding or noise."""
    if variable.dtype.kind != "c" or is_traced(variable):
        return variable.dtype.kind == "c"
    if np.abs(variable.imag).max() <= PRECISION * variable.real.std():
        return False
    if 1 in variable.shape:  # too few values along an axis to tell noise by
        return True
    seen = survey(variable.imag, axes=axes)
    peak = max(spectrum.max() for spectrum in seen.spectra)
    return bool(max(peak, 100 * seen.mean**2) > 2.5 * seen.noise**2)


def cut_at_seams(box: Box, fields: int) -> Box:
    """The box, no longer periodic along the axes at whose ends a field jumps."""
    if is_traced(box.variables):
        return box
    axes = tuple(
        Axis(axis.points)
        if axis.periodic and any(_jumps(field, i) for field in box.variables[:fields])
        else axis
        for i, axis in enumerate(box.axes)
    )
    return box._replace(axes=axes)


def _jumps(field: Array, axis: int) -> bool:
    """Whether the field is much rougher where the axis's ends meet than elsewhere."""
    lines = sample_lines(field, axis, 33)
    sizes = np.abs(np.diff(lines, 4, append=lines[:, :4]))
    usual = np.sort(sizes, axis=0)[len(lines) // 2]
    return usual[-4:].max() > max(2.5 * usual[:-4].max(), 0.01 * lines.std())


def possible_velocities(setting: Setting) -> list[tuple[int, ...]]:
    """The ways to give each axis a real field, or each axis a real input."""
    real, size = (
        [i for i, flag in enumerate(setting.is_complex) if not flag],
        len(setting.fields),
    )
    groups = [i for i in real if i < size], [i for i in real if i >= size]
    return [
        velocity
        for group in groups
        for velocity in itertools.permutations(group, setting.dimensions)
        if len(velocity) > 1
    ]


@staged("axes", "setting")
def free_of_divergence(
    patch: Patch, *, axes: tuple[Axis, ...], setting: Setting
) -> Bool[Array, " velocity"]:
    """For each of `possible_velocities`, whether it clearly has no divergence."""
    xp, patch = namespace(patch), frozen(patch)
    bounds = choose_counts(patch.surveys, axes, 2**10)[1]
    matrices = [
        integrators(*pair, ((0, 0), (1, 0))) for pair in zip(axes, bounds, strict=True)
    ]
    # The field itself, then its slopes from the last axis to the first.
    slopes = [(0, *setting.along(axis)) for axis in range(setting.dimensions)]
    probes = sorted([(0,) * len(axes), *slopes])
    rows = [
        xp.stack(list(integrate(patch.channels[first], matrices, probes)))
        for first, *_ in channels_of(setting)
    ]
    flags = []
    for velocity in possible_velocities(setting):
        # Noise of any colour matters least at the scales that hold the most energy.
        energy: Array = sum(rows[variable][0, 0] ** 2 for variable in velocity)
        terms = xp.stack([rows[v][-1 - axis] for axis, v in enumerate(velocity)])
        terms = terms[:, :, xp.argsort(-energy)[:_STRONGEST]]
        squares, whole = terms.sum(axis=0) ** 2, (terms**2).sum(axis=(0, 2))
        left, size = (squares[0] - squares[1]).sum(), whole[0] - whole[1]
        chance = 5 * xp.linalg.norm(squares[1])
        flags.append((left < _LEAK**2 * size + chance) & (size > 4 * chance))
    return xp.stack(flags)
