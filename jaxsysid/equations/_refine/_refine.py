"""`refine`: from a system and records to the system that follows them best."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, final, overload

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, Int

from ...core import (
    Map,
    Records,
    Status,
    as_count,
    as_inexact,
    is_traced,
    namespace,
    read_records,
    require_memory,
)
from ...systems import FieldFlow
from ...systems._arguments import read_system
from .._assessment import Assessment
from .._model import Model
from ._ladder import Options, Outcome, climb
from ._methods import Gradient, Marquardt, Method
from ._parameters import Family, find_family
from ._reading import read_record
from ._record import Record

System = TypeVar("System")

_TOO_FEW = (
    "`data` has too few samples: beyond those that set the starting states, there must "
    "be more consecutive measurements than parameters. Add samples or fit fewer "
    "`parameters`, and check that time runs down the rows."
)
_NOT_FINITE = (
    "`model` cannot be run from one sample to the next: it or its derivative becomes "
    "infinite or NaN, or it is too stiff. Check its parameters, and give `x0` if some "
    "states are not measured."
)
_WORSE = (
    "`refine` found nothing likelier than the parameters that it was given, so it kept "
    "them. A record that random forcing drives can do this."
)
_NOT_CONVERGED = (
    "`refine` did not converge, and its parameters are only the best so far. Raise "
    "`max_steps`, start nearer, or fit fewer `parameters`."
)


@final
class Report(eqx.Module):
    """How `refine` went.

    Attributes:
        standard_errors: The system, with these in place of the arrays that were fitted
            and None for its other leaves. They are ∞ where the data cannot decide.
        states: The fitted path at every sample, with the trials end to end.
        horizon: The time for which the system ran unaided; ∞ for a free run.
        steps: The points that were tried, at all horizons together.
        status: What went wrong, if anything; see `status.message`.
    """

    standard_errors: Any
    states: Inexact[Array, "*batch sample state"]
    horizon: Float[Array, "*batch"]
    steps: Int[Array, "*batch"]
    status: Status

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the fit converged, to something no worse than it was given."""
        return self.status.ok


@overload
def refine(
    model: System, data: Any, t: Any = None, *, report: Literal[True], **options: Any
) -> tuple[System, Report]: ...
@overload
def refine(
    model: System,
    data: Any,
    t: Any = None,
    *,
    report: Literal[False] = False,
    **options: Any,
) -> System: ...
def refine(  # pyright: ignore[reportInconsistentOverload]
    model: Any,
    data: Any,
    t: Any = None,
    *,
    inputs: Any = None,
    names: Sequence[str] | None = None,
    parameters: Callable[[Any], Any] | None = None,
    x0: Any = None,
    angles: Sequence[str | int] = (),
    horizon: ArrayLike | None = None,
    optimiser: Any = None,
    max_steps: int | None = None,
    report: bool = False,
) -> Any:
    """Fit the parameters θ of a system to trajectories, by multiple shooting.

    With a state x[k] at every sample y[k], and Φ the run to the next, this minimises

        Σ |(x[k] − y[k]) / σ|² + H² Σ |(x[k+1] − Φ(x[k], θ)) / σ|² / Δ[k],

    where σ is each variable's noise and Δ is the step over the usual one. The horizon
    H grows until the x[k] are one free run. If the system cannot follow the data for
    that long, the result is that at the likeliest H.

    Args:
        model: A `Model`, of which the non-zero coefficients and the arrays inside
            custom terms are fitted; or a `Flow` or `Map`, of which every float is.
        data: As for `identify`. NaN marks a missing value, and a state that was never
            measured is a column of NaN or is left out of `names`.
        t: The step, the times, or a list of these. A map needs none.
        inputs: Controls or known parameters, `(time, input)`.
        names: The states that the columns of `data` measure; by default their names.
        parameters: A function from the system to the fields to fit, as for
            `equinox.tree_at`: `lambda system: (system.rho, system.beta)`.
        x0: A rough state, from which the unmeasured states are first guessed.
        angles: The names or positions of states that wrap at 2π.
        horizon: The time for which the system must run unaided, if not to be chosen.
        optimiser: An Optax optimiser, in place of Levenberg-Marquardt. It sees one
            vector: each parameter's change in units of its given size.
        max_steps: The most steps at one horizon: 200, or 2,000 with an `optimiser`.
        report: Whether to return a `Report` too, in place of any warning.

    Returns:
        A system of the same kind. If the fit failed under a transform, a `Model` has a
        `status` that says why; another system's parameters are NaN, unless `report`.

    Warns:
        RuntimeWarning: The fit did not converge, or did not improve on `model`.

    >>> from jaxsysid.systems import Henon, simulate
    >>> run = simulate(Henon(a=1.4, b=0.3), [0.6, 0.2], np.arange(200))
    >>> found = refine(Henon(a=1.0, b=0.5), run)
    >>> print(f"{found.a:.6f} {found.b:.6f}")
    1.400000 0.300000
    """
    if isinstance(model, FieldFlow):
        raise TypeError(
            "`refine` does not take a PDE. `identify_pde` already allows for the noise."
        )
    read_system(model)
    if not (parameters is None or callable(parameters)):
        raise TypeError(
            "`parameters` must be a function, such as `lambda system: system.rho`."
        )
    method = _read_method(optimiser)
    budget = as_count(method.budget if max_steps is None else max_steps, "max_steps", 1)
    options = Options(np.asarray(budget), _read_horizon(horizon))  # pyright: ignore[reportArgumentType]
    records = read_records(
        data, t, names=names, inputs=inputs, timed=not isinstance(model, Map)
    )
    record = read_record(
        model, records, x0, [angles] if isinstance(angles, str | int) else angles
    )
    family = find_family(model, parameters)
    fitted = model.assessment if isinstance(model, Model) else None
    assess = report or fitted is not None
    needed = 1 if optimiser is not None else family.free.sum()
    _require_feasible(family, record, needed, squared=assess or optimiser is None)
    outcome = climb(family, record, method, options, assess=assess)
    status, usable = _read_status(records, outcome, needed, report)
    # Only a warning, a report or a model's status can qualify a doubtful result.
    usable = status.ok if is_traced(status) and not assess else usable
    system = family(namespace(outcome).where(usable, outcome.changes, np.nan))
    if not assess:
        return system
    errors = family.errors(outcome.covariance)  # pyright: ignore[reportArgumentType]
    if fitted is not None:
        fitted = _reassess(fitted, errors.coefficients, outcome, status)
        system = dataclasses.replace(system, assessment=fitted)
    if not report:
        return system
    states, half = outcome.states, outcome.states.shape[1] // 2
    states = states[:, :half] + 1j * states[:, half:] if record.is_complex else states
    return system, Report(errors, states, outcome.horizon, outcome.steps, status)


