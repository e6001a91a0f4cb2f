"""What every solver returns."""

import equinox as eqx
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, Int

from ..core import Status


class Solution(eqx.Module):
    """Sparse coefficients, with `G @ coefficients ≈ y`.

    A solver of your own can return `Solution(coefficients)`.

    Attributes:
        coefficients: `(term,)`, or `(term, target)` for a matrix `y`. They are exactly
            zero off the support.
        gap: For each target, the duality gap: the objective is at most this far above
            its minimum. It is 0 for a method that has no dual.
        steps: For each target, the number of iterations.
        status: Why the solver failed, on any target; see `status.message`.
        alpha: For each target, the penalty of `lasso` or `lasso_cv`.
    """

    coefficients: Inexact[Array, "term *target"]
    gap: Float[ArrayLike, "*target"] = 0.0
    steps: Int[ArrayLike, "*target"] = 0
    status: Status = eqx.field(default_factory=lambda: Status.of({}))
    alpha: Float[Array, "*target"] | None = None

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether every target was solved."""
        return self.status.ok
