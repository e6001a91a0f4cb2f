"""`identify` and `identify_map`: from records to a `Model`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import (
    Records,
    Status,
    as_count,
    in_turn,
    namespace,
    read_records,
    require_memory,
)
from ..features import Basis, Library, Polynomial, Variables
from ..sparse import Solution
from ._angles import find_seams
from ._calendar import TOO_FAR, cancels, find_origin, multiply_out
from ._fitting import Fit, count_rows, fit_default, fit_with, make_rows
from ._form import Form
from ._model import FlowModel, MapModel
from ._reading import read_samples, require_distinct
from ._unknowns import Prior, find_unknowns

Solver = Callable[[Any, Any], Solution]

_CUBIC = Polynomial(3)
# Fewer consecutive samples of a flow lie on an arc that almost any terms can follow.
_SHORTEST_ARC = 30


def identify(
    data: Any,
    t: Any = None,
    *,
    library: Library = _CUBIC,
    solver: Solver | None = None,
    derivatives: Any = None,
    inputs: Any = None,
    names: Sequence[str] | None = None,
    order: int = 1,
    input_names: Sequence[str] | None = None,
    angles: Sequence[str | int] = (),
    prior: Prior | None = None,
) -> FlowModel:
    """Find sparse equations x' = C·terms(x, u, t) from measurements of x.

    By default the terms minimise −2 log(likelihood) + Σ (log N + 2 log R), where N
    counts the measurements and R the candidates of up to a term's degree. The
    likelihood allows for noise in measurements and equations, at levels that it fits.

    Args:
        data: A `Trajectory`; an array `(time,)`, `(time, state)` or
            `(trajectory, time, state)`; a Series or DataFrame; or a list of these.
            NaN marks a missing value.
        t: The step, the times, or a list of these, unless the data carry times.
        library: The candidate terms.
        solver: A callable `(G, y) -> Solution` to choose the terms instead. It is given
            the weak form, with every column of `G` and `y` of unit mean square.
        derivatives: Measured rates, laid out like `data`. The samples then need no
            order and no times, and may be fewer than the terms.
        inputs: Controls or known parameters, `(time, input)`.
        names: The variables' names; by default the data's own, else `x0, x1, ...`.
        order: With 2, fit x'' from x alone. The state is then x followed by `x'`.
        input_names: The inputs' names; by default their own, else `u0, u1, ...`.
        angles: The names or positions of variables that wrap at 2π. They then enter the
            equations through sines, cosines and custom terms alone.
        prior: What is known of the equations.

    >>> t = np.linspace(0, 10, 500)
    >>> print(identify(1 / (1 + 50 * np.exp(-t)), t, names="x"))
    x' = x - x^2
    """
    if as_count(order, "order", minimum=1) > 2:
        raise ValueError(f"`order` must be 1 or 2, not {order}.")
    needs_times = derivatives is None
    records = read_records(
        data,
        t,
        names=names,
        inputs=inputs,
        input_names=input_names,
        timed=needs_times,
        ordered=needs_times,
    )
    form = Form(depth=order, angles=_positions(angles, records.names))
    basis, fit = _fit(records, derivatives, form, library, solver, prior)
    return FlowModel(fit[0], basis, form, fit[1])


def identify_map(
    data: Any,
    *,
    library: Library = _CUBIC,
    solver: Solver | None = None,
    inputs: Any = None,
    names: Sequence[str] | None = None,
    lags: int = 1,
    input_names: Sequence[str] | None = None,
    feedthrough: bool | None = None,
    angles: Sequence[str | int] = (),
    prior: Prior | None = None,
) -> MapModel:
    """Find a sparse map x[+1] = C·terms(x, u, t), as `identify` finds a flow.

    Args:
        lags: How many samples the next one depends on. The state is `x`, `x[-1]`, ...,
            and the inputs are `u`, `u[-1]`, ....
        feedthrough: Whether the next sample also depends on its own input, `u[+1]`. By
            default it does if there are several lags.
        angles: The names or positions of variables that wrap at 2π. The model wraps
            them too.

    The other arguments are those of `identify`.

    >>> xs = [0.3]
    >>> for _ in range(30):
    ...     xs.append(3.9 * xs[-1] * (1 - xs[-1]))
    >>> print(identify_map(xs, names="x"))
    x[+1] = 3.9 x - 3.9 x^2
    """
    lags = as_count(lags, "lags", minimum=1)
    records = read_records(
        data, names=names, inputs=inputs, input_names=input_names, timed=False
    )
    feedthrough = lags > 1 if feedthrough is None else bool(feedthrough)
    form = Form(True, lags, feedthrough, _positions(angles, records.names))
    basis, fit = _fit(records, None, form, library, solver, prior)
    seams = find_seams(records.xs, form.angles) if form.angles else None
    return MapModel(fit[0], basis, form, fit[1], seams)


def _fit(
    records: Records,
    derivatives: Any,
    form: Form,
    library: Library,
    solver: Solver | None,
    prior: Prior | None,
) -> tuple[Basis, Fit]:
    _require_options(library, solver, prior)
    samples = read_samples(records, derivatives, form)
    require_distinct(records)
    basis, barred = _bind(library, records, form)
    if basis.uses_time and records.ts is None and not form.discrete:
        raise ValueError("`library` has terms in time, so `t` is needed.")
    _require_enough(
        records, form, len(basis.terms) - len(barred), derivatives is not None
    )
    is_complex = samples.xs.dtype.kind == "c"
    unknowns = find_unknowns(basis, form, prior or Prior(), barred, is_complex)
    origin, remoteness = find_origin(samples.ts) if basis.uses_time else (0, 0)
    samples = samples._replace(ts=samples.ts - origin)
    layout = {"lengths": records.lengths, "form": form}
    if solver is None:
        coefficients, assessment = fit_default(samples, basis, unknowns, **layout)
    else:
        rows = in_turn(functools.partial(make_rows, **layout), samples, basis)
        offered = np.tile(~np.isin(np.arange(len(basis.terms)), barred), 1 + is_complex)
        rows = rows._replace(terms=rows.terms * offered[None]) if barred else rows
        coefficients, assessment = fit_with(solver, rows, unknowns, is_complex)
    earlier = assessment.status
    failures = {why: earlier.code == i + 1 for i, why in enumerate(earlier.reasons)}
    if basis.uses_time:
        failures[TOO_FAR] = cancels(coefficients, basis, remoteness)
        coefficients, assessment = multiply_out(
            (coefficients, assessment), basis, origin
        )
    status = Status.of(records.failures(ordered=derivatives is None) | failures)
    status.throw()
    assessment = dataclasses.replace(
        assessment, status=status, adequate=assessment.adequate & status.ok
    )
    return basis, (
        namespace(coefficients, status).where(status.ok, coefficients, np.nan),
        assessment,
    )


def _require_options(library: Any, solver: Any, prior: Any) -> None:
    if not isinstance(library, Library):
        raise TypeError(
            "`library` must be one of `jsi.features`, such as `Polynomial(2)`, not "
            f"{library!r}."
        )
    if not (solver is None or callable(solver)):
        raise TypeError(
            f"`solver` must be a callable `(G, y) -> Solution`, not {solver!r}. Try "
            "`functools.partial(jsi.sparse.stlsq, threshold=0.05)`."
        )
    if not (prior is None or isinstance(prior, Prior)):
        raise TypeError(f"`prior` must be a `jsi.Prior`, not {prior!r}.")
    if solver is not None and prior is not None:
        raise ValueError("`prior` works with the default method alone. Drop `solver`.")


def _require_enough(
    records: Records, form: Form, terms: int, measured_rates: bool
) -> None:
    rows = count_rows(records.lengths, form, measured_rates)
    needed = 2 if measured_rates or form.discrete else min(terms + 3, _SHORTEST_ARC)
    if rows < needed:
        raise ValueError(
            f"`data` has too few samples: they put {rows} conditions on each equation, "
            f"and {terms} terms need at least {needed}. Add samples or use a smaller "
            "`library`, and check that time runs down the rows."
        )


def _positions(angles: Sequence[str | int], names: tuple[str, ...]) -> tuple[int, ...]:
    positions = set()
    for angle in [angles] if isinstance(angles, str | int) else angles:
        if angle not in names and angle not in range(len(names)):
            raise ValueError(
                f"`angles` holds {angle!r}, but the variables are {names}."
            )
        positions.add(names.index(angle) if isinstance(angle, str) else int(angle))
    return tuple(sorted(positions))


def _bind(library: Library, records: Records, form: Form) -> tuple[Basis, list[int]]:
    """The model's terms, and the positions of those that no equation may use."""
    variables = Variables(
        form.state_names(records.names), form.input_names(records.input_names)
    )
    if len({*variables.states, *variables.inputs}) < variables.size:
        raise ValueError(
            f"`names` clash with those of the whole state, {variables.states}."
        )
    count = library.count_terms(variables)
    require_memory(
        80 * count**2,
        f"A `library` of {count:,} terms in {variables.size} variables",
        "Use fewer terms or variables, and check that time runs down the rows.",
    )
    basis = library.bind(*variables)
    offered = len(basis.terms)
    # The equations that only pass a value on need it as a term.
    passed = form.passed_on(len(variables.states)).values()
    if any(variables.states[state] not in basis.terms for state in passed):
        basis = (library + Polynomial(1)).bind(*variables)
    aperiodic = () if form.discrete else form.angles
    return basis, [
        index
        for index, term in enumerate(basis.factors)
        if index >= offered
        or any(f.kind == "variable" and f.variables[0] in aperiodic for f in term)
    ]
