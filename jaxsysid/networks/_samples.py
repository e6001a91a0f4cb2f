"""Reading oscillators' records, and turning them into the rows of a regression."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ..core import (
    Array,
    Records,
    Trajectory,
    default_names,
    masked_median,
    namespace,
    nearest,
    ratio,
    read_records,
)
from ..core._checks import as_numeric
from ..core._sources import is_pandas, split
from ..equations._angles import unwrap
from ..equations._quadrature import Links, differentiate, flow_links, map_links

_WIDEST_GAP = 4  # steps between the known values on either side


@dataclasses.dataclass(frozen=True)
class Observed:
    """Records of a network, with each sample's nodes laid side by side."""

    records: Records
    rates: Float[Array, "sample column"] | None
    nodes: tuple[str, ...]
    variables: tuple[str, ...]


def read_observed(
    data: Any, t: Any, derivatives: Any, names: Sequence[str] | None, discrete: bool
) -> Observed:
    """Check the data of `from_oscillators`."""
    members, (size, width) = _flatten(data, "data")
    timed = derivatives is None and not discrete
    records = read_records(members, t, timed=timed, ordered=timed)
    rates = None
    if derivatives is not None:
        members, shape = _flatten(derivatives, "derivatives")
        if shape != (size, width):
            raise ValueError(
                f"`derivatives` has {shape} nodes and variables, but `data` has "
                f"{(size, width)}."
            )
        rates = records.aligned(members, "derivatives")
    if np.iscomplexobj(records.xs) or (rates is not None and np.iscomplexobj(rates)):
        raise TypeError(
            "`data` must be real. Give the real and imaginary parts as two variables."
        )
    own = tuple(name.removesuffix("[0]") for name in records.names[:width])
    labelled = all(name.endswith("[0]") for name in records.names[:width])
    variables = own if labelled else default_names(width)
    if names is not None:
        variables = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(set(variables)) != width or len(variables) != width:
        raise ValueError(
            f"`names` must name each of a node's {width} variables once, not {names}."
        )
    framed = any(is_pandas(member, "DataFrame") for member in split(data))
    nodes = records.names if framed else default_names(size)
    return Observed(records, rates, nodes, variables)


def _flatten(data: Any, argument: str) -> tuple[Any, tuple[int, int]]:
    """The data as `read_records` takes them, and the numbers of nodes and variables."""
    members, shapes = [], set()
    for member in split(data):
        if isinstance(member, Trajectory):
            shape = member.xs.shape[member.ts.ndim :]
        elif is_pandas(member, "DataFrame"):
            shape = member.shape[1:]
        else:
            member = as_numeric(member, argument)
            axes = 2 if member.ndim > 3 else 1
            shape = member.shape[axes:]
            member = member.reshape(*member.shape[:axes], math.prod(shape))
        members.append(member)
        shapes.add((*shape, 1) if len(shape) == 1 else shape)
    shape = shapes.pop()
    if shapes or len(shape) != 2:
        raise ValueError(
            f"`{argument}` must be (time, node, variable), (time, node), or several "
            f"records of the same nodes, but a sample has shape {shape}."
        )
    return members if len(members) > 1 else members[0], shape


class Samples(NamedTuple):
    """States, and the equations `links.integrate(f(states)) = changes` that they obey.

    Nothing here is NaN, and a sample that is not `links.linked` gives no equation.
    `slack` is a generous estimate of the integrals' errors.
    """

    states: Float[Array, "sample node variable"]
    changes: Float[Array, "sample node variable"]
    slack: Float[Array, "sample node variable"]
    ts: Float[Array, " sample"]
    links: Links


