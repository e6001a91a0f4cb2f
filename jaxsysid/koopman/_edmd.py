"""`edmd`: from data to a spectrum, by the estimator that suits them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import (
    Records,
    Status,
    as_count,
    is_traced,
    namespace,
    read_records,
    under_jit,
)
from ..features import Basis, Library
from ._choice import choose
from ._decomposition import Decomposition
from ._denoising import denoise, mode_bound
from ._expansion import Modes, Solved
from ._galerkin import DRIFT, galerkin
from ._gaps import interpolate_missing, resample, with_states
from ._noise import is_smooth
from ._pairs import complete_rows, is_even, typical_step
from ._quick import fit_quickly
from ._spectrum import Spectrum

_MOST_IMPUTATIONS = 20
_SUCCESS = Status.of({})


def edmd(
    data: Any,
    t: Any = None,
    *,
    library: Library | None = None,
    delays: int | None = None,
    tol: float | None = None,
    max_rank: int | None = None,
    inputs: Any = None,
    names: Sequence[str] | None = None,
) -> Spectrum:
    """The Koopman spectrum of one or several trajectories.

    With Ψ_X and Ψ_Y the library's terms before and after a step, the modes are the
    eigenvectors of Ψ_X⁺ Ψ_Y, on the singular directions of Ψ_X above the cut. Where
    noise would bias that, or the state is too small to be linear, the modes are instead
    fitted to whole trajectories. The lifted data are never held whole.

    Args:
        data: A `Trajectory`; an array `(time,)`, `(time, state)` or
            `(trajectory, time, state)`, which may be memory-mapped; a Series or
            DataFrame; or a list of these. NaN marks a missing value.
        t: The step or the times, unless the data carry them.
        library: The terms; by default the state itself, which is exact DMD.
        delays: How many further snapshots join each one. By default, and only without
            a library, as many as the data need.
        tol: The cut on singular values, relative to the largest. If it is given, the
            computation is plain EDMD of the unscaled terms. By default it follows the
            data's noise, and is 1e-8 on clean data.
        max_rank: The most modes. Under a transform it bounds the mode axis.
        inputs: Controls `(time, input)`, each held over the step after its sample.
        names: The variables' names.

    >>> import numpy as np
    >>> ts = np.arange(0, 20, 0.05)
    >>> edmd(np.exp(-0.1 * ts) * np.cos(2 * ts), ts).exponents.round(6)
    Array([-0.1+2.j, -0.1-2.j], dtype=complex128)
    """
    records = read_records(data, t, names=names, inputs=inputs)
    settings = _Settings(
        bind_library(library, records),
        None if delays is None else as_count(delays, "delays"),
        _read_tol(tol),
        None if max_rank is None else as_count(max_rank, "max_rank", minimum=1),
    )
    if (settings.delays or 0) > max(records.lengths) - 2 > -1:
        raise ValueError(
            f"`delays` is {delays}, but the longest trajectory has only "
            f"{max(records.lengths)} snapshots."
        )
    complete = complete_rows(records)
    if _is_plain(records, settings, complete):
        solved = fit_quickly(records, settings.max_rank)
        if solved is not None:
            starts = np.cumsum((0, *records.lengths[:-1]))
            step, origins = records.steps.mean(), np.asarray(records.ts)[starts]
            return _assemble(solved, step, origins, _SUCCESS, records)  # pyright: ignore[reportArgumentType]
    if (
        is_traced(complete)
        or 2 * complete.sum() >= len(complete)
        or library is not None
    ):
        return _fit(records, settings)
    return _fit_imputed(records, settings)


@dataclasses.dataclass(frozen=True)
class _Settings:
    basis: Basis | None
    delays: int | None
    tol: float | None
    max_rank: int | None


def bind_library(library: Library | None, records: Records) -> Basis | None:
    """The library's terms for a record, if it is fit for a Koopman spectrum."""
    if library is None:
        return None
    if not isinstance(library, Library):
        raise TypeError("`library` must come from `jaxsysid.features`.")
    basis = library.bind(records.names)
    if basis.uses_time:
        raise ValueError(
            "A Koopman `library` must depend on the state alone, not time."
        )
    return basis


def _read_tol(tol: float | None) -> float | None:
    if tol is not None and not is_traced(tol) and not 0 <= tol < 1:
        raise ValueError(f"`tol` is a share of the largest singular value, not {tol}.")
    return tol


def _is_plain(records: Records, settings: _Settings, complete: Array) -> bool:
    """Whether the defaults are asked of a concrete, complete record with one step."""
    if any(
        given is not None for given in (settings.basis, settings.delays, settings.tol)
    ):
        return False
    if records.inputs.shape[1] or is_traced(complete, records.ts) or under_jit():
        return False
    steps = records.steps
    return bool(len(steps) and complete.all() and np.ptp(steps) < 1e-6 * steps[0])


def _fit(records: Records, settings: _Settings) -> Spectrum:
    even = is_even(records)
    failures = records.failures()
    if is_traced(even):
        failures["Traced times must be even. Pass uneven `t` as a NumPy array."] = ~even
    uneven = not is_traced(even) and not even
    basis, delays, tol = settings.basis, settings.delays or 0, settings.tol
    gridded = resample(records, float(typical_step(records)[0])) if uneven else records
    direct = Decomposition(gridded, basis, tol, delays)
    status = Status.of(failures | direct.failures())
    status.throw()

    def one_step() -> Solved:
        rank, noise = direct.rank, 0.0
        if tol is None and basis is None and not delays:
            rank, noise = direct.diagnosis[:2]
        return galerkin(direct.leading(rank, settings.max_rank), direct.pairs, noise)

    solved = None
    if tol is None:
        shared = not uneven and not delays
        base = direct if shared else Decomposition(records, basis, tol, any_step=uneven)
        solved, flag = _fit_whole_trials(records, base, settings, uneven)
        if solved is not None and (is_traced(flag) or not flag):
            solved = choose(flag, solved, one_step())
    return _assemble(
        solved or one_step(), direct.pairs.step, direct.pairs.times[0], status, records
    )


