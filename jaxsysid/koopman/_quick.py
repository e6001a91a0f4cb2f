"""The short way to the commonest noisy spectrum: a few modes in white noise.

A noise floor keeps the record well conditioned, so that its Gram matrix can stand in
for the SVD. The modes come from the periodogram's peaks, and are kept only if nothing
but noise is left. Any other record takes the general way.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Inexact

from ..core import Records, round_up
from ._chart import NarrowChart
from ._decomposition import clean_cut
from ._denoising import as_solved, clean_floor, padded_count, widest_stride
from ._estimate import estimate
from ._expansion import Solved
from ._galerkin import DRIFT
from ._lifting import TILE, Lifting
from ._noise import FEW, signal_rank
from ._pairs import flat_parts
from ._scaling import FIELD, inverse_size
from ._search import grow
from ._series import Series

# A Gram matrix gives singular values above this share of the largest to six digits.
_RESOLVED = 1e-5
_MOST_MODES = 8
_LARGEST_GRAM = 2048


class _Signal(NamedTuple):
    """The directions above the noise, padded with zeros to a common width.

    Attributes:
        values: Their singular values.
        weights: Of the scaled state in each one's coordinate.
    """

    values: Float[Array, " width"]
    weights: Inexact[Array, "state width"]
    rank: int


def fit_quickly(records: Records, max_rank: int | None) -> Solved | None:
    """The modes of a concrete record with one step and no missing value, or None."""
    if not _is_suitable(records):
        return None
    xs, scale = records.xs, _scale(records)
    earlier, later = _pairs(records)
    signal = _find_signal(xs[earlier], xs[later], scale)
    if signal is None:
        return None
    channels = xs @ (signal.weights * scale[:, None])
    before, after = channels[earlier], channels[later]
    misfit = np.linalg.norm(after - before @ (before.conj().T @ after), axis=0).max()
    if misfit < max(_RESOLVED, DRIFT / 3 / max(records.lengths)):
        return None  # one step of DMD explains the record
    floor = clean_floor(signal.values, clean_cut(records), len(before))
    series = _series(records, channels, floor, signal.rank)
    rates, active = grow(series, min(len(floor), max_rank or len(floor)))
    in_units, widest = _in_units(signal, scale), widest_stride(records)
    present, is_complex = np.ones(len(xs), bool), xs.dtype.kind == "c"
    lifting = Lifting(flat_parts(records), None, scale, present, 0, is_complex)  # pyright: ignore[reportArgumentType]
    chart = NarrowChart(lifting, signal.weights)
    if not np.asarray(active).any():
        return None
    found = estimate(series, series, rates, active, None, widest, in_units)
    solved = as_solved(found, chart, records)
    return solved if np.asarray(found.verdict.free) else None


def _is_suitable(records: Records) -> bool:
    """Whether the trials are long, the work is small, and a field shows noise."""
    lengths, columns = records.lengths, len(records.names)
    rows = sum(lengths)
    in_place = len(lengths) == 1 and records.parts[0].dtype in (float, complex)
    if (
        min(lengths) < 16
        or len(lengths) * max(lengths) > 4 * rows
        or min(rows, columns) > _LARGEST_GRAM
        or (rows * columns > 4 * TILE and not in_place)
    ):
        return False
    if columns <= FIELD:
        return rows > 2 * columns
    values = np.linalg.svd(records.xs[:32, :: columns // 24], compute_uv=False)
    return values[_MOST_MODES] > _RESOLVED * values[0]


def _pairs(records: Records) -> tuple[Any, Any]:
    """The rows before and after each step; for one trial, slices that copy nothing."""
    if len(records.lengths) == 1:
        return slice(-1), slice(1, None)
    earlier = np.flatnonzero(np.diff(records.trial) == 0)
    return earlier, earlier + 1


def _scale(records: Records) -> Any:
    xs, within = records.xs, records.trial[4:] == records.trial[:-4]
    if xs.shape[1] > FIELD:
        return np.ones(xs.shape[1])
    size, roughness = (
        np.sqrt(np.einsum("nc,nc->c", part.conj(), part).real / len(part))
        for part in (xs, np.diff(xs, 4, axis=0) * (within / 70**0.5)[:, None])
    )
    return inverse_size(size, roughness)


def _find_signal(before: Any, after: Any, scale: Any) -> _Signal | None:
    """From the Gram matrix of the shorter side; None unless the rank is small."""
    pairs, columns = before.shape
    tall, adjoint = columns <= pairs, before.conj().T
    with np.errstate(over="ignore", invalid="ignore"):
        gram = adjoint @ before * np.outer(scale, scale) if tall else before @ adjoint
    if not np.isfinite(gram).all():
        return None
    squares, vectors = np.linalg.eigh(gram)
    rank = count = int((squares > _RESOLVED**2 * squares[-1]).sum())
    values: Any = np.sqrt(squares[::-1][:count])
    vectors = vectors[:, ::-1][:, :count]
    weights = vectors / values
    if count > FEW:
        if tall:
            unscaled = weights * scale[:, None]
            matrix = unscaled.conj().T @ (adjoint @ after) @ unscaled
        else:
            matrix = vectors.conj().T @ (after @ adjoint) @ (weights / values)
        weakest = (
            weights[:, -1] * scale if tall else adjoint @ (weights / values)[:, -1]
        )
        leak = np.linalg.norm(after @ weakest) ** 2 - np.linalg.norm(matrix[:, -1]) ** 2
        if count < pairs and leak < 0.01 * (1 - count / pairs):
            return None  # even the weakest direction follows from the last snapshot
        columns = count if count < pairs - 1 else columns
        rank = int(signal_rank(matrix, values, count, pairs, columns))
    # With no floor of noise in sight, a direction that is not resolved may be signal.
    if not 0 < rank <= _MOST_MODES or rank == count < len(gram):
        return None
    weights = weights[:, :rank] if tall else adjoint @ (weights / values)[:, :rank]
    padding = np.eye(rank, padded_count(rank, _MOST_MODES))
    return _Signal(values[:rank] @ padding, weights @ padding, rank)


def _series(records: Records, channels: Any, floor: Any, rank: int) -> Series:
    times = np.arange(float(round_up(max(records.lengths))))
    known = times < np.array(records.lengths)[:, None]
    values = np.zeros((*known.shape, len(floor)), channels.dtype)
    values[known] = channels
    inputs = np.zeros((*known.shape, 0))
    return Series._make([values, known, times * known, inputs, floor, np.array(rank)])


def _in_units(signal: _Signal, scale: Any) -> Inexact[np.ndarray, "width width"]:
    """Gives a shape in the channels the length that it has in the data's units."""
    width = len(signal.values)
    if len(scale) > FIELD:
        return np.diag(signal.values).astype(signal.weights.dtype)
    shares = signal.weights.conj() * signal.values**2 / scale[:, None]
    factor: Any = np.linalg.qr(shares, mode="r")
    return factor.T @ np.eye(len(factor), width)
