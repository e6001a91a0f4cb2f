"""Reconstructing a network from nodes that switch between two states."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..core import Status, namespace, read_records, require_memory
from ..equations._control import frozen, ratio, settle
from ..sparse import lasso
from ._calibration import Regressions, calibrate
from ._network import Network, links, require_nodes

Series = Float[Array, "node time"]
Pairs = Float[Array, "node node"]

_FEWEST_SWITCHES = 5
_MEMORIES = (0.0, 0.9)  # of the running means that stand for a node's own past


@final
class BinaryNetwork(Network):
    """The result of `from_binary_states`.

    A weight is what j's being 1 adds to the probability that i is 1 next.

    Attributes:
        reciprocity: The share of the links that are returned, as the data show it.
        frozen: The nodes that switched too seldom to show their links.
    """

    reciprocity: Float[Array, "*batch"]
    frozen: Bool[Array, "*batch node"]

    @property
    def directed(self) -> bool:
        return True

    def _facts(self) -> dict[str, str]:
        return {}

    def _doubts(self) -> Iterator[str]:
        if self.frozen.any():
            yield f"There are too few switches to tell the links of {self._list(self.frozen)}."


def from_binary_states(
    states: Any, *, names: Sequence[str] | None = None
) -> BinaryNetwork:
    """Find who drives whom from series of 0 and 1, whatever the rule of switching.

    The rule is linearised about the data: P(s_i = 1 next) = b_i(s_i, its past) +
    κ(s_i) Σ_j w_ij s_j. LASSO shortlists each node's sources. A link is kept if it is
    more likely than not, under a mixture of links and non-links that is fitted to all
    the estimates, and that learns how often a link is returned.

    Args:
        states: `(time, node)` values of 0, 1 or NaN; a DataFrame; or several such
            records, as a list or as `(record, time, node)`.
        names: The nodes' names; by default the data's own.

    >>> leader = np.random.default_rng(0).integers(2, size=201)
    >>> network = from_binary_states(np.column_stack([leader[1:], leader[:-1]]))
    >>> network.adjacency.tolist()
    [[False, False], [True, False]]
    """
    records = read_records(states, names=names, timed=False)
    require_nodes(len(records.names), "states", 300)
    size = sum(records.lengths) * len(records.names)
    require_memory(100 * size, "`states`", "Use a part of the record.")
    states, xp = records.xs, namespace(records.xs)
    follows = np.append(np.diff(records.trial) == 0, False)
    if states.dtype.kind == "c":
        raise TypeError("`states` must be real.")
    present = ~xp.isnan(states)
    usable = present & xp.roll(present, -1, axis=0) & follows[:, None]
    status = Status.of(
        {
            "`states` must hold only 0, 1 and NaN. For spins of ±1, pass "
            "`(spins + 1) / 2`.": (present & (states != 0) & (states != 1)).any(),
            "`states` needs at least 10 steps from one known state to the next. Check "
            "that time runs down the rows.": usable.sum(axis=0).max() < 10,
        }
    )
    status.throw()
    switches = (usable & (states != xp.roll(states, -1, axis=0))).sum(axis=0)
    still = switches < _FEWEST_SWITCHES
    weights, evidence, reciprocity = settle(_fit(frozen(states), usable, still))
    undetermined = still[:, None] | still[None]
    found = links(weights, evidence, undetermined, status)
    return BinaryNetwork(*found, records.names, reciprocity, still)


class _Switches(NamedTuple):
    """Each node's steps, split by the state that they leave.

    Attributes:
        rows: Which steps leave each state.
        surprise: The next state, less its mean over the steps that leave the same one.
        variance: That of the surprise, for each state.
    """

    rows: Bool[Array, "2 node time"]
    surprise: Series
    variance: Float[Array, "2 node"]

    @property
    def counts(self) -> Float[Array, "2 node"]:
        return self.rows.sum(axis=2)


@jax.jit
def _fit(states: Array, usable: Array, still: Array) -> tuple[Pairs, Pairs, Array]:
    states, usable = states.T, usable.T
    sources = _fill_in(states)
    switches = _split(states, usable)
    products, spreads = (
        jnp.stack(
            [
                (rows * switches.surprise**power) @ (sources**power).T
                for rows in switches.rows
            ]
        )
        for power in (1, 2)
    )
    covariance = sources @ sources.T / sources.shape[1]
    usual = (switches.counts * switches.variance)[..., None] * jnp.diag(covariance)[
        None, None
    ]
    gains = _gains(products, jnp.maximum(spreads, usual), switches.counts, covariance)
    weights = gains[:, None] / switches.variance

    def pooled(values: Array, power: int) -> Pairs:
        return (weights[..., None] ** power * values).sum(axis=0)

    information = (gains[:, None] * weights * switches.counts).sum(axis=0)
    shortlist = _shortlist(covariance, pooled(products, 1), information)
    pasts = jnp.stack([_running_mean(sources, memory) for memory in _MEMORIES], axis=1)
    grams = jax.lax.map(
        lambda node: _gram(
            sources, switches, gains, node, pasts[node], shortlist[node]
        ),
        jnp.arange(len(states)),
    )
    # Where events are rare, a few coincidences would pass for many standard errors.
    inflation = jnp.maximum(ratio(pooled(spreads, 2), pooled(usual, 2)), 1)
    rows = switches.counts.sum(axis=0)
    return calibrate(Regressions(grams, shortlist, rows, inflation, ~still))


def _fill_in(states: Series) -> Series:
    """The states less their means, with a missing one predicted from the other nodes.

    Its mean would not do: the nodes that predict it would stand in for it, as links.
    """
    present = ~jnp.isnan(states)
    states = jnp.where(present, states, 0)
    means = ratio(states.sum(axis=1), present.sum(axis=1))
    known = jnp.where(present, states - means[:, None], 0)

    def predicted() -> Series:
        together = ratio(known @ known.T, (present * 1.0) @ present.T)
        values, vectors = jnp.linalg.eigh(together)
        noise = 0.5 * values.mean() + 1e-12
        shared = (
            vectors
            * (jnp.maximum(values, 0) / (jnp.maximum(values, 0) + 4 * noise))[None]
        ) @ vectors.T
        own = jnp.diag(shared)
        others = (shared - jnp.diag(own)) / (1 - own)[:, None]
        step = lambda _, filled: jnp.where(present, known, others @ filled)  # noqa: E731
        return jax.lax.fori_loop(0, 3, step, known)

    return jax.lax.cond(present.all(), lambda: known, predicted)


def _split(states: Series, usable: Array) -> _Switches:
    rows = jnp.stack([usable & (states == 0), usable & (states == 1)])
    following, counts = jnp.roll(states, -1, axis=1) == 1, rows.sum(axis=2)
    ones = (rows & following[None]).sum(axis=2)
    surprise = (rows * (following[None] - ratio(ones, counts)[..., None])).sum(axis=0)
    cautious = (ones + 1) / (counts + 2)
    return _Switches(rows, surprise, cautious * (1 - cautious))


def _gains(
    products: Float[Array, "2 node node"],
    spreads: Float[Array, "2 node node"],
    counts: Float[Array, "2 node"],
    covariance: Pairs,
) -> Float[Array, " 2"]:
    """κ: how strongly sources act on a node in each state, with the larger as 1.

    In an epidemic they act on the healthy alone, and on a voter in both states alike.
    """
    norms = counts[..., None] * jnp.diag(covariance)[None, None]
    slopes, variances = ratio(products, norms), ratio(spreads, norms**2)
    clear = (ratio(products**2, spreads).sum(axis=0) > 20) & (norms > 0).all(axis=0)
    weights = ratio(clear, variances.sum(axis=0))
    moments = jnp.einsum("aij,bij,ij->ab", slopes, slopes, weights)
    moments += jnp.diag(10 - (variances * weights[None]).sum(axis=(1, 2)))
    gains = moments @ jnp.where(
        moments[0, 1] < -0.5 * jnp.diag(moments).min(), jnp.array([1, -1]), 1
    )
    return gains / gains[jnp.argmax(jnp.abs(gains))]


def _shortlist(
    covariance: Pairs, products: Pairs, information: Float[Array, " node"]
) -> Int[Array, "node candidate"]:
    """Each node's most promising sources, by a LASSO at 1.5 standard errors.

    The nodes share one design: the sources' correlations over the whole record.
    """
    size = len(covariance)
    count, itself = max(64, 4 * math.isqrt(size)), np.eye(size, dtype=bool)
    if size - 1 <= count:
        return jnp.asarray(np.nonzero(~itself)[1].reshape(size, -1))
    scales = ratio(1, jnp.sqrt(jnp.diag(covariance)))
    correlation = covariance * jnp.outer(scales, scales) + 0.01 * itself
    scores = ratio(products * scales[None], jnp.sqrt(information)[:, None]).T
    factor = jnp.linalg.cholesky(correlation)
    targets = jax.scipy.linalg.solve_triangular(factor, scores, lower=True)
    found = lasso(factor.T, targets, 1.5 / size, weights=~itself).coefficients
    merit = jnp.abs(found) + jnp.abs(scores - correlation @ found)
    return jax.lax.top_k(jnp.where(itself, -1, merit).T.astype(np.float32), count)[1]


def _running_mean(series: Series, memory: float) -> Series:
    """The mean of each node's earlier values, forgetting all but `memory` a step."""

    def step(mean: Array, values: Array) -> tuple[Array, Array]:
        return memory * mean + (1 - memory) * values, mean

    return jax.lax.scan(step, jnp.zeros(len(series)), series.T)[1].T


def _gram(
    sources: Series,
    switches: _Switches,
    gains: Array,
    node: Array,
    past: Float[Array, "memory time"],
    shortlist: Int[Array, " candidate"],
) -> Float[Array, "candidate+1 candidate+1"]:
    """The products of a node's candidates and its surprise, given its own history."""
    rows = switches.rows[:, node] / jnp.sqrt(switches.variance[:, node, None])
    own = jnp.concatenate([rows, *(past * row[None] for row in rows)])
    columns = jnp.concatenate(
        [
            own,
            sources[shortlist] * (gains @ rows)[None],
            (switches.surprise[node] * rows.sum(axis=0))[None],
        ]
    )
    gram, size = columns @ columns.T, len(own)
    block = gram[:size, :size] + 1e-6 * jnp.eye(size)
    cross = gram[:size, size:]
    return gram[size:, size:] - cross.T @ jnp.linalg.solve(block, cross)
