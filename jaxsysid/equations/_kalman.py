"""A Kalman filter and smoother for a record that is linearised about a guess.

The state δ is the guess's error, and θ holds the unknown coefficients:

    δ[k+1] = F δ[k] + B (Θ θ − defect + process noise),   gap[k] = δ[k] + noise.

The innovations are linear in θ, so filtering the columns of Θ beside the data whitens
the regression (de Jong, 1991). The update is written with (I + P W)⁻¹, which subtracts
nothing, so exact, noisy and missing values can stand side by side.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..core import ratio

# The variance of a state of which nothing is known, in units of the data's.
_IGNORANCE = 10.0
# Up to this size, sums of outer products beat a call to the matrix library.
_SMALL = 8


class Chain(NamedTuple):
    """The linear system. F and B are zero where a sample does not lead to the next."""

    transition: Float[Array, "step state state"]
    intake: Float[Array, "step state state"]
    process: Float[Array, "step state"]
    precision: Float[Array, "step state"]
    gap: Float[Array, "step state"]
    linked: Bool[Array, " step"]


class Filtered(NamedTuple):
    """The part of the filter and smoother that does not depend on the data.

    Attributes:
        remainder: I − (the Kalman gain).
        covariance: Of the state, after the update.
        information: What all later samples say about the next prediction.
    """

    remainder: Float[Array, "step state state"]
    covariance: Float[Array, "step state state"]
    information: Float[Array, "step state state"]


class Smoothed(NamedTuple):
    """What all the data say about each sample.

    Attributes:
        correction: The mean of δ.
        variance: The variance of δ.
        freedom: One less the sample's leverage on its own estimate.
        innovation: The error of the prediction from earlier samples, standardised.
        score, information: The log likelihood's slope in the process noise, and that
            slope's variance.
    """

    correction: Float[Array, "step state"]
    variance: Float[Array, "step state"]
    freedom: Float[Array, "step state"]
    innovation: Float[Array, "step state"]
    score: Float[Array, "step state"]
    information: Float[Array, "step state"]


def product(left: Array, right: Array) -> Array:
    """The products of small matrices."""
    inner = left.shape[-1]
    if inner > _SMALL:
        return left @ right
    first, *rest = (
        left[..., j : j + 1] * right[..., j : j + 1, :] for j in range(inner)
    )
    return sum(rest, first)


def inverse(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The inverse of a small matrix, by elimination without pivoting."""
    size = len(matrix)

    def eliminate(index: Array, matrix: Array) -> Array:
        here = jnp.arange(size) == index
        row = jax.lax.dynamic_slice_in_dim(
            matrix, index, 1, 0, allow_negative_indices=False
        )
        column = jax.lax.dynamic_slice_in_dim(
            matrix, index, 1, 1, allow_negative_indices=False
        )
        pivot = jax.lax.dynamic_slice_in_dim(
            row, index, 1, 1, allow_negative_indices=False
        )
        row = jnp.where(here[None], 1, row) / pivot
        return jnp.where(
            here[:, None], row, jnp.where(here[None], 0, matrix) - column * row
        )

    return jax.lax.fori_loop(0, size, eliminate, matrix, unroll=size <= 4)


def filter_covariance(chain: Chain) -> Filtered:
    """Run the covariances forwards and the information backwards."""
    identity = jnp.eye(chain.gap.shape[1])
    ignorance = _IGNORANCE * identity[None]
    disturbance = jnp.where(chain.linked[:, None, None], _disturbance(chain), ignorance)

    def step(prior: Array, given: tuple) -> tuple:
        transition, precision, disturbance = given
        remainder = inverse(identity + prior * precision[None])
        covariance = product(remainder, prior)
        prior = _sandwich(transition.T, covariance) + disturbance
        return prior, (remainder, covariance)

    given = (chain.transition, chain.precision, disturbance)
    _, (remainder, covariance) = jax.lax.scan(step, _IGNORANCE * identity, given)

    def back(later: Array, given: tuple) -> tuple:
        return _sandwich(given[0], later) + given[1], later

    given = (
        product(chain.transition, remainder),
        chain.precision[..., None] * remainder,
    )
    _, information = jax.lax.scan(back, 0 * identity, given, reverse=True)
    return Filtered(remainder, covariance, information)


