"""`relaxation`: from data to a verdict, by the evidence that suits them."""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from ...core import Records, Status, is_traced, namespace, read_records, require_memory
from ...features import Library
from .._edmd import bind_library
from ._curves import BINS
from ._finding import Evidence, Finding, Reason
from ._glass import Modes, certified_modes, in_turning_frame, no_modes
from ._population import LEAST_POPULATION, judge_population, order_parameter
from ._result import Relaxation
from ._tails import judge_trials

# Shorter records are padded, so that every stencil has room.
_LEAST_SAMPLES = 16


def relaxation(
    data: Any, t: Any = None, *, library: Library | None = None
) -> Relaxation:
    """Whether a system settles exponentially or algebraically, if the data can tell.

    It may settle to a point or a cycle, neither of which need be known. Sums of
    exponentials compete with power laws c + a (t − t₀)^(−α) on the tails of the record.
    The verdict is "exponential" where the slowest term is measurably not a power, and
    "algebraic" where a power beats the exponentials, a stretched exponential and a
    logarithm. The slowest variable of the slowest trajectory decides.

    Oscillators that lose coherence are judged by the glass statistic of Nicolaou et al.
    (2025), the mean of −Re μ over the library's certified Koopman modes.

    Args:
        data: A `Trajectory`; an array `(time,)`, `(time, state)` or
            `(trajectory, time, state)`; a Series or DataFrame; or a list of these.
            NaN marks a missing value.
        t: The step or the times, which may be uneven, unless the data carry them.
        library: The terms for the glass statistic. If they are all cosines and sines,
            the states are taken for phases.

    >>> import numpy as np
    >>> ts = np.linspace(0, 50, 500)
    >>> slow = relaxation(3 + 1 / np.sqrt(1 + 2 * ts), ts)
    >>> slow.verdict, round(float(slow.power), 3)
    ('algebraic', 0.5)
    >>> ringing = relaxation(np.exp(-0.2 * ts) * np.cos(3 * ts), ts)
    >>> ringing.verdict, round(float(ringing.gap), 3)
    ('exponential', 0.2)
    """
    records = read_records(data, t)
    _require_room(records)
    are_phases = _reads_phases(library, records)
    if are_phases:
        records = in_turning_frame(records)
    ts, xs = _padded(records)
    xp = namespace(ts, xs)
    missing = {"Every value of `data` is missing.": xp.isnan(xs).all()}
    status = Status.of(records.failures() | missing)
    status.throw()
    modes = no_modes() if library is None else certified_modes(records, library)
    judge = functools.partial(_judge, are_phases=are_phases)
    if not is_traced(ts, xs, modes, status):
        return _assemble(judge(ts, xs, modes, status.ok), modes, status)
    # Hundreds of tiny fits take a minute to compile and a fraction of a second to run.
    arguments = ts, xs, modes, status.ok
    found = jax.pure_callback(
        judge, _blank(modes), *arguments, vmap_method="sequential"
    )
    return _assemble(found, modes, status)


def _judge(ts: Any, xs: Any, modes: Modes, ok: Any, *, are_phases: bool) -> Finding:
    """On the host: the finding, as arrays with the shapes of `_blank`."""
    ts, xs, modes = jax.tree.map(np.asarray, (ts, xs, modes))
    blank, order = _blank(modes), None
    if not np.asarray(ok):
        return blank
    if are_phases and xs.shape[2] >= LEAST_POPULATION:
        order = order_parameter(ts, xs)
    # Wild trial steps overflow, and are rejected for their cost.
    with np.errstate(all="ignore"):
        if order is not None and order.incoherent:
            found = judge_population(order, modes)
        else:
            found = judge_trials(ts, xs)
    return jax.tree.map(_fill, blank, found)


def _blank(modes: Modes) -> Finding:
    sizes = 4, 4, *[max(len(modes.rates), 3)] * 2, BINS, BINS, BINS
    evidence = Evidence(*(np.full(size, np.nan) for size in sizes))
    fields: list[Any] = [
        np.array(int(Reason.FAILED)),
        *[np.array(np.nan)] * 6,
        evidence,
    ]
    return Finding(*fields)


def _fill(blank: np.ndarray, values: Any) -> np.ndarray:
    filled = blank.copy()
    filled.flat[: np.size(values)] = np.asarray(values, blank.dtype)
    return filled


def _require_room(records: Records) -> None:
    rows = len(records.lengths) * max(records.lengths)
    require_memory(
        8 * (6 * rows * len(records.names) + 500 * max(records.lengths)),
        f"The relaxation of {rows:,} states of {len(records.names):,} variables",
        "Pass fewer samples or variables.",
    )


def _reads_phases(library: Library | None, records: Records) -> bool:
    basis = bind_library(library, records)
    if basis is None or any(part.dtype.kind == "c" for part in records.parts):
        return False
    kinds = {factor.kind for term in basis.factors for factor in term}
    return bool(kinds) and kinds <= {"cos", "sin"}


def _padded(
    records: Records,
) -> tuple[Float[Array, "trial sample"], Float[Array, "trial sample variable"]]:
    """Real trials of one length. Past its end, a trial is missing at its last time."""
    xp, xs = namespace(records.xs, records.ts), records.xs
    if xs.dtype.kind == "c":
        xs = xp.concatenate([xs.real, xs.imag], axis=1)
    lengths = np.array(records.lengths)[:, None]
    index = np.arange(max(lengths.max(), _LEAST_SAMPLES))[None]
    rows = np.cumsum(lengths)[:, None] - lengths + np.minimum(index, lengths - 1)
    ts = xp.asarray(records.ts)[rows]
    return ts, xp.where((index < lengths)[..., None], xs[rows], np.nan)


def _assemble(found: Finding, modes: Modes, status: Status) -> Relaxation:
    xp = namespace(found)
    reason = xp.asarray(found.reason)
    exponential, algebraic = reason == Reason.EXPONENTIAL, reason == Reason.ALGEBRAIC
    bound = xp.where(reason == Reason.STEADY, np.inf, xp.maximum(found.bound, 0))
    result = Relaxation(
        code=xp.minimum(reason, 2),
        gap=xp.where(exponential, found.gap, bound),
        gap_error=xp.where(exponential, found.gap_error, np.nan),
        power=xp.where(algebraic, found.power, xp.where(exponential, np.inf, np.nan)),
        power_error=xp.where(algebraic, found.power_error, np.nan),
        glass_order=xp.asarray(modes.mean),
        glass_order_error=xp.asarray(modes.error),
        evidence=found.evidence,
        status=status,
        _reason=reason,
    )
    return jax.device_put(result)
