"""From samples to coefficients: by denoising, by regression or by a given solver."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool

from ..core import (
    Array,
    Status,
    frozen,
    in_turn,
    is_traced,
    iterate,
    namespace,
    one_by_one,
    progress,
    ratio,
    require_memory,
    staged,
)
from ..features import Basis
from ..sparse import Solution
from ._adequacy import NEGLIGIBLE, follows_past, follows_state, spaced
from ._assessment import Assessment, fold, weigh
from ._denoising import Estimate, begin, converge, differentiable, follow, regress
from ._form import Form
from ._noise import block_length, block_sums
from ._regression import (
    Choice,
    Regression,
    choose,
    regression_of,
    screen,
    sense,
    shorten,
)
from ._selection import Menu, Problem, Subset, fit_subset, select
from ._survey import Survey, survey
from ._track import Piece, Samples, as_complex, as_real, lay_out, plan
from ._unknowns import Unknowns
from ._weak import Rows, join, plain_rows, weak_rows

Fit = tuple[Array, Assessment]

# The most unknowns that are fitted jointly, and the fewest terms left to an equation.
_JOINT, _FEWEST_TERMS = 256, 24
# The most motion between samples, in standard deviations, that may go unseen.
_UNRESOLVED = 0.5


@staged("lengths", "form")
def fit_default(
    samples: Samples,
    basis: Basis,
    unknowns: Unknowns,
    *,
    lengths: tuple[int, ...],
    form: Form,
) -> Fit:
    """Choose the terms from the data."""
    count = count_rows(lengths, form, samples.derivatives is not None)
    if samples.derivatives is None and count > _kept(unknowns) + 2:
        return _by_denoising(samples, basis, unknowns, lengths, form)
    rows = make_rows(samples, basis, lengths=lengths, form=form)
    return _by_regression(rows, unknowns, samples.xs.dtype.kind == "c")


def fit_with(
    solver: Callable[[Any, Any], Solution],
    rows: Rows,
    unknowns: Unknowns,
    is_complex: bool,
) -> Fit:
    """Let `solver` choose. It runs between stages, so a new one compiles little."""
    terms, targets, factors = _scale(
        rows, equations=unknowns.equations, is_complex=is_complex
    )
    solution = solver(terms, targets)
    found = getattr(solution, "coefficients", None)
    if found is None or np.shape(found) != factors.shape:
        raise TypeError(
            "`solver(G, y)` must return a `jsi.sparse.Solution` whose coefficients are "
            f"(term, target), here {factors.shape}."
        )
    found = found if is_traced(found) else np.asarray(found)
    return in_turn(_assess_solution, found, factors, solution.status, rows, unknowns)


@staged("lengths", "form")
def make_rows(
    samples: Samples, basis: Basis, *, lengths: tuple[int, ...], form: Form
) -> Rows:
    """The rows of an ordinary regression on all the samples."""
    pieces = _plan(samples, basis, lengths, form)
    size = 8 * len(samples.xs) * len(basis.terms) * (3 if form.discrete else 1)
    require_memory(size, "The regression", "Use a smaller `library` or fewer samples.")
    scale, parts = None, []
    for piece in pieces:
        track = lay_out(samples, piece, form, scale)
        scale = track.scale
        parts.append(plain_rows(track, piece, basis))
    return join(parts)


def count_rows(lengths: tuple[int, ...], form: Form, measured_rates: bool) -> int:
    """The number of conditions that trials of these lengths put on each equation."""
    return sum(max(length - form.depth * (not measured_rates), 0) for length in lengths)


def _plan(
    samples: Samples, basis: Basis, lengths: tuple[int, ...], form: Form
) -> tuple[Piece, ...]:
    """Pieces of a size that bounds memory; under a transform, a single piece."""
    states, terms = len(basis.variables.states), len(basis.terms)
    width = 8 * (states + 4) * (terms + 8 * states)
    capacity = min(2**16, 1 << max((2**30 // width).bit_length() - 1, 12))
    skip = form.depth - 1 if form.discrete else 0
    pieces = plan(lengths, skip, None if is_traced(samples, basis) else capacity)
    size = width * pieces[0].length * len(pieces[0].lanes) + 80 * terms**2
    require_memory(size, f"Fitting {terms:,} terms", "Use a smaller `library`.")
    return pieces


def _kept(unknowns: Unknowns) -> int:
    """How many terms of each equation take part in the joint fit."""
    equations, terms = unknowns.terms.shape
    if unknowns.ties is not None:
        return terms
    return min(terms, max(_JOINT // equations, _FEWEST_TERMS))


def _shortlist(regression: Regression, unknowns: Unknowns) -> tuple[Unknowns, Array]:
    """The unknowns to fit jointly, and the terms to start from."""
    start = sense(regression, unknowns)
    if _kept(unknowns) == unknowns.terms.shape[1]:
        return unknowns, start.ravel()
    return screen(shorten(regression), unknowns, start, _kept(unknowns))


def _by_denoising(
    samples: Samples,
    basis: Basis,
    unknowns: Unknowns,
    lengths: tuple[int, ...],
    form: Form,
) -> Fit:
    # The first piece goes through every round, and the others through a few.
    first, *others = _plan(samples, basis, lengths, form)
    track = lay_out(samples, first, form)
    seen = survey(track)
    start = np.zeros(unknowns.terms.size, bool)
    if _kept(unknowns) < unknowns.terms.shape[1]:
        rows = weak_rows(seen.track, seen.links, seen.guess, seen.pace, first, basis)
        unknowns, start = one_by_one(
            _shortlist, regression_of(rows, unknowns), unknowns
        )
    estimate, markup, adequate = one_by_one(_denoise, seen, basis, unknowns, start)
    problem, count = estimate.problem, estimate.rows
    if others:
        problem, count, _ = regress(seen, basis, unknowns, estimate)
        for piece in progress(others, "identify"):
            more = survey(lay_out(samples, piece, form, track.scale), seen.pace)
            part, rows = follow(more, basis, unknowns, estimate)
            problem, count = (
                problem._replace(gram=problem.gram + part.gram),
                count + rows,
            )
        markup = markup * (1 + len(others)) ** (0.5 if adequate else 1)
    menu = unknowns.menu(count).marked_up(markup)
    subset = one_by_one(
        select if others else fit_subset, problem, menu, estimate.chosen
    )
    if is_traced(subset):
        estimate = estimate._replace(values=subset.values)
        free = subset.covariance.diagonal() > 0
        values = differentiable(seen, basis, unknowns, estimate, free)
        subset = subset._replace(values=values)
    failures = _failures(estimate.undefined, count <= unknowns.terms.size)
    # Steps that are not resolved get so little weight that any residual passes.
    resolved = seen.aliasing**2 @ track.linked <= _UNRESOLVED**2 * track.linked.sum()
    return _conclude(
        unknowns, problem, menu, subset, adequate, resolved, failures, track.is_complex
    )


def _denoise(
    seen: Survey, basis: Basis, unknowns: Unknowns, start: Array
) -> tuple[Estimate, Array, Array]:
    def fit(estimate: Estimate, markup: Array) -> tuple[Estimate, Array, Array]:
        restart = estimate._replace(
            rounds=estimate.rounds.clip(0, 1), settled=estimate.settled & False
        )
        estimate = converge(seen, basis, unknowns, restart, markup)
        looks = seen.links.linked.sum() / block_length(seen)
        menu, discrete = unknowns.menu(estimate.rows), seen.track.form.discrete
        thrifty = _thrifty(estimate.problem, menu, estimate.values, looks, discrete)
        return estimate, _innovations_are_noise(seen, estimate), thrifty

    return _with_thrift(fit, begin(seen, start, np.zeros(start.shape)), len(start))


def _by_regression(rows: Rows, unknowns: Unknowns, is_complex: bool) -> Fit:
    def search(rows: Rows, unknowns: Unknowns) -> tuple:
        regression = regression_of(rows, unknowns)
        unknowns, start = _shortlist(regression, unknowns)
        short = shorten(regression)

        def fit(_: Choice, markup: Array) -> tuple[Choice, Array, Array]:
            choice = choose(short, unknowns, start, markup)
            residuals = regression.residuals(unknowns, choice.values)
            problem = short.problem(unknowns, choice.values, choice.variances)
            menu = unknowns.menu(short.rows)
            thrifty = _thrifty(problem, menu, choice.values, short.rows, False)
            return (
                choice,
                _residuals_are_noise(rows, regression, residuals, 1024),
                thrifty,
            )

        first = Choice(
            start,
            np.zeros(start.shape),
            np.ones(len(unknowns.terms)),
            np.zeros((), int),
        )
        return unknowns, *_with_thrift(fit, first, len(start))

    unknowns, choice, markup, adequate = one_by_one(search, rows, unknowns)
    regression = regression_of(rows, unknowns)
    problem = regression.problem(unknowns, choice.values, choice.variances)
    menu = unknowns.menu(regression.rows).marked_up(markup)
    subset = one_by_one(fit_subset, problem, menu, choice.chosen)
    # A Newton step at the solution changes nothing, but carries the exact derivative.
    subset = subset._replace(
        values=choice.values + subset.covariance @ problem.gram[:-1, -1]
    )
    sizes = choice.chosen.reshape(unknowns.terms.shape).sum(axis=1)
    exact = _negligible(regression, regression.residuals(unknowns, choice.values)).all()
    ample = regression.rows > min(rows.terms.shape[1] // (1 + is_complex), 30)
    decided = (regression.rows > 2 * sizes.max()) & (exact | ample)
    failures = _failures(rows.undefined, ~decided & (regression.rows < 12))
    return _conclude(
        unknowns, problem, menu, subset, adequate, decided, failures, is_complex
    )


def _with_thrift(
    fit: Callable[[Any, Array], tuple], start: Any, size: int
) -> tuple[Any, Array, Array]:
    """Fit; if the residual is not noise, fit again at the prices that the fit proposes.

    Returns:
        The fit, the factors on its prices, and whether its residual is noise.
    """

    def step(state: tuple) -> tuple:
        result, _, markup, _, count = state
        result, adequate, thrifty = fit(result, markup)
        return result, markup, thrifty, adequate & (count == 0), count + 1

    def unfinished(state: tuple) -> Array:
        _, _, markup, adequate, count = state
        return ~adequate & (count < 1 + (markup > 1).any())

    first = (start, np.ones(size), np.ones(size), np.zeros((), bool), np.zeros((), int))
    result, markup, _, adequate, _ = iterate(unfinished, step, first)
    return result, markup, adequate


def _thrifty(
    problem: Problem, menu: Menu, values: Array, looks: Array, discrete: bool
) -> Array:
    """Factors on the prices for a library that lacks the truth.

    More samples only repeat its misfit, until any term is significant. So however many
    independent `looks` there are, at most 200 count. A flow's terms must also carry
    0.3% of their equation's signal, unless even 5 looks would show them.
    """
    xp, (equations, _, places) = namespace(problem, menu, values), menu.restarts.shape
    parts = np.repeat(np.eye(equations), places, axis=1) * values[None]
    signals = xp.repeat((parts @ problem.gram[:-1, :-1] * parts).sum(axis=1), places)
    slight = 1e-5 * signals / xp.abs(menu.prices) * (not discrete)
    return xp.maximum(xp.clip(slight, looks / 200, looks / 5), 1)


def _innovations_are_noise(seen: Survey, estimate: Estimate) -> Bool[Array, ""]:
    xp, track, length = namespace(seen, estimate), seen.track, block_length(seen)
    sums = block_sums(estimate.innovations, length, track)[:, track.measured]
    probes, exists = spaced(seen.links.linked, length, 512)
    # Only a map's measured states are sure to be independent of what follows.
    states = track.values if track.form.discrete else estimate.guess
    places = xp.concatenate([states, as_real(track.inputs)], axis=1)[probes]
    patterned = follows_state(sums[probes], places, exists, 1 - track.form.discrete)
    probes, exists = spaced(seen.links.linked, length, 4096)
    later = xp.minimum(probes[None] + np.arange(7)[:, None] * length, len(sums) - 1)
    patterned = patterned | follows_past(sums[later], exists)
    noise = estimate.noise
    pace = 1 if track.form.discrete else seen.pace
    faint = (noise.process.max() < (NEGLIGIBLE * pace) ** 2) & (
        noise.additive.max() < NEGLIGIBLE**2
    )
    # A pattern far below the noise that was allowed for is no failure.
    felt = ratio(exists @ sums[probes] ** 2, exists.sum() * length) > 0.3
    return faint | ~(patterned & felt).any()


def _residuals_are_noise(
    rows: Rows, regression: Regression, residuals: Array, count: int
) -> Array:
    xp = namespace(rows, residuals)
    spacing = xp.ceil(2 * rows.overlap - 1).astype(int)
    probes, exists = spaced(rows.valid, spacing, count)
    patterned = follows_state(residuals[probes], rows.places[probes], exists, 0)
    return (_negligible(regression, residuals) | ~patterned).all()


def _negligible(regression: Regression, residuals: Array) -> Bool[Array, " equation"]:
    return (residuals**2).sum(axis=0) <= NEGLIGIBLE**2 * (regression.targets**2).sum(
        axis=0
    )


@staged("equations", "is_complex")
def _scale(
    rows: Rows, *, equations: tuple[int, ...], is_complex: bool
) -> tuple[Array, Array, Array]:
    """Terms and targets of unit mean square, and the factors that undo that."""
    xp, sides = namespace(rows), [rows.terms, rows.targets[:, np.array(equations)]]
    if is_complex:
        sides = [as_complex(side) for side in sides]
    squares = [(side * side.conj()).real.mean(axis=0) for side in sides]
    sizes = [xp.sqrt(xp.where(square > 0, square, 1)) for square in squares]
    terms, targets = (
        side / size[None] for side, size in zip(sides, sizes, strict=True)
    )
    return terms, targets, sizes[1][None] / sizes[0][:, None]


@staged()
def _assess_solution(
    found: Array, factors: Array, status: Status, rows: Rows, unknowns: Unknowns
) -> Fit:
    xp, is_complex = namespace(found, rows), unknowns.ties is not None
    used, found = (found != 0).T, (found * factors).T
    if is_complex:
        found = xp.pad(
            xp.concatenate([found.real, found.imag]), [(0, 0), (0, len(factors))]
        )
    elif len(found) * _kept(unknowns) * 4 < found.size:
        unknowns = unknowns.narrow(used * 1.0, min(len(factors), 4 * _kept(unknowns)))
    values = xp.take_along_axis(found, unknowns.terms, axis=1).ravel()
    rows, fixed = frozen((rows, values))
    regression = regression_of(rows, unknowns)
    variances = regression.variances(unknowns, fixed != 0, fixed)[0] * rows.overlap
    problem = regression.problem(unknowns, fixed, variances)
    menu = unknowns.menu(regression.rows)
    subset = one_by_one(fit_subset, problem, menu, fixed != 0)._replace(values=values)
    adequate = _residuals_are_noise(
        rows, regression, regression.residuals(unknowns, fixed), 192
    )
    decided = regression.rows > 2 * used.sum(axis=1).max()
    failures = _failures(rows.undefined, regression.rows < 2)
    failures |= {
        f"`solver` failed. {why}": status.code == i + 1
        for i, why in enumerate(status.reasons)
    }
    _, assessment = _conclude(
        unknowns, problem, menu, subset, adequate, decided, failures, is_complex, False
    )
    placement = np.eye(len(unknowns.offset))[:, np.array(unknowns.equations)]
    return fold(unknowns.offset + placement @ found, is_complex), assessment


def _failures(undefined: Array, too_few: Array) -> dict[str, Array]:
    return {
        "A term of `library` is not finite at over a tenth of the samples. Leave it "
        "out, or mark those samples as missing with NaN.": undefined > 0.1,
        "`data` has too few usable samples to determine the equations. Add samples, "
        "fill the gaps or use a smaller `library`.": too_few,
    }


def _conclude(
    unknowns: Unknowns,
    problem: Problem,
    menu: Menu,
    subset: Subset,
    adequate: Array,
    decided: Any,
    failures: Mapping[str, Array],
    is_complex: bool,
    searched: bool = True,
) -> Fit:
    xp = namespace(problem, subset)
    finite = xp.isfinite(subset.values).all() & xp.isfinite(problem.gram).all()
    overflow = "The terms overflow. Rescale `data`, or lower the `library`'s degree."
    status = Status.of({**failures, overflow: ~finite})
    assessment = Assessment(
        *weigh(unknowns, menu, frozen(subset), is_complex),
        subset.misfit,
        adequate & decided & status.ok,
        xp.asarray(decided),
        status,
        unknowns,
        frozen(problem),
        menu,
        subset.chosen,
        is_complex,
        searched,
    )
    return assessment.coefficients(subset.values), assessment
