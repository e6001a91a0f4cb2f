"""What one curve, one trajectory or a whole record says, and how those are pooled."""

import enum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray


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

    lengths: Float[ndarray, " 4"]
    gaps: Float[ndarray, " 4"]
    rates: Float[ndarray, " mode"]
    amplitudes: Float[ndarray, " mode"]
    times: Float[ndarray, " point"]
    curve: Float[ndarray, " point"]
    errors: Float[ndarray, " point"]


class Finding(NamedTuple):
    """A `Reason` and its numbers.

    Attributes:
        gap: The slowest rate, if the relaxation is exponential.
        bound: An upper bound on the slowest rate; infinite if no decay was seen.
        limit: Where the curve is heading.
    """

    reason: Reason
    gap: float
    gap_error: float
    bound: float
    power: float
    power_error: float
    limit: float
    evidence: Evidence


def first_reason(cases: dict[Reason, Any], otherwise: Reason) -> Reason:
    """The first reason whose flag is set."""
    return next((reason for reason, flag in cases.items() if flag), otherwise)


def pool(findings: list[Finding]) -> Finding:
    """The slowest of some findings, since it decides how the whole relaxes."""
    bound = min(found.bound for found in findings)
    exponential = [found for found in findings if found.reason == Reason.EXPONENTIAL]
    algebraic = [found for found in findings if found.reason == Reason.ALGEBRAIC]
    gap = min((f.gap + 4 * f.gap_error for f in exponential), default=np.inf)
    if algebraic:
        found = min(algebraic, key=lambda found: found.power + 3 * found.power_error)
        conflict = gap < found.bound
    elif exponential:
        slowest = (found for found in exponential if found.gap < 1.1 * gap)
        found = min(slowest, key=lambda found: found.gap_error)
        conflict = bound < 0.8 * (found.gap - 3 * found.gap_error)
    else:
        found, conflict = min(findings, key=lambda found: found.reason), False
    return found._replace(
        reason=Reason.CONFLICT if conflict else found.reason, bound=bound
    )
