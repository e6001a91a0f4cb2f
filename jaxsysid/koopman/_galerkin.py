"""Exact DMD and EDMD, with the residuals of ResDMD (Colbrook and Townsend, 2024)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Inexact, Int

from ..core import is_traced, namespace, round_up, safe_norm, triangularise
from ._chart import Chart, NarrowChart, WideChart
from ._expansion import GalerkinExpansion, Modes, Solved
from ._lifting import Lifting
from ._pairs import Pairs
from ._pencil import Pencil, eigenpairs, form_pencil
from ._reduction import Core, reduce
from ._subspace import Singular, leading_subspace, singular

# A trusted eigenfunction strays from its exponential by at most this, over the record
# or three of its lifetimes.
DRIFT = 0.01
# A library with many more terms than the data resolve can imitate nearly any smooth
# signal, so it must do better. This gives the cuts of Nicolaou et al. on their data.
_RICH_DRIFT = 1.5e-4


class Factored(NamedTuple):
    """The core's pairs, less what the inputs explain, with the SVD of the first half.

    Attributes:
        driven: The least-squares weights of the inputs in `before` and in `after`.
        sound: Whether the lifted data are finite.
        separable: Whether the inputs differ from every combination of the terms.
    """

    before: Inexact[Array, "row width"]
    after: Inexact[Array, "row width"]
    driven: Inexact[Array, "2 input width"]
    svd: Singular
    sound: Bool[Array, ""]
    separable: Bool[Array, ""]


class Subspace(NamedTuple):
    """The leading singular directions of a record, padded to a static size.

    Attributes:
        lifted: Each direction's share of the core's columns, SV*.
        escaped: What the next snapshots add to those shares, outside the subspace.
        units: Turns a share of those columns into the data's units.
    """

    chart: Chart
    pencil: Pencil
    driven: Inexact[Array, "2 input rank"]
    lifted: Inexact[Array, "rank width"]
    escaped: Inexact[Array, "rank width"]
    units: Float[Array, " width"]


def factor(lifting: Lifting, pairs: Pairs, cut: float) -> tuple[Core, Factored]:
    """Reduce the record and take the SVD."""
    core = reduce(lifting, pairs.paired, pairs.inputs, cut)
    height = len(core.table) if pairs.inputs.shape[1] else core.height
    return core, _factor(core.table, cut, core.width, height)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _factor(table: Array, cut: float, width: int, height: int) -> Factored:
    both, inputs = table[:, : 2 * width], table[:, 2 * width :]
    driven, separable = jnp.zeros((0, 2 * width)), jnp.array(True)
    if inputs.shape[1]:
        size = safe_norm(inputs, axis=0)
        size = jnp.where(size > 0, size, 1)
        driven = jnp.linalg.pinv(inputs / size[None], rtol=1e-10) @ both / size[:, None]
        own = singular(both[:, :width]).values
        both = both - inputs @ driven
    svd = singular(both[:height, :width])
    if inputs.shape[1]:
        separable = ~jnp.any((own > 100 * cut * own[0]) & (svd.values < cut * own[0]))  # pyright: ignore[reportPossiblyUnboundVariable]
    before, after = jnp.split(both, 2, axis=1)
    driven = jnp.stack(jnp.split(driven, 2, axis=1))
    return Factored(before, after, driven, svd, jnp.isfinite(table).all(), separable)


def numerical_rank(factored: Factored, cut: float) -> Int[Array, ""]:
    """How many singular values exceed `cut` times the largest."""
    values = namespace(factored.svd.values).asarray(factored.svd.values)
    return (values > cut * values[0]).sum()


def truncate(
    lifting: Lifting,
    pairs: Pairs,
    core: Core,
    factored: Factored,
    rank: Int[Array, ""],
    bound: int,
) -> Subspace:
    """Keep `rank` directions, in `bound` columns if traced, else in about as many."""
    if not is_traced(rank):
        bound = min(bound, int(rank) if rank > 64 else round_up(max(int(rank), 8)))
    size = min(bound, len(factored.svd.values))
    weights, values, pencil, driven, lifted, escaped = _truncate(factored, rank, size)
    if core.snapshots is None:
        undelayed = np.arange(core.width) % (lifting.delays + 1) == 0
        units = (1 / lifting.scale).repeat(lifting.delays + 1) * undelayed
        return Subspace(
            NarrowChart(lifting, weights), pencil, driven, lifted, escaped, units
        )
    units = namespace(lifting.scale).ones(core.width)
    coordinates = core.snapshots_times(weights, lifting.shape[0])
    left = coordinates
    if pairs.inputs.shape[1]:
        left = left - pairs.inputs @ driven[0]
    left = namespace(left, pairs.paired).where(pairs.paired[:, None], left, 0)
    return Subspace(
        WideChart(lifting, coordinates, left, values),
        pencil,
        driven,
        lifted,
        escaped,
        units,
    )


@functools.partial(jax.jit, static_argnums=2)
def _truncate(factored: Factored, rank: Array, size: int) -> tuple[Any, ...]:
    active = jnp.arange(size) < rank
    values = jnp.where(active, factored.svd.values[:size], factored.svd.values[0])
    values = jnp.where(values > 0, values, 1)
    weights = leading_subspace(factored.before, factored.svd, active) / values[None]
    before = factored.before @ weights
    # A Newton-Schulz step keeps the columns orthonormal under differentiation too.
    polish = 1.5 * jnp.eye(size) - 0.5 * before.conj().T @ before
    weights, before = weights @ polish, before @ polish
    matrix, leak, _ = form_pencil(before, factored.after @ weights, active)
    lifted = before.conj().T @ factored.before
    escaped = before.conj().T @ factored.after - matrix @ lifted
    pencil = Pencil(matrix, triangularise(leak), active)
    return weights, values, pencil, factored.driven @ weights[None], lifted, escaped


def galerkin(subspace: Subspace, pairs: Pairs, noise: Float[ArrayLike, ""]) -> Solved:
    """The eigenpairs on a subspace, given the norm of the noise in a column of Ψ."""
    lifting = subspace.chart.lifting
    record = _Record(
        subspace.chart.training_at(pairs.ends.ravel()),
        (pairs.times[1] - pairs.times[0]) / pairs.step,
        pairs.paired.sum() - pairs.inputs.shape[1],
        pairs.horizon,
        lifting.shape[1],
    )
    modes, vectors, driven = _modes(
        *subspace[1:], record, namespace(noise).asarray(noise)
    )
    expansion = GalerkinExpansion(subspace.chart, pairs, vectors, driven)
    return Solved(modes, subspace.pencil, lifting.delays, expansion)


class _Record(NamedTuple):
    ends: Inexact[Array, "2*trial rank"]
    spans: Float[Array, " trial"]
    pairs: Int[Array, ""]
    horizon: Int[Array, ""]
    columns: int


@jax.jit
def _modes(
    pencil: Pencil,
    driven: Inexact[Array, "2 input rank"],
    lifted: Inexact[Array, "rank width"],
    escaped: Inexact[Array, "rank width"],
    units: Float[Array, " width"],
    record: _Record,
    noise: Float[Array, ""],
) -> tuple[Modes, Complex[Array, "rank mode"], Inexact[Array, "input rank"]]:
    matrix, leak, active = pencil
    # Noise in Ψ_X shrinks each row of the matrix by its share of that direction.
    shares = noise / jnp.where(active, safe_norm(lifted, axis=1), 1)
    unshrunk = matrix / (1 - jnp.minimum(shares**2, 0.5))[:, None]
    eigenvalues, vectors = eigenpairs(unshrunk, active)
    inverse = jnp.linalg.inv(vectors)
    shapes = _mixed_product(inverse, lifted)
    inside = jnp.minimum(shares**2, 0.5)[:, None] * vectors * eigenvalues[None]
    outside = _mixed_product(vectors.T, leak.T).T
    residuals = safe_norm(jnp.concatenate([inside, outside]), axis=0)
    rank, spare = active.sum(), record.pairs - active.sum()

    def dual_residuals() -> Array:
        # With no pair to spare every residual is zero. What the modes' shapes leave
        # unexplained still means something, if there are columns to spare.
        size = jnp.where(active, safe_norm(shapes, axis=1), 1)
        dual = safe_norm(_mixed_product(inverse, escaped), axis=1) / size
        return jnp.where(rank < record.columns, dual, jnp.inf)

    residuals = jax.lax.cond(spare > 0, lambda: residuals, dual_residuals)
    unbiased = residuals * jnp.sqrt(record.pairs / jnp.maximum(spare, 1))
    from_noise = 2 * safe_norm(vectors * shares[:, None], axis=0)
    allowed = _allowed_drift(eigenvalues, rank, record) + jnp.minimum(from_noise, 0.3)
    trusted = active & (spare > 0) & (unbiased <= allowed)
    errors = residuals * safe_norm(inverse, axis=1) / jnp.sqrt(jnp.maximum(spare, 1))
    # Each mode's shape gets unit length, so that its amplitude is in the data's units.
    lengths = safe_norm(shapes * units[None], axis=1)
    vectors *= jnp.where(active & (lengths > 0), lengths, 1)[None]
    modes = Modes(
        eigenvalues,
        jnp.where(active, residuals, jnp.inf),
        jnp.where(active & (spare > 0), errors, jnp.inf),
        trusted,
        active,
        _amplitudes(record, vectors, eigenvalues, trusted & (not driven.shape[1])),
        (driven[1] - driven[0] @ unshrunk) @ vectors,
    )
    return modes, vectors, driven[0]


def _allowed_drift(
    eigenvalues: Array, rank: Array, record: _Record
) -> Float[Array, " mode"]:
    """The residual, a step, of a trusted mode of clean data."""
    rich = (record.columns > 2 * rank) & (rank > 16)
    decay = jnp.minimum(abs(jnp.log(abs(eigenvalues))) / 3, 1)
    steps_inverse = jnp.maximum(1 / jnp.maximum(record.horizon, 1), decay)
    return jnp.where(rich, _RICH_DRIFT, DRIFT) * steps_inverse


def _amplitudes(
    record: _Record, vectors: Array, eigenvalues: Array, free: Bool[Array, " mode"]
) -> Complex[Array, "trial mode"]:
    """A growing mode is read at a trial's end: at the start it is lost in the error."""
    first, last = jnp.split(record.ends @ vectors, 2)
    rates = jnp.log(jnp.where(free & (abs(eigenvalues) > 1), eigenvalues, 1))
    growth = record.spans[:, None] * rates[None]
    return jnp.where(growth.real > 2, last * jnp.exp(-growth), first)


def _mixed_product(left: Array, right: Array) -> Array:
    """Complex times real as two real products, which is half the work."""
    if jnp.iscomplexobj(right):
        return left @ right
    return jax.lax.complex(left.real @ right, left.imag @ right)