def lay_out(observed: Observed, discrete: bool, phases: bool) -> Samples:
    """The samples of a flow, of a map, or with measured derivatives."""
    records, rates = observed.records, observed.rates
    xp, xs = namespace(records.xs, records.ts, rates), records.xs
    follows = np.append(np.diff(records.trial) == 0, False)
    ts = records.ts
    if ts is None:
        ts = np.concatenate([np.arange(length) * 1.0 for length in records.lengths])
    ts, flow = xp.asarray(ts), rates is None and not discrete
    if phases and rates is None:
        unwound = unwrap(xp.nan_to_num(xs), ~xp.isnan(xs), tuple(range(xs.shape[1])))
        xs = xp.where(xp.isnan(xs), np.nan, unwound)
    if flow:
        steps = xp.roll(ts, -1) - ts
        follows = follows & (steps <= _WIDEST_GAP * masked_median(steps, follows))
        xs = _bridge(xs, ts, follows) if xp is not np or np.isnan(xs).any() else xs
    complete = ~xp.isnan(xs).any(axis=1)
    if rates is None:
        linked = follows & complete & xp.roll(complete, -1)
        rates = xp.roll(xs, -1, axis=0) - (xs if flow else 0)
    else:
        linked = complete & ~xp.isnan(rates).any(axis=1)
    shape = (len(xs), len(observed.nodes), len(observed.variables))
    # A stand-in that is a real state keeps every term finite.
    states = xp.where(
        complete[:, None], xs, xp.nan_to_num(xs[xp.argmax(complete)])[None]
    )
    changes = xp.where(linked[:, None], rates, 0)
    links = flow_links(ts, linked) if flow else map_links(linked)
    slack = links.error(differentiate(states, ts, linked)) if flow else 0 * changes
    return Samples(
        states.reshape(shape), changes.reshape(shape), slack.reshape(shape), ts, links
    )


def _bridge(xs: Array, ts: Array, follows: Array) -> Array:
    """Short gaps filled by the cubic through two known values on either side.

    A sample with any value missing is lost to all the nodes, which they cannot afford.
    """
    xp, last = namespace(xs, ts, follows), len(xs) - 1
    before, after = nearest(~xp.isnan(xs))
    outer = (
        xp.take_along_axis(before, xp.clip(before - 1, 0, last), 0),
        xp.take_along_axis(after, xp.clip(after + 1, 0, last), 0),
    )
    knots = [xp.clip(knot, 0, last) for knot in (outer[0], before, after, outer[1])]
    run = xp.cumsum(~xp.roll(follows, 1))
    sound = (run[knots[0]] == run[knots[3]]) & (after - before <= _WIDEST_GAP)
    sound &= (
        (knots[0] < knots[1])
        & (knots[2] < knots[3])
        & (knots[3] - knots[0] <= 3 * _WIDEST_GAP)
    )
    offsets, total = [ts[knot] - ts[:, None] for knot in knots], 0
    for index, (knot, own) in enumerate(zip(knots, offsets, strict=True)):
        others = offsets[:index] + offsets[index + 1 :]
        shares = (other / xp.where(other == own, 1, other - own) for other in others)
        total += math.prod(shares) * xp.take_along_axis(xs, knot, 0)
    return xp.where(xp.isnan(xs) & sound, total, xs)


class Whitener(NamedTuple):
    """A filter that makes the noise of the links' equations white.

    Noise on the states puts n[k+1] − n[k] into link k, plus a part that has no such
    tie to its neighbours. That is a moving average, which summing with a fading memory
    undoes. The rows are then a weak form whose window is that memory.
    """

    carried: Float[Array, " sample"]
    scale: Float[Array, " sample"]

    @classmethod
    def of(cls, memory: Float[Array, ""], linked: Bool[Array, " sample"]) -> "Whitener":
        """The exact filter for noise e[k] − memory·e[k−1], begun anew at breaks."""
        age = jnp.arange(len(linked)) - nearest(~linked)[0]
        fading = [1 - memory ** (2.0 * jnp.maximum(age + k, 0)) for k in (-1, 0, 1)]
        carried = ratio(memory * fading[0], fading[1]) * (age > 1)
        return cls(carried, jnp.sqrt(ratio(fading[1], fading[2])) * linked)

    def __call__(self, values: Float[Array, "sample n"]) -> Float[Array, "sample n"]:
        def step(total: Array, given: tuple) -> tuple[Array, Array]:
            value, carried, scale = given
            total = value + carried * total
            return total, scale * total

        return jax.lax.scan(step, jnp.zeros(values.shape[1]), (values, *self))[1]

    def undo(self, rows: Float[Array, " sample"]) -> Float[Array, " sample"]:
        """The values that gave these rows."""
        totals = ratio(rows, self.scale)
        return totals - self.carried * jnp.roll(totals, 1)
