"""`collapse` and its result."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import Map, Status, is_traced, namespace, require_memory, under_jit
from ...systems._arguments import with_array_parameters
from .._arguments import (
    BAD_START,
    read_course,
    read_family,
    read_number,
    read_tolerance,
)
from .._lanes import Family, apply, flatten
from ._search import NONE, Finding, Line, begin, follow
from ._visit import LANES, SAMPLES, Subject

KINDS = ("none", "infinity", "extinction", "attractor")
NO_ATTRACTOR = (
    "The orbit from `x0` does not settle on an attractor to begin with: it escapes or "
    "keeps growing. Start from a state on the attractor, at a value where it exists. "
    "If a variable is an angle, pass its cosine and sine as `observe`."
)
UNDECIDED = (
    "The attractor changes abruptly, but reversibly, too many times to be followed to "
    "the end. Search a shorter range, or lengthen `ts`."
)


class Collapse(eqx.Module):
    """Where an attractor is lost.

    Attributes:
        found: Whether it is lost before `stop`. If not, the numbers are NaN.
        value: The value at which the lifetimes of transients diverge.
        bracket: The least and the greatest that it may be. At the end that is further
            from `start`, an orbit was seen to leave.
        exponent: γ in lifetime ∝ |parameter − value|^−γ.
        values, lifetimes, lost: Runs about the collapse, in order from `start`: how
            long each stayed on the attractor, and whether it then left. The others
            were only watched for that long.
    """

    found: Bool[Array, "*batch"]
    value: Float[Array, "*batch"]
    bracket: Float[Array, "*batch 2"]
    exponent: Float[Array, "*batch"]
    start: Float[Array, "*batch"]
    stop: Float[Array, "*batch"]
    values: Float[Array, "*batch run"]
    lifetimes: Float[Array, "*batch run"]
    lost: Bool[Array, "*batch run"]
    code: Int[Array, "*batch"]
    status: Status

    @property
    def kind(self) -> Any:
        """Where orbits go: `"infinity"`, `"extinction"`, `"attractor"` or `"none"`."""
        return np.array(KINDS)[np.asarray(self.code)].tolist()

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the search came to an end. A plain call raises instead."""
        return self.status.ok

    def __str__(self) -> str:
        if is_traced(self) or self.value.ndim:
            return repr(self)
        if not self.found:
            kept = f"No collapse from {self.start:.6g} to {self.stop:.6g}."
            return self.status.message or kept
        fate = self.kind.replace("attractor", "another attractor")
        low, high = self.bracket
        return (
            f"Collapse to {fate} at {self.value:.6g}, from {low:.6g} to {high:.6g}.\n"
            f"Past it, lifetimes fall as the distance to the power {self.exponent:.2g}."
        )


def collapse(
    family: Family,
    start: Any,
    stop: Any,
    x0: Any,
    ts: Any,
    *,
    observe: Callable[[Array], Any] | None = None,
    rtol: float = 1e-8,
) -> Collapse:
    """Where the attractor that is there at `start` is lost, on the way to `stop`.

    It is lost when orbits go to infinity, when a variable that kept its sign dies out,
    or when they jump to another attractor and do not come back with the parameter.
    Period doubling, periodic windows and other reversible changes are passed over.

    Args:
        family: A function from a value to a system.
        start, stop: The range, in either direction.
        x0: A state that leads to the attractor at `start`.
        ts: Times, of which the first and the last set the span. Each run lasts for
            that long, and for at least 8,192 steps.
        observe: A function of the state, by which attractors are compared. The default
            is the system's own `observe` if it has one, and else the state.
        rtol: The relative error of a flow's steps.
    """
    start, stop = read_number(start, "start"), read_number(stop, "stop")
    subject = read_subject(*read_family(family, start), x0, ts, observe, rtol)
    finding, sound = steer(_search, subject, start, stop)
    status = Status.of(
        {
            BAD_START: ~subject.course.valid,
            "`start` and `stop` must differ.": ~(abs(stop - start) > 0),
            NO_ATTRACTOR: ~sound,
            UNDECIDED: ~finding.done,
        }
    )
    status.throw()
    xp, loss = namespace(finding), finding.loss
    found, order = (loss.kind != NONE) & status.ok, xp.argsort(loss.places)

    def at(place: Any) -> Any:
        return xp.where(found, start + (stop - start) * place, np.nan)

    return Collapse(
        found,
        at(loss.place),
        xp.sort(at(xp.stack([loss.safe, loss.edge]))),
        xp.where(found, loss.power, np.nan),
        start,
        stop,
        at(loss.places[order]),
        xp.where(found, loss.lifetimes[order], np.nan),
        found & loss.lost[order],
        xp.where(found, loss.kind, NONE),
        status,
    )


def read_subject(
    family: Family, system: Any, x0: Any, ts: Any, observe: Any, rtol: Any
) -> Subject:
    """The systems to follow, of which `system` is one."""
    discrete = isinstance(system, Map)
    course = read_course(x0, ts, discrete)
    observe = getattr(system, "observe", None) if observe is None else observe
    if observe is not None and not callable(observe):
        raise TypeError("`observe` must be a function of the state.")
    seen = course.x0 if observe is None else eqx.filter_eval_shape(observe, course.x0)
    require_memory(
        48 * LANES * SAMPLES * seen.size,
        f"Comparing attractors in {seen.size:,} variables",
        "Pass a function that gives a few of them as `observe`.",
    )
    observe = with_array_parameters(observe)
    return Subject(family, course, discrete, observe, read_tolerance(rtol))


def _search(subject: Subject, start: Any, stop: Any) -> tuple[Finding, Any]:
    foothold, stride, sound = begin(subject, start)
    going = sound & subject.course.valid & (abs(stop - start) > 0)
    return follow(Line(subject, start, stop, stride), foothold, going, True), sound


def steer(search: Callable[..., Any], subject: Subject, start: Any, stop: Any) -> Any:
    """`search` of the line: step by step if it can be read, else as one program."""

    def rule(value: Any, t: Any, x0: Any) -> Any:
        return apply(subject.family(value), t, flatten(x0), x0, subject.discrete)

    # A family may close over the values that a transform is tracing.
    course = subject.course
    enclosed = jax.make_jaxpr(rule)(start, course.start, course.x0).consts
    traced = is_traced(subject, start, stop, enclosed) or under_jit()
    return (
        _as_program(search, subject, start, stop)
        if traced
        else search(subject, start, stop)
    )


@eqx.filter_jit
def _as_program(search: Callable[..., Any], *arguments: Any) -> Any:
    """A search has no derivative."""
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    return search(*eqx.combine(jax.lax.stop_gradient(arrays), rest))
