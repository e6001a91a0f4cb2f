"""The glass statistic of Nicolaou et al. (2025), and the phases that it is taken of."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ...core import Records, is_traced, namespace
from ...features import Library
from .._edmd import edmd
from .._noise import is_smooth

# The paper's cuts: a certified mode strays by at most this much over a trajectory.
_DRIFT = 1.5e-4


class Modes(NamedTuple):
    """The certified modes of plain EDMD; the rest have NaN for `rates`.

    Attributes:
        mean: The glass statistic, the mean of `rates`.
        error: Its standard error. A conjugate pair counts once.
        bias: What sampling adds to the rates of neutral modes, times the duration.
    """

    rates: Float[np.ndarray, " mode"]
    amplitudes: Float[np.ndarray, " mode"]
    mean: Float[np.ndarray, ""]
    error: Float[np.ndarray, ""]
    bias: Float[np.ndarray, ""]


def no_modes() -> Modes:
    nothing = np.array(np.nan)
    return Modes(nothing[None], nothing[None], nothing, nothing, nothing)


def certified_modes(records: Records, library: Library) -> Modes:
    """Noise leaves no mode certified, so noisy data are spared the decomposition."""
    smooth = is_smooth(records, 1e-5)
    if not is_traced(smooth) and not smooth:
        return no_modes()
    xp = namespace(records.parts, records.ts)
    times = xp.split(records.ts, np.cumsum(records.lengths)[:-1])
    trials = [trial for part in records.parts for trial in part]
    spectrum = edmd(trials, times, library=library, tol=1e-8, names=records.names)
    xp = namespace(spectrum.exponents)
    exponents, residuals, amplitudes, step = map(
        xp.asarray,
        (spectrum.exponents, spectrum.residuals, spectrum.amplitudes, spectrum.step),
    )
    # With as many modes as pairs every residual is zero, but none is trusted.
    kept = (residuals < _DRIFT / (max(records.lengths) - 1)) & smooth
    kept &= xp.asarray(spectrum.trusted) & xp.isfinite(exponents)
    rates, count = xp.where(kept, -exponents.real, 0), xp.maximum(kept.sum(), 1)
    mean = rates.sum() / count
    blank = xp.where(kept.any(), 0, np.nan)
    return Modes(
        xp.where(kept, rates, np.nan),
        xp.where(kept, abs(amplitudes).max(axis=0), np.nan),
        mean + blank,
        xp.sqrt(2 * ((rates - mean) ** 2 * kept).sum()) / count + blank,
        1.5 * step * (abs(exponents.imag) * kept).max(),
    )


def in_turning_frame(records: Records) -> Records:
    """Phases unwrapped, and less their common rotation if they keep turning."""
    parts = tuple(_in_turning_frame(part) for part in records.parts)
    return dataclasses.replace(records, parts=parts)


def _in_turning_frame(phases: Float[Array, "trial time size"]) -> Array:
    xp = namespace(phases)
    # A step across a missing value is taken from the last known one.
    known = xp.isfinite(phases)
    index = np.arange(phases.shape[1])[None, :, None]
    held = xp.take_along_axis(phases, xp.maximum.accumulate(known * index, axis=1), 1)
    steps = xp.nan_to_num(xp.diff(held, axis=1, prepend=held[:, :1]))
    turns = 2 * np.pi * xp.round(steps / (2 * np.pi))
    phases, steps = phases - xp.cumsum(turns, axis=1), steps - turns
    late = abs(steps[:, phases.shape[1] // 2 :].sum(axis=1)).mean()
    common = xp.cumsum(steps.mean(axis=2, keepdims=True), axis=1)
    return phases - common * ((late > np.pi) & (phases.shape[2] > 1))