def _read_method(optimiser: Any) -> Method:
    if optimiser is None:
        return Marquardt()
    if not (hasattr(optimiser, "init") and hasattr(optimiser, "update")):
        raise TypeError(
            f"`optimiser` must be Optax's, such as `optax.adam(0.01)`, not "
            f"{optimiser!r}."
        )
    return Gradient(optimiser)


def _read_horizon(horizon: ArrayLike | None) -> Float[Array, ""]:
    time = as_inexact(np.nan if horizon is None else horizon, "horizon")
    valid = time.shape == () and time.dtype.kind == "f"
    if not (valid and (horizon is None or is_traced(time) or time > 0)):
        raise ValueError(f"`horizon` must be one positive time, not {horizon}.")
    return time


def _require_feasible(
    family: Family, record: Record, needed: Any, squared: bool
) -> None:
    """Refuse what plainly cannot be fitted, before anything is compiled."""
    (samples, size), count = record.values.shape, len(family.slots)
    require_memory(
        8 * (8 * samples * size * (2 * size + count) + squared * 6 * count**2),
        f"Fitting {count:,} parameters to {samples:,} samples of {size:,} states",
        "Use fewer samples or `parameters`, and check that time runs down the rows.",
    )
    if (record.first == record.last).all():
        raise ValueError(_TOO_FEW)
    if (
        not is_traced(record.values, needed)
        and (~np.isnan(record.values)).sum() < size + needed
    ):
        raise ValueError(_TOO_FEW)


def _read_status(
    records: Records, outcome: Outcome, needed: Any, report: bool
) -> tuple[Status, Bool[Array, ""]]:
    """The status, and whether there is a result at all. Raises or warns if it can."""
    failures = records.failures() | {
        _TOO_FEW: outcome.conditions < needed,
        _NOT_FINITE: ~outcome.finite,
    }
    failed = Status.of(failures)
    failed.throw()
    status = Status.of(
        failures | {_WORSE: outcome.worse, _NOT_CONVERGED: ~outcome.converged}
    )
    if not (report or is_traced(status) or status.ok):
        warnings.warn(status.message, RuntimeWarning, stacklevel=3)
    return status, failed.ok


def _reassess(
    fitted: Assessment, errors: Array | None, outcome: Outcome, status: Status
) -> Assessment:
    """A model's statistics, brought up to date. Those of its choice of terms stand."""
    xp, earlier = namespace(fitted, outcome), fitted.standard_errors
    return dataclasses.replace(
        fitted,
        standard_errors=earlier
        if errors is None
        else xp.where(outcome.worse, earlier, errors),
        adequate=(fitted.adequate | outcome.adequate) & (status.ok | outcome.worse),
        status=status,
    )