def _fit_whole_trials(
    records: Records, base: Decomposition, settings: _Settings, uneven: bool
) -> tuple[Solved | None, Any]:
    """The denoised modes, if they are worth seeking, and whether to prefer them."""
    wanted = _is_worth_denoising(records, base, settings, uneven)
    if not is_traced(wanted) and not wanted:
        return None, False
    rank = base.diagnosis.rank if settings.basis is None else base.rank
    solved, verdict = denoise(
        records, base, rank, settings.delays, settings.max_rank, wanted
    )
    # A library or given delays name the space to work in; only noise overrules that.
    free_choice = settings.basis is None and settings.delays is None
    return solved, verdict.better if free_choice or uneven else verdict.certain


def _is_worth_denoising(
    records: Records, base: Decomposition, settings: _Settings, uneven: bool
) -> Bool[Array, ""]:
    lengths = records.lengths
    if max(lengths) < 6 or len(lengths) * max(lengths) > 20 * sum(lengths):
        return np.False_  # pyright: ignore[reportReturnType]
    wanted = np.True_
    if settings.basis is not None and not uneven:
        wanted = ~is_smooth(records, base.cut)
        if not is_traced(wanted) and not wanted:
            return wanted
    if records.inputs.shape[1]:
        # The response to inputs is only known through an unbroken record of them.
        missing = namespace(records.inputs).isnan(records.inputs).any()
        wanted &= typical_step(records)[1].all() & ~missing
    found = base.diagnosis
    if settings.basis is None:
        wanted &= found.rank <= mode_bound(settings.max_rank)
    strays = found.misfit * base.pairs.horizon > DRIFT / 3
    return wanted & ((strays & ~found.exact) | uneven)


def _fit_imputed(records: Records, settings: _Settings) -> Spectrum:
    """Most snapshots lack some value: fill those in from the modes, and fit again."""
    missing, xs = np.isnan(records.xs), interpolate_missing(records)
    unseen = missing.all(axis=0)
    if unseen.all():
        raise ValueError("Every value of `data` is missing.")
    times = np.split(np.asarray(records.ts), np.cumsum(records.lengths)[:-1])
    grid = np.stack(
        [np.pad(t, (0, max(records.lengths) - len(t)), "edge") for t in times]
    )
    sampled = np.arange(grid.shape[1])[None] < np.array(records.lengths)[:, None]
    spectrum = _fit(with_states(records, xs), settings)
    for _ in range(_MOST_IMPUTATIONS):
        if (
            not spectrum.trusted.any()
            or len(spectrum.gains)
            or not missing[:, ~unseen].any()
        ):
            break
        model = np.asarray(spectrum.reconstruct(jnp.ravel, grid))[sampled]
        moved, left = (
            np.linalg.norm((model - xs)[rows]) for rows in (missing, ~missing)
        )
        if moved <= 0.01 * left + 1e-10 * np.linalg.norm(xs):
            break
        xs = np.where(missing, model, xs)
        spectrum = _fit(with_states(records, xs), settings)
    return spectrum


def _assemble(
    solved: Solved,
    step: Float[Array, ""],
    origins: Float[Array, " trial"],
    status: Status,
    records: Records,
) -> Spectrum:
    arrays, rank = _finish(solved.modes, step, status.ok)
    if not is_traced(rank) and int(rank) < len(arrays[0]):
        trimmed = [namespace(a).asarray(a)[..., : int(rank)] for a in arrays]
        arrays = jax.device_put(trimmed)
    return Spectrum(
        *arrays,
        rank=rank,
        delays=namespace(solved.delays).asarray(solved.delays),
        step=step,
        origins=origins,
        status=status,
        names=records.names,
        is_complex=any(part.dtype.kind == "c" for part in records.parts),
        _pencil=solved.pencil,
        _expansion=solved.expansion,
    )


@jax.jit
def _finish(modes: Modes, step: Array, ok: Array) -> tuple[list[Array], Array]:
    """The public arrays, in the order of `Spectrum`'s fields, and the rank."""
    # A negative eigenvalue gets the positive frequency, whatever the sign of its zero.
    eigenvalues = jax.lax.complex(
        modes.eigenvalues.real,
        jnp.where(modes.eigenvalues.imag == 0, 0, modes.eigenvalues.imag),
    )
    nonzero = eigenvalues != 0
    safe = jnp.where(nonzero, eigenvalues, 1)
    exponents = jnp.where(nonzero, jnp.log(safe) / step, complex(-np.inf, 0))
    errors = jnp.where(nonzero, modes.errors / abs(safe) / step, jnp.inf)
    arrays = [
        jnp.where(ok, eigenvalues, jnp.nan),
        jnp.where(ok, exponents, jnp.nan),
        errors,
        jnp.where(modes.active, modes.residuals, jnp.inf),
        modes.trusted & ok,
        modes.amplitudes,
        modes.gains,
    ]
    return arrays, modes.active.sum()
