"""Extrapolating the lifetimes of transients to the value at which they diverge."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

# The lifetime falls as a power of the distance past the collapse: 1/2 past a fold or a
# crisis in one dimension, 1 past a linear instability, and more in more dimensions.
_POWERS = 2 ** (np.arange(-12, 25) / 8)
# Weibull shapes, from the exponential of chaos to nearly no scatter at all.
_SHAPES = 2 ** (np.arange(7) / 2)
_OFFSETS = np.geomspace(1e-4, 2, 96)


@jax.jit
def extrapolate(
    distances: Float[Array, " run"],
    lifetimes: Float[Array, " run"],
    lost: Bool[Array, " run"],
    used: Bool[Array, " run"],
) -> tuple[Array, Array, Array]:
    """How far before the first loss the lifetimes diverge, at most, and their power.

    The lifetimes are taken to be Weibull with scale C·(distance + offset)^−γ, and to be
    censored where the run was not `lost`. The results are quantiles of the posterior.

    Args:
        distances: Past the first loss, in units of the range of long transients.
    """
    lost = lost & used
    logs, deaths = jnp.log(lifetimes / lifetimes.max()), lost.sum()
    shapes = _SHAPES[:, None]

    def likelihood(offset: Array) -> Float[Array, "shape power"]:
        past = used & (distances + offset > 0)
        reach = jnp.log(jnp.where(past, distances + offset, 1))
        reduced = logs[None] + _POWERS[:, None] * reach[None]
        top = jnp.where(past[None], reduced, -np.inf).max(axis=1)
        reduced = reduced - top[:, None]
        hazards = jnp.exp(shapes[..., None] * reduced[None])
        exposure = jnp.where(past[None, None], hazards, 0).sum(axis=2)
        died = jnp.where(lost[None], reduced, 0).sum(axis=1)
        return deaths * jnp.log(shapes / exposure) + shapes * died[None]

    # The law is only asymptotic, so the runs count for half their number.
    # The prior is even in log γ and in the root of the offset.
    logs_of = (
        jax.lax.map(likelihood, _OFFSETS) / 2 + np.log(_OFFSETS)[:, None, None] / 2
    )
    posterior = jax.nn.softmax(logs_of.ravel()).reshape(logs_of.shape)
    masses = posterior.sum(axis=(1, 2))
    shares = jnp.cumsum(masses) - masses / 2
    likely, most = jnp.exp(jnp.interp(np.array([0.5, 0.995]), shares, np.log(_OFFSETS)))
    return likely, jnp.maximum(most, 1.5 * likely), posterior.sum(axis=(0, 1)) @ _POWERS
