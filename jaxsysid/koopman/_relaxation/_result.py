"""The result of `relaxation`."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import Status, is_traced
from ._finding import Evidence, Reason

_VERDICTS = ("exponential", "algebraic", "inconclusive")
_EXPLANATIONS = {
    Reason.EXPONENTIAL: "The decay has a gap.",
    Reason.ALGEBRAIC: "The decay has no gap that this record can show.",
    Reason.CONFLICT: "One part of the data decays exponentially, but another fades as "
    "slowly or more so by some other law. Record for longer, until one is left.",
    Reason.OTHER_LAW: "A logarithm, or a stretched or compressed exponential, fits "
    "better than either law. Record for longer to see whether that lasts.",
    Reason.SHORT: "The record ends while the decay is under way, and too soon to tell "
    "the laws apart. Record for several times as long.",
    Reason.NOISY: "Noise or irregular motion hides the decay before its law shows. "
    "Lower the noise, average repeats, or sample more densely.",
    Reason.NO_LIMIT: "The data grow or drift, and show no limit. If they settle later, "
    "record until then. If they are phases, pass a `Fourier` library.",
    Reason.STEADY: "Nothing relaxes: the data are steady, noise or irregular motion. "
    "Start further from the final state, and sample its first moments.",
    Reason.SPARSE: "There are too few samples. Record a few dozen or more.",
    Reason.UNRESOLVED: "Too few modes are certified. The phases must be free of noise "
    "and finely sampled; add trajectories and harmonics, as in "
    "`Fourier(5) + PhasePairs(5 * size, key)`.",
    Reason.BORDERLINE: "The glass statistic is too near the border for its error. Add "
    "trajectories from other ordered states, and sample more finely.",
}


class Relaxation(eqx.Module):
    """How a system settles. Under `vmap` every array gains the batch's axes.

    Attributes:
        code: 0 if exponential, 1 if algebraic, 2 if inconclusive.
        gap: The slowest decay rate if exponential. Otherwise an upper bound on it,
            which is infinite if no decay was seen.
        gap_error: Its standard error; NaN for a bound.
        power: α in t^(−α) if algebraic; infinite if exponential; else NaN.
        power_error: Its standard error; NaN unless algebraic.
        glass_order: The mean of −Re μ over the library's certified modes. NaN without
            a library, or if no mode is certified.
        glass_order_error: Its standard error.
        evidence: Gap against record length, amplitude against rate, and the decay.
        status: Under a transform, why the data were refused.
    """

    code: Int[Array, ""]
    gap: Float[Array, ""]
    gap_error: Float[Array, ""]
    power: Float[Array, ""]
    power_error: Float[Array, ""]
    glass_order: Float[Array, ""]
    glass_order_error: Float[Array, ""]
    evidence: Evidence
    status: Status
    _reason: Int[Array, ""]

    @property
    def ok(self) -> Bool[Array, ""]:
        """Whether the data were accepted."""
        return self.status.ok

    @property
    def verdict(self) -> Any:
        """`"exponential"`, `"algebraic"` or `"inconclusive"`; an array for a batch."""
        return _spell(self.code, _VERDICTS)

    @property
    def reason(self) -> Any:
        """Why, and if inconclusive what data would settle it; an array for a batch."""
        texts = [
            _EXPLANATIONS.get(reason, "See `status.message`.") for reason in Reason
        ]
        return _spell(self._reason, texts)

    def __repr__(self) -> str:
        if is_traced(self) or self.code.ndim:
            return f"Relaxation(code of shape {self.code.shape})"
        figures = []
        if self.verdict == "algebraic":
            figures.append(f"power {self.power:.4g} ± {self.power_error:.1g}")
        if self.verdict == "exponential":
            figures.append(f"gap {self.gap:.4g} ± {self.gap_error:.1g}")
        elif np.isfinite(self.gap):
            figures.append(f"gap at most {self.gap:.2g}")
        if np.isfinite(self.glass_order):
            figures.append(
                f"glass order {self.glass_order:.2g} ± {self.glass_order_error:.1g}"
            )
        summary = ", ".join([f"Relaxation is {self.verdict}", *figures]) + "."
        return summary + f"\n{self.reason}" * (self.verdict == "inconclusive")


def _spell(codes: Array, words: Any) -> Any:
    if is_traced(codes):
        raise TypeError("Words cannot be traced. Under a transform, use `code`.")
    spelled = np.array(words)[np.asarray(codes)]
    return spelled if spelled.ndim else str(spelled)
