"""A slope that is read from the straight part of a curve."""

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from ...core import Array, Status, is_traced, namespace, ratio
from ._embedding import Embedding

# The parts of the record whose slopes are compared, for a standard error.
BLOCKS = 8


class Scaling(eqx.Module):
    """A curve, and the slope of its straight part.

    Attributes:
        value: The slope; NaN unless `.ok`.
        error: Its standard error, from eight parts of the record. The method's own bias
            is not in it.
        x, y: The curve. `labels` names them, and NaN marks where it is not known.
        fitted: The straight part.
    """

    value: Float[Array, "*batch"]
    error: Float[Array, "*batch"]
    x: Float[Array, "*batch point"]
    y: Float[Array, "*batch point"]
    fitted: Bool[Array, "*batch point"]
    embedding: Embedding
    status: Status
    labels: tuple[str, str] = eqx.field(static=True)

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the curve has a slope that means something; else see `.status`."""
        return self.status.ok

    def __str__(self) -> str:
        if is_traced(self) or self.value.ndim:
            return repr(self)
        xs = self.x[self.fitted]
        return self.status.message or (
            f"Slope {self.value:.3g} ± {self.error:.2g} of {self.labels[1]} against "
            f"{self.labels[0]}, from {xs[0]:.3g} to {xs[-1]:.3g}, with delay "
            f"{self.embedding.delay} and dimension {self.embedding.dimension}"
        )


def slope(x: Array, y: Array, fitted: Array) -> Array:
    """The least-squares slope along the last axis, over the finite `fitted` points."""
    xp = namespace(x, y, fitted)
    x, y, fitted = xp.broadcast_arrays(x, y, fitted)
    fitted = fitted & xp.isfinite(y)
    mean = ratio((x * fitted).sum(axis=-1), fitted.sum(axis=-1))
    x = (x - mean[..., None]) * fitted
    return ratio(
        (x * xp.where(fitted, y, 0)).sum(axis=-1), (x * x).sum(axis=-1), np.nan
    )


def conclude(
    x: Array,
    y: Array,
    blocks: Float[Array, "block point"],
    fitted: Array,
    embedding: Embedding,
    failures: dict[str, Array],
    labels: tuple[str, str],
) -> Scaling:
    """The slope of `y`, with its error from the curves of `blocks` of the record."""
    xp, earlier = namespace(x, y, fitted), embedding.status
    reasons = {why: earlier.code == i + 1 for i, why in enumerate(earlier.reasons)}
    status = Status.of(reasons | failures)
    value, slopes = slope(x, y, fitted), slope(x[None], blocks, fitted[None])
    known = xp.isfinite(slopes)
    squares = xp.where(known, slopes - value, 0) ** 2
    error = xp.sqrt(ratio(squares.sum(), known.sum() * (known.sum() - 1), np.nan))
    value, error = (xp.where(status.ok, part, np.nan) for part in (value, error))
    return Scaling(value, error, x, y, fitted, embedding, status, labels)