def entanglement(
    chain: Chain, filtered: Filtered, ahead: float
) -> Float[Array, "step state state"]:
    """Less the covariance of each link's process noise, over its variance, with δ.

    Here δ is taken a share `ahead` of the way along the link.
    """
    reach = product(chain.transition, filtered.covariance)
    later = product(reach, chain.transition.mT) + _disturbance(chain)
    spread = (1 - ahead) * reach + ahead * later
    return product(chain.intake.mT, product(filtered.information, spread))


def whiten(
    chain: Chain,
    filtered: Filtered,
    defects: Float[Array, "step state"],
    columns: Float[Array, "step equation term"],
    equations: tuple[int, ...],
    measured: tuple[int, ...],
) -> Float[Array, "column column"]:
    """The inner products of the whitened columns, and last of the whitened data.

    Args:
        equations: The state that each group of `columns` drives.
        measured: The states whose innovations count.
    """
    steps, size = defects.shape
    count = math.prod(columns.shape[1:]) + 1

    def block(carry: tuple, given: tuple) -> tuple:
        (errors, gram), (chain, remainder, drives, columns) = carry, given
        pushes = chain.intake[:, :, equations, None] * columns[:, None]
        pushes = jnp.concatenate(
            [pushes.reshape(len(drives), size, -1), drives], axis=2
        )
        errors, each = _propagate(errors, product(chain.transition, remainder), pushes)
        weighted = product((chain.precision[..., None] * remainder)[:, measured], each)
        gram += each[:, measured].reshape(-1, count).T @ weighted.reshape(-1, count)
        return (errors, gram), None

    given = (chain, filtered.remainder, _drives(chain, defects), columns)
    length = math.gcd(steps, 128)
    given = jax.tree.map(lambda part: part.reshape(-1, length, *part.shape[1:]), given)
    errors = jnp.zeros((size, count)).at[:, -1].set(chain.gap[0])
    (_, gram), _ = jax.lax.scan(block, (errors, jnp.zeros((count, count))), given)
    return (gram + gram.T) / 2


def smooth(
    chain: Chain, filtered: Filtered, defects: Float[Array, "step state"]
) -> Smoothed:
    """The estimates from all the data, by the recursions of de Jong (1989)."""
    (remainder, covariance, information), precision = filtered, chain.precision
    passage = product(chain.transition, remainder)
    _, errors = _propagate(chain.gap[0, :, None], passage, _drives(chain, defects))
    left = product(remainder, errors)
    own = precision[..., None] * left
    _, score = _propagate(jnp.zeros_like(own[0]), passage.mT, own, reverse=True)
    reach = product(chain.transition, covariance)
    shrinkage, kept = _diagonal(_sandwich(reach, information)), _diagonal(remainder)
    # Seen through B, an innovation belongs to one equation.
    arrival = jnp.roll(chain.intake, 1, axis=0)
    spread = _diagonal(_sandwich(arrival, precision[..., None] * remainder))
    return Smoothed(
        chain.gap + (product(reach.mT, score) - left)[..., 0],
        _diagonal(covariance) - shrinkage,
        kept + precision * shrinkage,
        ratio(product(arrival.mT, own)[..., 0], jnp.sqrt(spread)) * (precision > 0),
        product(chain.intake.mT, score)[..., 0],
        _diagonal(_sandwich(chain.intake, information)),
    )


def _propagate(
    start: Array, matrices: Array, pushes: Array, reverse: bool = False
) -> tuple[Array, Array]:
    """The end of x ← matrix·x + push, and x before each step."""

    def step(value: Array, given: tuple) -> tuple:
        return product(given[0], value) + given[1], value

    return jax.lax.scan(step, start, (matrices, pushes), reverse=reverse)


def _drives(chain: Chain, defects: Array) -> Float[Array, "step state 1"]:
    """What each link adds to the error of predicting the next sample."""
    gap = chain.gap[..., None]
    explained = product(chain.transition, gap) - product(
        chain.intake, defects[..., None]
    )
    return jnp.roll(gap, -1, axis=0) - explained


def _disturbance(chain: Chain) -> Array:
    return product(chain.intake * chain.process[:, None], chain.intake.mT)


def _sandwich(outer: Array, inner: Array) -> Array:
    return product(outer.mT, product(inner, outer))


def _diagonal(matrices: Array) -> Array:
    return jnp.diagonal(matrices, axis1=1, axis2=2)
