"""The derivative of oscillators' coefficients with respect to their data."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core import frozen, ratio
from ._designs import Terms, regressions
from ._passes import MEMORIES, Progress, count_slots
from ._samples import Samples, Whitener

Values = Float[Array, "node variable term"]


def coefficients(done: Progress, samples: Samples, terms: Terms, flow: bool) -> Values:
    """Those that were found. Derivatives hold the terms and the whitening fixed."""

    @jax.custom_jvp
    def found(samples: Samples, values: Values, chosen: Array, levels: Array) -> Values:
        return values

    @found.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Values, Values]:
        samples, values, chosen, levels = primals
        refit = functools.partial(_refit, terms, flow, chosen, levels)
        return values, jax.jvp(refit, (samples,), (tangents[0],))[1]

    fits = done.fits
    return found(samples, fits.estimates * fits.chosen, fits.chosen, done.levels)


def _refit(
    terms: Terms, flow: bool, chosen: Array, levels: Array, samples: Samples
) -> Values:
    """Plain least squares on the chosen terms."""
    size, width, count = chosen.shape
    slots = count_slots(terms, size, len(samples.ts))

    @jax.checkpoint
    def solve(equation: Array) -> Array:
        node, variable = jnp.divmod(equation, width)
        memory = jnp.asarray(MEMORIES)[levels[node, variable]]
        whitener = Whitener.of(memory, samples.links.linked) if flow else None
        design, targets, *_ = regressions(samples, terms, whitener)(node)
        used = jnp.nonzero(chosen[node, variable], size=slots, fill_value=count)[0]
        columns = jax.vmap(design.column)(jnp.minimum(used, count - 1))
        scales = ratio(used < count, jnp.linalg.norm(frozen(columns), axis=1))
        columns = columns * scales[:, None]
        gram = columns @ columns.T + jnp.diag(1.0 * (used == count))
        values = jnp.linalg.solve(gram, columns @ targets[variable]) * scales
        return jnp.zeros(count).at[used].set(values, mode="drop")

    return jax.lax.map(solve, jnp.arange(size * width)).reshape(chosen.shape)
