"""What kind of fields these are: truly complex, truly periodic, free of divergence."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from ...core import is_traced, namespace
from .._control import Array, frozen, staged
from ._axes import Axis, integrators
from ._rows import integrate
from ._survey import PRECISION, Survey, choose_counts, sample_lines, survey

# The largest divergence, as a share of its terms, that is put down to errors.
_LEAK = 0.07
_STRONGEST = 200


def is_complex(variable: Array, axes: tuple[Axis, ...]) -> bool:
    """Whether the imaginary part is more than rounding or noise."""
    if variable.dtype.kind != "c" or is_traced(variable):
        return variable.dtype.kind == "c"
    if np.abs(variable.imag).max() <= PRECISION * variable.real.std():
        return False
    if len(variable) == 1:
        return True
    seen = survey(variable.imag, axes=axes)
    peak = max(spectrum.max() for spectrum in seen.spectra)
    return bool(max(peak, 100 * seen.mean**2) > 2.5 * seen.noise**2)


@staged("axis")
def jumps_at_seam(field: Array, seen: Survey, *, axis: int) -> Bool[Array, ""]:
    """Whether the field is much rougher where an axis's ends meet than anywhere else."""
    xp, lines = namespace(field), sample_lines(frozen(field), axis, 33)
    wrapped = xp.concatenate([lines, lines[:, :4]], axis=1)
    sizes = xp.sort(xp.abs(xp.diff(wrapped, 4)), axis=0)[len(lines) // 2]
    return sizes[-4:].max() > xp.maximum(4 * sizes[:-4].max(), 0.01 * seen.spread)


def possible_velocities(count: int, dimensions: int) -> list[tuple[int, ...]]:
    """The ways to give each axis one of `count` variables."""
    return list(itertools.permutations(range(count), dimensions)) * (dimensions > 1)


@staged("axes")
def free_of_divergence(
    variables: Sequence[Array], surveys: Sequence[Survey], *, axes: tuple[Axis, ...]
) -> Bool[Array, " velocity"]:
    """For each of `possible_velocities`, whether its divergence is clearly near zero."""
    xp, variables = namespace(variables), frozen(variables)
    bounds = choose_counts(surveys, axes, 2**10)[1]
    matrices = [
        integrators(a, n, ((0, 0), (1, 0))) for a, n in zip(axes, bounds, strict=True)
    ]
    probes = [
        (0,) * len(axes),
        *map(tuple, np.eye(len(axes), dtype=int)[:0:-1].tolist()),
    ]
    rows = [xp.stack(list(integrate(v, matrices, probes))) for v in variables]
    flags = []
    for velocity in possible_velocities(len(variables), len(axes) - 1):
        # Noise of any colour matters least at the scales that hold the most energy.
        energy: Array = sum(rows[variable][0, 0] ** 2 for variable in velocity)
        slopes = xp.stack([rows[v][-1 - i] for i, v in enumerate(velocity)])
        slopes = slopes[:, :, xp.argsort(-energy)[:_STRONGEST]]
        squares, whole = slopes.sum(axis=0) ** 2, (slopes**2).sum(axis=(0, 2))
        left, size = (squares[0] - squares[1]).sum(), whole[0] - whole[1]
        chance = 5 * xp.linalg.norm(squares[1])
        flags.append((left < _LEAK**2 * size + chance) & (size > 4 * chance))
    return xp.stack(flags)
