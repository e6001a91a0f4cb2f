"""Reconstructing a network of oscillators, with their equations."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import (
    Status,
    frozen,
    is_traced,
    namespace,
    one_by_one,
    ratio,
    require_memory,
)
from ..equations import FlowModel, MapModel
from ..features import Basis, Constant, Fourier, Library, Polynomial, Variables
from ._coupled import CoupledFlow, CoupledMap, Expansion
from ._derivatives import coefficients
from ._designs import Terms
from ._graphs import off_diagonal
from ._hidden import unexplained
from ._network import links, require_nodes
from ._oscillator_network import OscillatorNetwork, link_weights
from ._passes import Progress, fit_nodes
from ._samples import Observed, Samples, lay_out, read_observed

Pairs = Float[Array, "node node"]
Nodes = Bool[Array, " node"]
Mask = Bool[Array, "node node"]

_FEWEST_ROWS, _LANDMARKS = 8, 64
_TRIED = 2500  # the most coupling terms a node in a richer default


def from_oscillators(
    data: Any,
    t: Any = None,
    *,
    library: Library | None = None,
    coupling: Library | None = None,
    derivatives: Any = None,
    discrete: bool = False,
    names: Sequence[str] | None = None,
) -> OscillatorNetwork:
    """Find F_i and C_ij in x_i' = F_i(x_i) + Σ_j C_ij (g(x_j) − g(x_i)).

    For phases, the coupling is Σ_j C_ij g(x_j − x_i). Each equation's terms minimise
    −2 log(likelihood) plus a price for each. Prices fall for the terms that other
    nodes have, for the variables through which other links act, and for the reverse
    of a link if links tend to be returned.

    Args:
        data: `(time, node, variable)`, or `(time, node)` for one variable; a
            `Trajectory` or DataFrame; or several records, as a list or along a further
            first axis. NaN marks a missing value.
        t: The step, the times, or a list of these, unless the data carry times.
        library: The candidate terms of F. By default `Polynomial(3)`, and for phases
            `Constant() + Fourier(1)`.
        coupling: The candidate terms of g: `Polynomial(1)` for linear coupling, a
            higher degree for a power series, or `Fourier(k)` for phases. A flow of one
            variable can oscillate only as a phase, so the default is then
            `Fourier(1)`. It is `Polynomial(1)` for other flows, and `Polynomial(2)`
            for maps, which often pass on their images. If the default leaves a flow's
            residual unexplained, a plain call tries more harmonics and powers.
        derivatives: Measured rates, laid out like `data`. The samples then need no
            order and no times, and may be fewer than the unknowns.
        discrete: Whether the nodes are maps. The left side is then the next state.
        names: The names of a node's variables.

    >>> t = np.linspace(0, 20, 400)
    >>> lag = 2 * np.arctan(0.6 + 0.8 * np.tan(0.4 * t))  # lag' = 1 - 0.6 sin(lag)
    >>> phases = np.column_stack([2 * t, 2 * t - lag])
    >>> from_oscillators(phases, t).weights.round(6).tolist()
    [[0.0, 0.0], [0.6, 0.0]]
    """
    if discrete and derivatives is not None:
        raise ValueError("A map has no `derivatives`. Drop them, or drop `discrete`.")
    observed = read_observed(data, t, derivatives, names, discrete)
    require_nodes(len(observed.nodes), "data", 200)
    for argument, given in (("library", library), ("coupling", coupling)):
        if not (given is None or isinstance(given, Library)):
            raise TypeError(
                f"`{argument}` must be one of `jsi.features`, such as `Polynomial(1)` "
                f"or, for phases, `Fourier(1)`; not {given!r}."
            )
    first, *richer = _couplings(observed, discrete) if coupling is None else [coupling]
    network = _reconstruct(
        observed, _bind(observed, library, first, discrete), discrete
    )
    for other in richer:
        if is_traced(network) or _lacking(network) < 0.25:
            break
        rival = _reconstruct(
            observed, _bind(observed, library, other, discrete), discrete
        )
        network = rival if _lacking(rival) < _lacking(network) / 2 else network
    return network


def _couplings(observed: Observed, discrete: bool) -> list[Library]:
    """The default coupling, and others that are cheap enough to try if it fails."""
    variables, size = Variables(observed.variables, ()), len(observed.nodes)
    if discrete:
        return [Polynomial(2)]
    phases: list[Library] = [] if variables.states[1:] else [Fourier(1), Fourier(3)]
    first, *others = [*phases, Polynomial(1), Polynomial(3)]
    return [
        first,
        *(each for each in others if size * each.count_terms(variables) <= _TRIED),
    ]


def _lacking(network: OscillatorNetwork) -> float:
    """The share of the nodes whose residual no hidden neighbour accounts for."""
    return float(np.mean(~network.explained & ~network.hidden_neighbours))


def _reconstruct(observed: Observed, terms: Terms, discrete: bool) -> OscillatorNetwork:
    samples = lay_out(observed, discrete, terms.phases)
    measured = observed.rates is not None
    flow = not discrete and not measured
    status = _check(observed, samples, terms, flow)
    status.throw()

    fit = functools.partial(fit_nodes, terms=terms, flow=flow, exact=measured)
    if is_traced(samples):
        done = one_by_one(jax.jit(fit), samples)
        values = coefficients(done, samples, terms, flow)
    else:
        done = fit(samples)
        values = done.fits.estimates * done.fits.chosen
    values = namespace(values, status).where(status.ok, values, np.nan)
    nodes = (MapModel if discrete else FlowModel)(terms.own_part(values), terms.own)
    stacked = tuple(leaf is nodes.coefficients for leaf in jax.tree.leaves(nodes))
    expansion = Expansion(terms.links(values), terms.coupling, terms.phases)
    weights = link_weights(expansion.matrices, terms.phases)

    lacking, hidden = unexplained(done.fits.residual, frozen(samples), flow)
    undetermined, hidden = _doubt(done, terms, frozen(weights), hidden)
    some = np.linspace(0, len(samples.ts) - 1, _LANDMARKS).astype(int)
    return OscillatorNetwork(
        *links(weights, _evidence(done, terms), undetermined, status),
        observed.nodes,
        model=(CoupledMap if discrete else CoupledFlow)(nodes, expansion, stacked),
        explained=~lacking & status.ok,
        hidden_neighbours=hidden,
        synchronised=done.separation < 1,
        landmarks=samples.states[some, 0],
    )


def _bind(
    observed: Observed, library: Library | None, coupling: Library, discrete: bool
) -> Terms:
    """The candidate terms, once it is known that they fit in memory."""
    size, variables = len(observed.nodes), observed.variables
    own_count, count = (
        part.count_terms(Variables(variables, ()))
        for part in (library or Polynomial(3), coupling)
    )
    columns, length = own_count + size * count, sum(observed.records.lengths)
    require_memory(
        columns * (64 * length + 16 * columns + 250 * size * len(variables)),
        f"A fit of {columns:,} unknowns a node to {length:,} samples",
        "Use fewer terms or samples, and check that `data` is (time, node, variable).",
    )
    sent = _without_constant(coupling.bind(variables))
    if not sent.terms or sent.uses_time:
        raise ValueError("`coupling` needs terms in the state, and none in time.")
    phases = isinstance(coupling, Fourier)
    if library is None:
        library = Constant() + Fourier(1) if phases else Polynomial(3)
    # A coupling that is not diffusive leaves its terms in the node's own equations.
    if not phases:
        library = library + coupling
    elif discrete:
        library = library + Polynomial(1)
    return Terms(library.bind(variables), sent, phases)


def _without_constant(basis: Basis) -> Basis:
    """The terms but 1, which is the same at every node."""
    kept = [index for index, term in enumerate(basis.factors) if term]
    starts = np.cumsum([0, *map(len, basis.groups)])
    rows = (
        np.flatnonzero(np.isin(start + np.arange(len(group)), kept))
        for start, group in zip(starts, basis.groups, strict=False)
    )
    return Basis(
        tuple(
            group[each]
            for group, each in zip(basis.groups, rows, strict=True)
            if len(each)
        ),
        basis.variables,
        tuple(basis.terms[index] for index in kept),
        tuple(basis.factors[index] for index in kept),
    )


def _check(observed: Observed, samples: Samples, terms: Terms, flow: bool) -> Status:
    if (
        terms.own.uses_time
        and observed.records.ts is None
        and observed.rates is not None
    ):
        raise ValueError("`library` has terms in time, so `t` is needed.")
    xp, linked = namespace(samples), samples.links.linked
    jumps = ratio((samples.changes**2).sum(axis=0), linked.sum())
    rough = xp.median(jumps - samples.states.var(axis=0)) > 1e-12 * jumps.max()
    failures = {
        "`data` and `derivatives` must be finite, or NaN where missing.": ~xp.isfinite(
            jumps
        ).all(),
        f"`data` has fewer than {_FEWEST_ROWS} usable samples. A sample is lost if any "
        "node's value is missing there, beyond a short gap in a flow.": linked.sum()
        < _FEWEST_ROWS,
        "`data` jumps as far in one step as it varies overall, so it does not resolve "
        "a flow. For maps, pass `discrete=True`.": rough & flow,
    }
    return Status.of(observed.records.failures(ordered=flow) | failures)


def _evidence(done: Progress, terms: Terms) -> Pairs:
    """The log odds of each link: those of its likeliest term."""
    xp, fits = namespace(done), done.fits
    odds = fits.profits(done.prices) / 2
    odds = xp.where(fits.chosen, xp.maximum(odds, 1e-3), xp.minimum(odds, -1e-3))
    return terms.links(odds).max(axis=(2, 3))


def _doubt(
    done: Progress, terms: Terms, weights: Pairs, hidden: Nodes
) -> tuple[Mask, Nodes]:
    """The undetermined pairs, and the `hidden` neighbours that had data enough."""
    faint = _too_faint(done, terms, weights != 0)
    blind = done.fits.blind.any(axis=1) | (faint.sum(axis=1) > len(faint) / 2)
    mistakable = _mistakable(done.separation < 1, weights != 0)
    hidden = hidden & ~blind
    return faint | blind[:, None] | mistakable | _stand_ins(weights, hidden), hidden


def _too_faint(done: Progress, terms: Terms, linked: Mask) -> Mask:
    """The pairs at which a usual link would not have shown, but for synchrony."""
    sizes = abs(terms.links(done.fits.estimates * done.fits.chosen))
    usual = ratio(sizes.sum(axis=(0, 1)), linked.sum())[None, None]
    clearest = ratio(usual, terms.links(done.fits.errors)).max(axis=(2, 3))
    missable = ~linked & (clearest < 1) & linked.any() & off_diagonal(len(linked))
    # A difference that is largely noise is fitted to the same noise in the residual.
    return (missable | (done.separation < 10)) & (done.separation >= 1)


def _mistakable(synchronised: Mask, linked: Mask) -> Mask:
    """The links within a synchronised group, and those that could be any member's."""
    twins = (linked * 1.0) @ synchronised > 0
    return synchronised | twins | (linked & synchronised.any(axis=0)[None])


def _stand_ins(weights: Pairs, hidden: Nodes) -> Mask:
    """The links that may only mimic a hidden node.

    Those of its neighbours count if a sound node returns them, or if they are about as
    strong as sound nodes' links in both directions.
    """
    linked = weights != 0
    sound = linked & ~hidden[:, None]
    usual = ratio((weights * sound).sum(), sound.sum())
    ordinary = abs(weights - usual) < 0.25 * abs(usual)
    return linked & ~sound & ~sound.T & ~(ordinary & ordinary.T)
