"""The future of a system whose parameters drift slowly."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array

from ...core import Map, Status, Trajectory, namespace
from ...systems import simulate
from .._arguments import read_course, read_family, read_number
from .._freeze import freeze
from .._lanes import unflatten
from ._collapse import NO_ATTRACTOR, Collapse, collapse, read_subject, steer
from ._search import lead

_LOST = (
    "The attractor does not last until `when`: orbits that follow it escape. "
    "`collapse_time` tells when."
)


class _Moments(eqx.Module):
    """The family of a drifting system over time."""

    system: Any
    u: Any

    def __call__(self, t: Any) -> Any:
        return freeze(self.system, t=t, u=self.u)


def collapse_time(
    system: Any,
    until: Any,
    x0: Any,
    ts: Any,
    *,
    u: Any = None,
    observe: Callable[[Array], Any] | None = None,
) -> Collapse:
    """When the drift of `system` destroys the attractor that it has at `ts[0]`.

    This is `collapse` of the system frozen at each time. The orbit itself leaves later,
    by a delay that shrinks with the rate of drift; `.lifetimes` gives its scale.

    Args:
        system: A system that depends slowly on time, such as a model found with
            `library * Time(degree)`.
        until: The last time to consider.
        x0: The state at `ts[0]`, the present.
        ts, observe: As for `collapse`.
        u: The values at which the system's inputs are held, if it has any.
    """
    now, until = (
        read_course(x0, ts, isinstance(system, Map)).start,
        read_number(until, "until"),
    )
    return collapse(_moments(system, u), now, until, x0, ts, observe=observe)


def future_attractor(
    system: Any, when: Any, x0: Any, ts: Any, *, u: Any = None
) -> Trajectory:
    """An orbit on the attractor that a drifting system will have at the time `when`.

    The present attractor is followed there, so that the right one is found where
    several coexist. The arguments are those of `collapse_time`.

    Returns:
        The orbit of the system frozen at `when`, saved at `ts`, with no transient.
    """
    now, when = (
        read_course(x0, ts, isinstance(system, Map)).start,
        read_number(when, "when"),
    )
    family, present = read_family(_moments(system, u), now)
    subject = read_subject(family, present, x0, ts, None, 1e-8)
    orbits, sound = steer(lead, subject, now, when)
    xp = namespace(orbits)
    Status.of({NO_ATTRACTOR: ~sound, _LOST: xp.isnan(orbits.x[:, 0]).any()}).throw()
    state = _unflatten(xp.where(sound, orbits.x[:, 0], np.nan), subject.course.x0)
    return simulate(family(when), state, ts)


def _moments(system: Any, u: Any) -> _Moments:
    checked = freeze(system, u=u)
    return _Moments(checked.system, checked.u)


_unflatten = eqx.filter_jit(unflatten)
