"""The hidden layer: a ring of leaky tanh neurons."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


class Settings(NamedTuple):
    """What the search chooses. Data and inputs are in units of their spread.

    Attributes:
        radius: The weight of the ring, which is its spectral radius.
        leak: The share of a neuron's state that each step renews.
        gain, input_gain, bias: The scales of the weights from a variable, from an input
            and from the constant.
    """

    radius: Float[Array, "*batch"]
    leak: Float[Array, "*batch"]
    gain: Float[Array, "*batch"]
    input_gain: Float[Array, "*batch"]
    bias: Float[Array, "*batch"]


class Network(eqx.Module):
    """r ↦ (1 − leak) r + leak · tanh(radius · roll(r) + weights · [1, x, u]).

    A ring remembers as well as a random network (Rodan and Tiňo, 2011), and its step
    is linear in the number of neurons.
    """

    weights: Float[Array, "signal neuron"]
    radius: Float[Array, ""]
    leak: Float[Array, ""]

    def __call__(
        self, r: Float[Array, "*batch neuron"], signals: Float[Array, "*batch signal"]
    ) -> Float[Array, "*batch neuron"]:
        """The next state, after hearing [1, x, u]."""
        drive = signals @ self.weights
        return r + self.leak * (jnp.tanh(self.radius * jnp.roll(r, 1, -1) + drive) - r)

    def listen(
        self,
        r: Float[Array, "*batch neuron"],
        signals: Float[Array, "time *batch signal"],
        fresh: Float[Array, "time *batch"],
    ) -> Float[Array, "time *batch neuron"]:
        """The state after each signal. Before a `fresh` one it is set to 0."""

        def step(r: Array, given: tuple) -> tuple[Array, Array]:
            r = self(jnp.where(given[1][..., None], 0, r), given[0])
            return r, r

        return jax.lax.scan(step, r, (signals, fresh))[1]


def draw(key: PRNGKeyArray, signals: int, size: int) -> Float[Array, "signal neuron"]:
    """Weights before they are scaled. Some neurons are sharp and some are broad."""
    draws = jax.random.uniform(key, (signals + 1, size), float, -1, 1)
    return draws[1:] * 3 ** draws[:1]


def build(
    draws: Float[Array, "signal neuron"], settings: Settings, states: int
) -> Network:
    """The network with these settings, for signals with this many variables."""
    inputs = len(draws) - 1 - states
    gains = jnp.concatenate(
        [
            settings.bias[None],
            jnp.full(states, settings.gain / states**0.5),
            jnp.full(inputs, settings.input_gain / max(inputs, 1) ** 0.5),
        ]
    )
    return Network(draws * gains[:, None], settings.radius, settings.leak)


def features(signals: Array, r: Array) -> Float[Array, "*batch feature"]:
    """What the read-out sees: the signals as well as the neurons."""
    return jnp.concatenate([signals, r], axis=-1)


def confine(
    values: Float[Array, "*batch state"], limits: Float[Array, "2 state"]
) -> Float[Array, "*batch state"]:
    """`values` within `limits`, so that a free run that goes astray stays finite."""
    return jnp.clip(
        values, *(jnp.broadcast_to(limit, values.shape) for limit in limits)
    )
