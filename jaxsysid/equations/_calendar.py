"""Terms in time, for records whose times are far from 0.

Over the years 2000 to 2030, the terms 1, t and t² are all but parallel. So time is
counted from the middle of such a record for the fit, and the powers of t − middle are
multiplied out afterwards.
"""

import dataclasses
import math

import numpy as np
from jaxtyping import Float

from ..core import Array, namespace, one_by_one
from ..features import Basis, Factor
from ._assessment import fold
from ._fitting import Fit
from ._selection import fit_subset

# The digits that may cancel when the powers are multiplied out.
_MOST_CANCELLATION = 1e10
TOO_FAR = (
    "The times are so far from 0, for the record's length, that the powers of t in the "
    "equations would cancel to rounding. Subtract the first time from `t`."
)


def find_origin(ts: Float[Array, " sample"]) -> tuple[Array, Array]:
    """The time to count from, and how many half-lengths of the record it is from 0."""
    xp, middle, half = (
        namespace(ts),
        (ts.max() + ts.min()) / 2,
        (ts.max() - ts.min()) / 2,
    )
    origin = xp.where(abs(middle) > 3 * half, middle, 0)
    return origin, abs(origin) / xp.where(half > 0, half, np.inf)


def cancels(coefficients: Array, basis: Basis, remoteness: Array) -> Array:
    """Whether the terms in use cannot be written in powers of t itself."""
    used = (coefficients != 0).any(axis=0)
    return (used & (remoteness ** _powers(basis) > _MOST_CANCELLATION)).any()


def multiply_out(fit: Fit, basis: Basis, origin: Array) -> Fit:
    """The fit in powers of t, from one in powers of t − `origin`."""
    coefficients, fitted = fit
    xp, powers = namespace(fit, origin), _powers(basis)
    rests: dict[tuple, int] = {}
    kinds = np.array(
        [rests.setdefault(_rest(t, basis), len(rests)) for t in basis.factors]
    )
    binomials = np.array([[math.comb(k, j) for j in powers] for k in powers])
    steps = (powers[:, None] - powers[None]).clip(0)
    shift = binomials * (kinds[:, None] == kinds[None]) * (-origin) ** steps
    whole = xp.kron(np.eye(2), shift) if fitted.is_complex else shift
    unknowns = dataclasses.replace(fitted.unknowns, shift=whole)
    subset = one_by_one(fit_subset, fitted.problem, fitted.menu, fitted.chosen)
    errors = abs(fold(unknowns.errors(subset.covariance), fitted.is_complex))
    fitted = dataclasses.replace(fitted, unknowns=unknowns, standard_errors=errors)
    return coefficients @ shift, fitted


def _rest(term: tuple[Factor, ...], basis: Basis) -> tuple[Factor, ...]:
    return tuple(f for f in term if f.variables != (basis.variables.size,))


def _powers(basis: Basis) -> np.ndarray:
    time = (basis.variables.size,)
    return np.array(
        [sum(f.power for f in t if f.variables == time) for t in basis.factors]
    )
