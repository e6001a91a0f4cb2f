"""The one convex problem behind `lasso` and `basis_pursuit`, and its optimality.

Coefficients `a` are optimal if some dual point `u` has

    y − G a = λ u     and     Gᵀu in the subdifferential of the penalty at a.

The LASSO fixes λ. Basis pursuit takes the λ that makes ‖y − G a‖ equal to the noise
bound, and λ = 0 when there is no noise. `Gᵀu` holds the terms' *correlations*.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Terms = Float[Array, " term"]
Rows = Float[Array, " row"]
Scalar = Float[Array, ""]

# The relative error allowed to an inner product.
ROUNDING = 16 * float(np.finfo(np.float64).eps)


class Penalty(NamedTuple):
    """Σ weights·|a| on lower ≤ a ≤ upper.

    A term's subdifferential is a staircase. On one of its levels (zero or a bound) the
    coefficient is held and the correlation has a range; on one of its slopes the
    correlation is ±weight and the coefficient has a range.
    """

    weights: Terms
    lower: Terms
    upper: Terms

    @property
    def rest(self) -> Terms:
        """The coefficients nearest to zero, where the penalty is least."""
        return jnp.clip(0.0, self.lower, self.upper)

    def take(self, terms: Array) -> Self:
        """The penalty on some of the terms."""
        return type(self)(*(part.at[terms].get(mode="clip") for part in self))

    def prox(self, a: Terms, step: Scalar) -> Terms:
        """The proximal map: a soft threshold, then the bounds."""
        threshold = step * self.weights
        return jnp.clip(a - jnp.clip(a, -threshold, threshold), self.lower, self.upper)

    def correlations(self, a: Terms) -> tuple[Terms, Terms]:
        """The range of the correlations at which `a` is optimal."""
        w = self.weights
        return (
            jnp.where(a <= self.lower, -jnp.inf, jnp.where(a > 0, w, -w)),
            jnp.where(a >= self.upper, jnp.inf, jnp.where(a < 0, -w, w)),
        )

    def coefficients(self, c: Terms) -> tuple[Terms, Terms]:
        """The range of the coefficients that are optimal at correlations `c`."""
        w = self.weights
        return (
            jnp.where(c > w, self.upper, jnp.where(c > -w, self.rest, self.lower)),
            jnp.where(c < -w, self.lower, jnp.where(c < w, self.rest, self.upper)),
        )

    def is_free(self, a: Terms) -> Array:
        """Which coefficients lie on a slope, and so respond to the data."""
        return (a != 0) & (a > self.lower) & (a < self.upper)

    def reconcile(self, c: Terms, a: Terms, error: Array) -> tuple[Scalar, Terms]:
        """The largest θ ≤ 1 for which θc has a finite dual objective, and θc.

        A correlation within its rounding `error` of making `a` optimal is taken to.
        """
        agreed = jnp.clip(c, *self.correlations(a))
        c = jnp.where(jnp.abs(c - agreed) <= error, agreed, c)
        least = jnp.where(self.lower == -jnp.inf, -self.weights, -jnp.inf)
        most = jnp.where(self.upper == jnp.inf, self.weights, jnp.inf)
        outside = (c < least - error) | (c > most + error)
        shrink = jnp.min(jnp.where(outside, self.weights / jnp.abs(c), 1.0))
        return shrink, jnp.clip(shrink * c, least, most)


class Problem(NamedTuple):
    """Minimise penalty(a) + ‖Ga − y‖²/2, or penalty(a) within ‖Ga − y‖ ≤ noise."""

    G: Float[Array, "row term"]
    y: Rows
    penalty: Penalty
    noise: Scalar | None = None

    def rescale(self, scale: Terms) -> Self:
        """The same problem for the coefficients `scale * a`."""
        weights, lower, upper = self.penalty
        penalty = Penalty(weights / scale, lower * scale, upper * scale)
        return self._replace(G=self.G / scale[None], penalty=penalty)


def norm(x: Array) -> Scalar:
    """The Euclidean norm of a vector."""
    return jnp.sqrt(x @ x)


def column_scales(G: Array) -> Terms:
    """Powers of two near the columns' norms: dividing by them rounds nothing."""
    norms = jnp.sqrt(jnp.sum(jnp.abs(G) ** 2, axis=0))
    bits = norms.view(jnp.int64) + (1 << 51)  # rounds the exponent to nearest
    return jnp.where(norms > 0, (bits >> 52 << 52).view(jnp.float64), 1.0)
