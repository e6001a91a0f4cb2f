"""What one curve, one trajectory or a whole record says, and how those are pooled."""

import enum
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from ...core import namespace
from ._loops import pick


class Reason(enum.IntEnum):
    """The two verdicts, then the reasons for neither, the most telling first."""

    EXPONENTIAL = 0
    ALGEBRAIC = 1
    CONFLICT = 2
    OTHER_LAW = 3
    SHORT = 4
    NOISY = 5
    NO_LIMIT = 6
    STEADY = 7
    SPARSE = 8
    UNRESOLVED = 9
    BORDERLINE = 10
    FAILED = 11


class Evidence(NamedTuple):
    """What a verdict rests on, for plots. Unused entries are NaN.

    Attributes:
        lengths: An eighth, a quarter, a half and all of the record.
        gaps: The slowest rate found within each length. It settles under exponential
            relaxation, and falls as about 1 / length under algebraic relaxation.
        rates: Decay rates of the modes, and their `amplitudes`.
        times: Since the start, of the points of the `curve` that was judged.
        errors: The standard errors of those points.
    """

    lengths: Float[Array, " 4"]
    gaps: Float[Array, " 4"]
    rates: Float[Array, " mode"]
    amplitudes: Float[Array, " mode"]
    times: Float[Array, " point"]
    curve: Float[Array, " point"]
    errors: Float[Array, " point"]


class Finding(NamedTuple):
    """A `Reason` and its numbers.

    Attributes:
        gap: The slowest rate, if the relaxation is exponential.
        bound: An upper bound on the slowest rate; infinite if no decay was seen.
        limit: Where the curve is heading.
    """

    reason: Int[Array, ""]
    gap: Float[Array, ""]
    gap_error: Float[Array, ""]
    bound: Float[Array, ""]
    power: Float[Array, ""]
    power_error: Float[Array, ""]
    limit: Float[Array, ""]
    evidence: Evidence


def first_reason(cases: dict[Reason, Array], otherwise: Reason) -> Int[Array, ""]:
    """The first reason whose flag is set."""
    xp = namespace(list(cases.values()))
    flags = xp.stack([xp.asarray(flag) for flag in (*cases.values(), True)])
    return xp.asarray(np.array([*cases, otherwise]))[xp.argmax(flags)]


def pool(findings: Finding) -> Finding:
    """The slowest of a stack of findings, since it decides how the whole relaxes."""
    xp = namespace(findings)
    reason, bound = findings.reason, findings.bound.min()
    exponential, algebraic = reason == Reason.EXPONENTIAL, reason == Reason.ALGEBRAIC
    gaps = xp.where(exponential, findings.gap + 3 * findings.gap_error, np.inf)
    powers = xp.where(algebraic, findings.power + 3 * findings.power_error, np.inf)
    index = xp.select(
        [algebraic.any(), exponential.any()],
        [powers.argmin(), gaps.argmin()],
        reason.argmin(),
    )
    found = pick(findings, index)
    # Something else decays more slowly than the exponential, or the power law, found.
    conflict = xp.where(
        algebraic.any(),
        gaps.min() < found.bound,
        exponential.any() & (bound < 0.8 * (found.gap - 3 * found.gap_error)),
    )
    return found._replace(
        reason=xp.where(conflict, Reason.CONFLICT, found.reason), bound=bound
    )
