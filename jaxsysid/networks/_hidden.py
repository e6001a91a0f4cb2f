"""Finding the nodes whose residual is more than noise."""

import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import namespace, ratio
from ._samples import Samples

Residuals = Float[Array, "node variable sample"]

_NEGLIGIBLE = 1e-9  # a share of the variance that a simulation's own errors reach
_NARROWEST = 8  # frequencies in a band


def unexplained(
    residuals: Residuals, samples: Samples, flow: bool
) -> tuple[Bool[Array, " node"], Bool[Array, " node"]]:
    """The nodes that are not explained, and those that stand out among the others.

    What all nodes lack is a term of the library, and what a few lack is a neighbour.
    The noise of a map, or of derivatives, is known only from the best-fitted nodes.
    """
    squares = (residuals**2).sum(axis=2)
    power = ratio(squares, (samples.changes**2).sum(axis=0).mean(axis=0)[None])
    if not flow:
        flagged = ((power > _NEGLIGIBLE) & (power > 16 * _usual(power))).any(axis=1)
        return flagged, flagged
    power = power * _has_slow_part(residuals)
    flagged = (power > _NEGLIGIBLE) & (squares > 20 * (samples.slack**2).sum(axis=0))
    return flagged.any(axis=1), (flagged & (power > 1000 * _usual(power))).any(axis=1)


def _usual(power: Float[Array, "node variable"]) -> Float[Array, "1 variable"]:
    """A low quantile, since a hidden hub may touch most of the nodes."""
    return namespace(power).sort(power, axis=0)[len(power) // 5][None]


def _has_slow_part(residuals: Residuals) -> Bool[Array, "node variable"]:
    """Whether an octave of the spectrum is clearly above a higher one.

    Noise in the dynamics has a flat spectrum, and noise on the measurements one that
    rises. An unseen oscillator is as smooth as those that are seen.
    """
    xp, taper = namespace(residuals), np.hanning(residuals.shape[2])[None, None]
    spectrum = abs(xp.fft.rfft(residuals * taper)) ** 2
    count = spectrum.shape[2]
    ends = [count >> k for k in range(max((count // _NARROWEST).bit_length(), 1))]
    bands = list(zip([*ends[1:], 0], ends, strict=True))
    # A mean of powers has a nearly normal cube root. The taper halves their number.
    roots = xp.cbrt(xp.stack([spectrum[..., a:b].mean(axis=2) for a, b in bands]))
    shares = np.array([2 / (9 * (high - low)) for low, high in bands])
    scatter = np.sqrt(shares[:, None] + 2 * shares[None])[..., None, None]
    above = roots[:, None] > 1.1 * (1 + 4 * scatter) * roots[None]
    lower = np.tri(len(bands), k=-1, dtype=bool)
    return (above & lower[..., None, None]).any(axis=(0, 1))
