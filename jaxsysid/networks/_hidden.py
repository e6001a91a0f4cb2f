"""Finding the nodes whose residual is more than noise."""

import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import namespace
from ..equations._control import ratio

_NEGLIGIBLE = 1e-9  # a share of the variance that integration errors reach
_NARROWEST = 8  # frequencies in a band


def unexplained(
    misses: Float[Array, "sample node variable"],
    changes: Float[Array, "sample node variable"],
    flow: bool,
) -> tuple[Bool[Array, " node"], Bool[Array, " node"]]:
    """The nodes that are not explained, and those that stand out among the others.

    What all nodes lack is a term of the library, and what a few lack is a neighbour.
    The noise of a map, or of derivatives, is known only from the best-fitted nodes.
    """
    xp = namespace(misses, changes)
    power = ratio((misses**2).sum(axis=0), (changes**2).sum(axis=0).mean(axis=0)[None])
    flagged = power > _NEGLIGIBLE
    if flow:
        flagged &= _has_slow_part(misses)
    usual = xp.sort(power * flagged, axis=0)[len(power) // 5]
    outstanding = flagged & (power > (1000 if flow else 16) * usual[None])
    return (flagged if flow else outstanding).any(axis=1), outstanding.any(axis=1)


def _has_slow_part(misses: Array) -> Bool[Array, "node variable"]:
    """Whether an octave of the spectrum is clearly above a higher one.

    Noise in the dynamics has a flat spectrum, and noise on the measurements one that
    rises. An unseen oscillator is as smooth as those that are seen.
    """
    xp, length = namespace(misses), len(misses)
    taper = np.hanning(length)[:, None, None]
    spectrum = xp.abs(xp.fft.rfft(misses * taper, axis=0)) ** 2
    ends = [
        len(spectrum) >> k
        for k in range(length.bit_length())
        if len(spectrum) >> k >= _NARROWEST
    ]
    bands = list(zip([*ends[1:], 0], ends or [len(spectrum)], strict=True))
    levels = xp.stack([spectrum[low:high].mean(axis=0) for low, high in bands])
    # The taper halves the number of independent values.
    variances = np.array([2 / (high - low) for low, high in bands])
    margins = 1.5 * np.exp(3.5 * np.sqrt(variances[:, None] + 2 * variances[None]))
    lower = np.tri(len(bands), k=-1, dtype=bool)
    above = levels[:, None] > margins[..., None, None] * levels[None]
    return (above & lower[..., None, None]).any(axis=(0, 1))
