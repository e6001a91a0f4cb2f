"""What fields show before there is a model: their noise, and the scales above it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ...core import Array, frozen, is_traced, namespace, ratio, staged
from .._survey import differences, noise_level
from .._weak import bump
from ._axes import Axis

# No field is trusted beyond this share of its spread: solvers and instruments have
# smooth errors that no estimate of noise can see.
PRECISION = 1e-3
_GOLDEN = (math.sqrt(5) - 1) / 2
# Shares of the peak power below which scales are given up. Those that are faint add
# next to nothing once the rows are ample.
_FLOORS, _FAINT = np.logspace(-8, -1, 29), 9e-4


class Survey(NamedTuple):
    """One real field on a box, seen along a sample of the lines of each axis.

    Attributes:
        noise: The standard deviation of its white noise.
        spectra: For each axis, the mean power at each number of periods.
        profiles: For each axis, where the field is far from its mean.
    """

    mean: Float[Array, ""]
    spread: Float[Array, ""]
    noise: Float[Array, ""]
    spectra: list[Float[Array, " frequency"]]
    profiles: list[Float[Array, " sample"]]

    @property
    def doubt(self) -> Float[Array, ""]:
        """The error that is allowed for in each sample."""
        return namespace(self).maximum(self.noise, PRECISION * self.spread)


@staged("axes")
def survey(field: Float[Array, "time *space"], *, axes: tuple[Axis, ...]) -> Survey:
    """Look at `field` along each axis, and take its noise from the smoothest."""
    xp, field = namespace(field), frozen(field)
    mean, spread = field.mean(), field.std()
    spectra, profiles, levels = [], [], []
    for index, axis in enumerate(axes):
        count = max(64, max(2**15, field.size // 16) // len(axis))
        lines = sample_lines(field, index, count) - mean
        spectra.append(_spectrum(lines, axis))
        squares = ratio(lines, spread) ** 2
        profiles.append((squares * squares).mean(axis=0))
        # The spectrum's tail is the more precise, but sharp fronts leak into it.
        tail = xp.sqrt(spectra[-1][-(len(axis) // 5) :].mean())
        levels.append(xp.minimum(tail, 1.5 * _robust_noise(lines, axis)))
    return Survey(mean, spread, xp.stack(levels).min(), spectra, profiles)


def sample_lines(field: Array, axis: int, count: int) -> Float[Array, "line sample"]:
    """Up to `count` lines along `axis`, spread over the other axes."""
    turned = namespace(field).moveaxis(field, axis, -1)
    total = math.prod(turned.shape[:-1])
    return turned[
        np.unravel_index(_scatter(min(count, total), total), turned.shape[:-1])
    ]


def _scatter(count: int, total: int) -> Int[np.ndarray, " count"]:
    """One index from each of `count` equal runs, in step with no period."""
    index = np.arange(count)
    return ((index + index * _GOLDEN % 1) * total / count).astype(int)


def _spectrum(lines: Array, axis: Axis) -> Float[Array, " frequency"]:
    places = np.linspace(-1, 1, len(axis) + 2)[1:-1] * (not axis.periodic)
    taper: Array = bump(places)
    waves = namespace(lines).fft.rfft(lines * taper[None])
    return (waves.real**2 + waves.imag**2).mean(axis=0) / (taper @ taper)


def _robust_noise(lines: Array, axis: Axis) -> Float[Array, ""]:
    lines = sample_lines(lines, 1, max(1024 // len(axis), 3)).T
    linked = np.arange(len(axis)) < len(axis) - 1
    present, points = np.ones(lines.shape, bool), np.array(axis.points)
    sizes = differences(lines, present, linked, points)
    return noise_level([size.reshape(-1, 1) for size in sizes])[0]


def choose_counts(
    surveys: Sequence[Survey], axes: Sequence[Axis], wanted: int
) -> tuple[Int[Array, " axis"], tuple[int, ...]]:
    """How many test functions along each axis reach the shortest scale above the noise.

    Where their product is far more than the rows `wanted`, the faintest are given up.

    Returns:
        The counts, and bounds on them that are known under a transform too.
    """
    xp, bounds = namespace(surveys), [axis.capacity for axis in axes]
    doubts = xp.stack([each.doubt for each in surveys])
    while is_traced(surveys) and math.prod(bounds) > max(2**17, 16 * wanted):
        bounds[np.argmax(bounds)] = int(0.9 * max(bounds))
    ladders = []
    for index, (axis, bound) in enumerate(zip(axes, bounds, strict=True)):
        spectra = xp.stack([each.spectra[index] for each in surveys])
        power = ratio(spectra, doubts[:, None] ** 2).max(axis=0)
        floors = xp.maximum(power[1:].max() * _FLOORS, 1.5)
        smooth = xp.convolve(power, np.ones(3) / 3, mode="same")
        above = smooth[None] > floors[:, None]
        periods = (above * np.arange(len(power))[None]).max(axis=1)
        # A mean over lines dilutes the faint end of the signal, so go a little further.
        needed = 2 * xp.ceil(1.25 * periods).astype(int) + (5 if axis.periodic else 10)
        ladders.append(xp.minimum(needed, bound))
    ladder = xp.stack(ladders, axis=1)
    budgets = wanted * np.where(_FLOORS < _FAINT, 1, 6)
    rung = xp.minimum((ladder.prod(axis=1) > budgets).sum(), len(ladder) - 1)
    counts = ladder[rung]
    return counts, tuple(bounds if is_traced(counts) else counts.tolist())


def truncation(surveys: Sequence[Survey]) -> Float[Array, ""]:
    """The relative error (kh)²/6 of central differences at the fields' slopes."""
    xp, errors = namespace(surveys), []
    for each in surveys:
        for spectrum in each.spectra[1:]:
            squares = np.linspace(0, np.pi, len(spectrum)) ** 2
            slopes = squares * spectrum * (spectrum > 3 * each.doubt**2)
            errors.append(ratio(slopes @ squares, 6 * slopes.sum()))
    return xp.minimum(xp.stack(errors).max(), 0.02)


def choose_lattice(
    surveys: Sequence[Survey], axis: int, count: int
) -> tuple[Int[Array, " point"], Float[Array, " point"]]:
    """Samples along an axis, denser where the fields are active, and their weights."""
    xp = namespace(surveys)
    profile: Array = sum(each.profiles[axis] for each in surveys)
    if len(profile) <= 1.25 * count:
        return np.arange(len(profile)), np.ones(len(profile))
    density = 1 / len(profile) + ratio(profile, profile.sum())
    density = density / density.sum()
    shares = (_scatter(count, 1024 * count) + 0.5) / (1024 * count)
    points = xp.minimum(xp.searchsorted(xp.cumsum(density), shares), len(profile) - 1)
    return points, 1 / (count * density[points])
