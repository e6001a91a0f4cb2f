"""Test functions along one axis, as matrices that integrate samples against them."""

import dataclasses
import functools
import itertools
import math

import numpy as np
from jaxtyping import Float

from .._quadrature import flow_links
from .._weak import bump
from ._design import Rule

# `bump(cos θ)` is this power of sin θ.
_TAPER = 6
# The fewest samples on which the longest test functions can be integrated.
FEWEST_SAMPLES = 12


@dataclasses.dataclass(frozen=True)
class Axis:
    """Increasing coordinates, as a tuple so that they can key a compiled program."""

    points: tuple[float, ...]
    periodic: bool = False

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, part: slice) -> "Axis":
        points = self.points[part]
        return Axis(points, self.periodic and len(points) == len(self))

    @functools.cached_property
    def steps(self) -> Float[np.ndarray, " step"]:
        """From each point to the next."""
        return np.diff(self.points)

    @property
    def even(self) -> bool:
        """Whether the steps are equal, but for the rounding of a file."""
        ideal = np.linspace(self.points[0], self.points[-1], len(self))
        return bool(np.abs(ideal - self.points).max() <= 0.01 * self.steps.mean())

    @functools.cached_property
    def smooth(self) -> bool:
        """Whether the steps change so gently that alternating signs cancel a signal."""
        roughness = np.abs(np.diff(self.steps, 3)).max()
        return self.even or bool(roughness < 0.02 * self.steps.mean())

    @property
    def resolution(self) -> float:
        """The number of points that the axis would have at its longest step."""
        return len(self) if self.even else 1 + self.steps.sum() / self.steps.max()

    @property
    def capacity(self) -> int:
        """How many test functions have at least about four samples to a wave."""
        if self.periodic:
            return 1 + 2 * (len(self) // 4)
        return max(int(self.resolution) // 2 - _TAPER + 1, 3)


@functools.lru_cache(maxsize=16)
def integrators(
    axis: Axis, count: int, rules: tuple[Rule, ...]
) -> Float[np.ndarray, "rule 2 function sample"]:
    """Matrices from samples of f to ∫ φ xᵠ f⁽ᵈ⁾ dx, by parts, for each rule (d, q).

    Each comes with its twin, whose signs alternate from sample to sample. The twin
    cancels a smooth f and passes white noise as the first does.
    """
    highest = max(order for order, _ in rules)
    plain = (_waves if axis.periodic else _bumps)(axis, count, highest)
    if not axis.periodic:
        # A constant has no derivative, however large it is and whatever the quadrature.
        plain[1:] -= plain[1:].mean(axis=-1, keepdims=True)
    plain /= np.linalg.norm(plain[0, 0], axis=-1)[:, None]
    x = np.array(axis.points)
    return np.stack(
        [
            sum(
                (-1) ** j
                * math.comb(d, j)
                * math.perm(q, j)
                * x ** (q - j)
                * plain[d - j]
                for j in range(min(d, q) + 1)
            )
            for d, q in rules
        ]
    )


def _waves(
    axis: Axis, count: int, highest: int
) -> Float[np.ndarray, "order 2 n sample"]:
    """1, sin, cos, ...: on a circle no test function needs to end."""
    size, index = len(axis), np.arange(count)[:, None]
    numbers = (index + 1) // 2
    shifted = np.stack([numbers, numbers + (size + 1) // 2])
    turns = np.exp(2j * np.pi * np.arange(size) / size)
    waves = turns[shifted * np.arange(size) % size] * 1j ** -(index % 2)
    slope = -2j * np.pi * numbers / (size * axis.steps.mean())
    return np.stack([(waves * slope**order).real for order in range(highest + 1)])


def _bumps(
    axis: Axis, count: int, highest: int
) -> Float[np.ndarray, "order 2 n sample"]:
    """The bump of cos θ times orthonormal polynomials of it, for θ from 0 to π.

    They are nearly waves of one frequency each, and they crowd closer to the ends as
    they get shorter. So a long record loses nothing at its ends but a few samples.
    """
    x = np.array(axis.points)
    x = np.linspace(x[0], x[-1], len(x)) if axis.even else x
    margin = np.arange(1, 9)
    padded = np.r_[
        x[0] - (x[1] - x[0]) * margin[::-1], x, x[-1] + (x[-1] - x[-2]) * margin
    ]
    start, span = padded[7], padded[-8] - padded[7]
    series = _cosine_series(count, max(_TAPER, highest + 2 + highest % 2))
    numbers = np.arange(series.shape[1])[:, None] * np.pi / span
    waves = np.exp(1j * numbers * (x - start)) * _quadrature(padded)[8:-8]
    plain = np.stack(
        [series @ (waves * (-1j * numbers) ** d).real for d in range(highest + 1)]
    )
    return np.stack([plain, plain * (-1) ** (np.arange(len(x)) * axis.smooth)], axis=1)


def _cosine_series(count: int, power: int) -> Float[np.ndarray, "function cosine"]:
    """Of sinᵖθ times Gegenbauer's polynomials of cos θ, from their recurrence."""
    size = count + power
    cosines = np.cos(np.pi * np.arange(2 * size) / size)
    n = np.arange(count)
    links = np.sqrt(n * (n + 2 * power - 1) / (4 * (n + power) * (n + power - 1)))
    values = [0 * cosines, bump(cosines) ** (power / _TAPER)]
    for below, above in itertools.pairwise(links):
        values.append((cosines * values[-1] - below * values[-2]) / above)
    series = np.fft.rfft(values[1:]).real[:, :size]
    series[:, 0] /= 2
    return series


def _quadrature(points: np.ndarray) -> np.ndarray:
    """The weight of each point in an integral over them all."""
    here = np.arange(len(points))
    band = np.asarray(flow_links(points, here < here[-1]).weights)
    nodes = here[None] + np.arange(len(band))[:, None] - len(band) // 2
    return np.bincount(np.clip(nodes, 0, here[-1]).ravel(), band.ravel())
