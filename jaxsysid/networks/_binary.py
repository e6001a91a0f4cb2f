"""Reconstructing a network from nodes that switch between two states."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float, Int

from ..core import (
    Array,
    Status,
    frozen,
    namespace,
    ratio,
    read_records,
    require_memory,
    settle,
)
from ..sparse import lasso
from ._calibration import Regressions, calibrate
from ._graphs import off_diagonal
from ._network import Network, links, require_nodes

Series = Float[Array, "node time"]
Pairs = Float[Array, "node node"]

_FEWEST_SWITCHES = 5
_SMALL = 128  # nodes
_MEMORIES = (0.0, 0.6, 0.9)  # of the running means that stand for a node's own past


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
            yield f"Too few switches show the links of {self._list(self.frozen)}."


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

    >>> states = np.random.default_rng(0).integers(2, size=(500, 3))
    >>> states[1:, 2] = states[:-1, 0] | states[:-1, 1]
    >>> np.argwhere(from_binary_states(states).adjacency).tolist()
    [[2, 0], [2, 1]]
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

    @classmethod
    def of(cls, states: Series, usable: Bool[Array, "node time"]) -> Self:
        rows = jnp.stack([usable & (states == 0), usable & (states == 1)])
        following, counts = (jnp.roll(states, -1, axis=1) == 1)[None], rows.sum(axis=2)
        ones = (rows & following).sum(axis=2)
        surprise = (rows * (following - ratio(ones, counts)[..., None])).sum(axis=0)
        cautious = (ones + 1) / (counts + 2)
        return cls(rows, surprise, cautious * (1 - cautious))


class _Marginals(NamedTuple):
    """For each state, node and source alone: sums over the steps that leave the state.

    Attributes:
        products: Of the surprise and the source.
        squares: Of the source's square.
        usual: The variance of `products`, if surprises are alike at all times.
        seen: That variance as the data show it.
    """

    products: Float[Array, "2 node node"]
    squares: Float[Array, "2 node node"]
    usual: Float[Array, "2 node node"]
    seen: Float[Array, "2 node node"]

    @classmethod
    def of(cls, switches: _Switches, sources: Series) -> Self:
        surprises = switches.rows * switches.surprise[None]
        squares = (switches.rows * 1.0) @ (sources**2).T
        usual = squares * switches.variance[..., None]
        return cls(surprises @ sources.T, squares, usual, surprises**2 @ (sources**2).T)


@jax.jit
def _fit(states: Array, usable: Array, still: Array) -> tuple[Pairs, Pairs, Array]:
    sources, switches = _fill_in(states.T), _Switches.of(states.T, usable.T)
    marginals = _Marginals.of(switches, sources)
    gains = _gains(marginals)
    weights = (gains[:, None] / switches.variance)[..., None]
    usual, seen = ((weights**2 * part).sum(axis=0) for part in marginals[2:])
    scores = ratio((weights * marginals.products).sum(axis=0), jnp.sqrt(usual))
    shortlist = _shortlist(sources, scores)
    pasts = _running_means(sources)

    def gram(node: Array) -> Array:
        return _gram(switches, node, gains, pasts[node], sources[shortlist[node]])

    grams = jax.lax.map(gram, jnp.arange(len(sources)))
    # Where events are rare, a few coincidences would pass for many standard errors.
    inflation = jnp.maximum(ratio(seen, usual), 1)
    return calibrate(
        Regressions(grams, shortlist, usable.sum(axis=0), inflation, ~still)
    )


def _fill_in(states: Series) -> Series:
    """The states less their means, with a missing one predicted from the other nodes.

    Its mean would not do: the nodes that predict it would stand in for it, as links.
    """
    present = ~jnp.isnan(states)
    states = jnp.where(present, states, 0)
    means = ratio(states.sum(axis=1), present.sum(axis=1))
    known = jnp.where(present, states - means[:, None], 0)

    def predicted() -> Series:
        # A ridge regression of each node on the rest, read off the inverse covariance.
        covariance = known @ known.T / present.sum(axis=1).mean()
        ridge = (jnp.diag(covariance).mean() + 1e-12) * jnp.eye(len(known))
        precision = jnp.linalg.inv(covariance + ridge)
        others = jnp.eye(len(known)) - precision / jnp.diag(precision)[:, None]
        return jax.lax.fori_loop(
            0, 3, lambda _, filled: jnp.where(present, known, others @ filled), known
        )

    return jax.lax.cond(present.all(), lambda: known, predicted)


def _gains(marginals: _Marginals) -> Float[Array, " 2"]:
    """κ: how strongly sources act on a node in each state, with the larger as 1.

    In an epidemic they act on the healthy alone, and on a voter in both states alike.
    This is the leading direction of the clear slopes, or (1, 1) if none is clear.
    """
    products, squares, usual, seen = marginals
    spreads = jnp.maximum(usual, seen)
    slopes, variances = ratio(products, squares), ratio(spreads, squares**2)
    clear = (ratio(products**2, spreads).sum(axis=0) > 20) & (squares > 0).all(axis=0)
    weights = ratio(clear, variances.sum(axis=0))
    moments = jnp.einsum("aij,bij,ij->ab", slopes, slopes, weights)
    moments += jnp.diag(10 - (variances * weights[None]).sum(axis=(1, 2)))
    opposed = moments[0, 1] < -0.5 * jnp.diag(moments).min()
    gains = moments[0] + jnp.where(opposed, -1, 1) * moments[1]
    return gains / gains[jnp.argmax(jnp.abs(gains))]


def _shortlist(sources: Series, scores: Pairs) -> Int[Array, "node candidate"]:
    """Each node's most promising sources, by a LASSO at 1.5 standard errors.

    The nodes share one design, the sources' correlations. A small network keeps all.
    """
    size, others = len(sources), off_diagonal(len(sources))
    if size <= _SMALL:
        return jnp.asarray(np.nonzero(others)[1].reshape(size, -1))
    units = ratio(sources, jnp.linalg.norm(sources, axis=1, keepdims=True))
    correlation = units @ units.T + 0.01 * jnp.eye(size)
    factor = jnp.linalg.cholesky(correlation)
    targets = solve_triangular(factor, scores.T, lower=True)
    weights = jax.lax.optimization_barrier(others * 1.0)  # too large to fold
    found = lasso(factor.T, targets, 1.5 / size, weights=weights).coefficients.T
    merit = jnp.where(
        others, jnp.abs(found) + jnp.abs(scores - found @ correlation), -1
    )
    return jax.lax.top_k(merit.astype(np.float32), max(64, 4 * math.isqrt(size)))[1]


def _running_means(series: Series) -> Float[Array, "node memory time"]:
    """Means of each node's earlier values, which fade at several rates."""
    memories = np.array(_MEMORIES)[None]

    def step(means: Array, values: Array) -> tuple[Array, Array]:
        return memories * means + (1 - memories) * values[:, None], means

    first = jnp.zeros((len(series), len(_MEMORIES)))
    return jax.lax.scan(step, first, series.T)[1].transpose(1, 2, 0)


def _gram(
    switches: _Switches,
    node: Array,
    gains: Float[Array, " 2"],
    past: Float[Array, "memory time"],
    candidates: Float[Array, "candidate time"],
) -> Float[Array, "candidate+1 candidate+1"]:
    """The products of a node's candidates and its surprise, given its own history."""
    rows = switches.rows[:, node] / jnp.sqrt(switches.variance[:, node, None])
    own = jnp.concatenate([rows, *(past * row[None] for row in rows)])
    target = switches.surprise[node] * rows.sum(axis=0)
    columns = jnp.concatenate([own, candidates * (gains @ rows)[None], target[None]])
    gram, size = columns @ columns.T, len(own)
    factor = jnp.linalg.cholesky(gram[:size, :size] + 1e-6 * jnp.eye(size))
    taken = solve_triangular(factor, gram[:size, size:], lower=True)
    return gram[size:, size:] - taken.T @ taken
