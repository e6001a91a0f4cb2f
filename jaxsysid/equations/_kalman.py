"""A Kalman filter and smoother for a record that is linearised about a guess.

The state δ is the guess's error, and θ holds the unknown coefficients:

    δ[k+1] = F δ[k] + B (Θ θ − defect + process noise),   gap[k] = δ[k] + noise.

The innovations are linear in θ, so filtering the columns of Θ beside the data whitens
the regression (de Jong, 1991). The record lies in lanes that are filtered side by side.
Lanes are the last axis inside this module, where small products vectorise.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# The variance of a state of which nothing is known, in units of the data's.
_IGNORANCE = 10.0


class Chain(NamedTuple):
    """The linear system. F and B are zero where a sample does not lead to the next."""

    transition: Float[Array, "step state state lane"]
    intake: Float[Array, "step state state lane"]
    process: Float[Array, "step state lane"]
    precision: Float[Array, "step state lane"]
    gap: Float[Array, "step state lane"]
    linked: Float[Array, "step lane"]


class Filtered(NamedTuple):
    """At each step, I − (the Kalman gain), and the covariance after the update."""

    remainder: Float[Array, "step state state lane"]
    covariance: Float[Array, "step state state lane"]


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

    correction: Float[Array, "... state"]
    variance: Float[Array, "... state"]
    freedom: Float[Array, "... state"]
    innovation: Float[Array, "... state"]
    score: Float[Array, "... state"]
    information: Float[Array, "... state"]


def to_lanes(values: Array, lanes: int) -> Array:
    """`(sample, ...)` as `(step, ..., lane)`."""
    return jnp.moveaxis(values.reshape(lanes, -1, *values.shape[1:]), 0, -1)


def from_lanes(values: Array) -> Array:
    """`(step, ..., lane)` as `(sample, ...)`."""
    return jnp.moveaxis(values, -1, 0).reshape(-1, *values.shape[1:-1])


def product(left: Array, right: Array) -> Array:
    """The matrix product in each lane."""
    inner = left.shape[-2]
    if inner > 8:
        return jnp.einsum("...ijl,...jkl->...ikl", left, right)
    terms = (left[..., j : j + 1, :] * right[..., j : j + 1, :, :] for j in range(inner))
    return sum(terms, start=jnp.zeros(()))


def inverse(matrix: Array) -> Array:
    """The inverse in each lane, by elimination without pivoting."""
    size = matrix.shape[-2]

    def eliminate(index: Array, matrix: Array) -> Array:
        here = jnp.arange(size) == index
        in_row, in_column = (
            jnp.broadcast_to(mask, matrix.shape)
            for mask in (here[:, None, None], here[None, :, None])
        )
        row = jax.lax.dynamic_index_in_dim(matrix, index, -3)
        column = jax.lax.dynamic_index_in_dim(matrix, index, -2)
        pivot = jax.lax.dynamic_index_in_dim(row, index, -2)
        row = jnp.where(in_column, 1, row) / pivot
        return jnp.where(in_row, row, jnp.where(in_column, 0, matrix) - column * row)

    return jax.lax.fori_loop(0, size, eliminate, matrix)


def whiten(
    chain: Chain,
    defects: Float[Array, "step state lane"],
    columns: Float[Array, "step #equation term lane"],
    equations: tuple[int, ...],
) -> tuple[Float[Array, "column column"], Filtered]:
    """The inner products of the whitened columns, and last of the whitened data.

    Args:
        equations: The state that each group of `columns` drives.
    """
    _, size, lanes = defects.shape
    identity = jnp.eye(size)[..., None]

    def step(carry: tuple, given: tuple) -> tuple:
        prior, errors, gram = carry
        link, drive, terms = given
        remainder = inverse(identity + prior * link.precision[None])
        covariance = product(remainder, prior)
        errors = product(errors, _transpose(remainder)), errors
        weighted = (errors[0] * link.precision[None]).reshape(len(gram), -1)
        gram += weighted @ errors[1].reshape(len(gram), -1).T
        intake = _transpose(link.intake)[jnp.array(equations)]
        drives = (intake[:, None] * terms[:, :, None]).reshape(-1, size, lanes)
        errors = product(errors[0], _transpose(link.transition))
        errors += jnp.concatenate([drives, drive[None]])
        prior = (
            product(product(link.transition, covariance), _transpose(link.transition))
            + product(link.intake * link.process[None], _transpose(link.intake))
            + identity * _IGNORANCE * (1 - link.linked)[None, None]
        )
        return (prior, errors, gram), Filtered(remainder, covariance)

    count = len(equations) * columns.shape[2] + 1
    start = (
        jnp.broadcast_to(identity * _IGNORANCE, (size, size, lanes)),
        jnp.zeros((count, size, lanes)).at[-1].set(chain.gap[0]),
        jnp.zeros((count, count)),
    )
    given = (chain, _drives(chain, defects), columns)
    (_, _, gram), filtered = jax.lax.scan(step, start, given)
    return (gram + gram.T) / 2, filtered


def smooth(
    chain: Chain, filtered: Filtered, defects: Float[Array, "step state lane"]
) -> Smoothed:
    """The estimates from all the data, by the recursions of de Jong (1989)."""

    def forward(error: Array, given: tuple) -> tuple:
        transition, remainder, drive = given
        left = _apply(remainder, error)
        return _apply(transition, left) + drive, left

    given = (chain.transition, filtered.remainder, _drives(chain, defects))
    _, left = jax.lax.scan(forward, chain.gap[0], given)
    identity = jnp.eye(chain.gap.shape[1])[..., None]

    def backward(carry: tuple, given: tuple) -> tuple:
        score, information = carry
        link, (remainder, covariance), left = given
        pull = _apply(_transpose(link.transition), score)
        stiffness = _sandwich(link.transition, information)
        shrinkage = jnp.sum(covariance * product(stiffness, covariance), axis=0)
        kept = jnp.sum(remainder * identity, axis=0)
        smoothed = Smoothed(
            link.gap - left + _apply(covariance, pull),
            jnp.sum(covariance * identity, axis=0) - shrinkage,
            kept + link.precision * shrinkage,
            left * jnp.sqrt(link.precision / jnp.abs(kept)),
            _apply(_transpose(link.intake), score),
            jnp.sum(link.intake * product(information, link.intake), axis=0),
        )
        score = link.precision * left + _apply(_transpose(remainder), pull)
        information = link.precision[:, None] * remainder + _sandwich(remainder, stiffness)
        return (score, information), smoothed

    start = (jnp.zeros_like(left[0]), jnp.zeros_like(chain.transition[0]))
    return jax.lax.scan(backward, start, (chain, filtered, left), reverse=True)[1]


def _drives(chain: Chain, defects: Array) -> Array:
    """What each link adds to the error of predicting the next sample."""
    following = jnp.roll(chain.gap, -1, axis=0)
    return following - _apply(chain.transition, chain.gap) + _apply(chain.intake, defects)


def _transpose(matrix: Array) -> Array:
    return jnp.swapaxes(matrix, -3, -2)


def _apply(matrix: Array, vector: Array) -> Array:
    return product(matrix, vector[..., None, :])[..., 0, :]


def _sandwich(outer: Array, inner: Array) -> Array:
    return product(_transpose(outer), product(inner, outer))
