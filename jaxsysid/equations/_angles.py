"""Variables that wrap at 2π."""

import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import namespace, nearest, ratio

TURN = 2 * np.pi


def unwrap(
    xs: Float[Array, "sample state"],
    present: Bool[Array, "sample state"],
    angles: tuple[int, ...],
) -> Float[Array, "sample state"]:
    """A flow's states with the jumps of its angles taken out."""
    if not angles:
        return xs
    xp = namespace(xs)
    held = xp.take_along_axis(xs, xp.maximum(nearest(present)[0], 0), axis=0)
    turns = xp.round(xp.diff(held, axis=0, prepend=held[:1]) / TURN)
    wraps = np.isin(np.arange(xs.shape[1]), angles)[None]
    return xs - TURN * xp.cumsum(turns, axis=0) * (wraps & present)


def find_jumps(
    xs: Float[Array, "sample state"],
    linked: Bool[Array, " sample"],
    angles: tuple[int, ...],
) -> Float[Array, "sample state"]:
    """The whole turns that a map's angles lost on the way to each next sample.

    They are counted from the simple map that leaves an arc of the circle empty: a
    small multiple of the angle, plus or minus at most one other state, plus a constant.
    """
    xp, size = namespace(xs, linked), xs.shape[1]
    identity, columns = np.eye(size), [xp.zeros(len(xs))] * size
    cuts = TURN * np.arange(16) / 16
    for angle in angles:
        others = np.delete(identity, angle, axis=0)
        others = np.concatenate([np.zeros((1, size)), others, -others])
        maps = np.concatenate(
            [m * identity[angle][None] + others for m in (1, 0, 2, -1, 3)]
        )
        residuals = xp.roll(xs[:, angle], -1)[None] - maps @ xs.T
        some = slice(None, None, 1 + len(xs) // 2048)
        nearness = (1 + xp.cos(residuals[:, None, some] - cuts[None, :, None])) / 2
        crowding = (
            nearness**64 @ (linked[some] * 1.0) + 1e-3 * np.arange(len(maps))[:, None]
        )
        best, cut = xp.divmod(xp.argmin(crowding), len(cuts))
        turns = xp.floor((residuals[best] - TURN * cut / len(cuts)) / TURN)
        mean = ratio((residuals[best] - TURN * turns) @ (linked * 1.0), linked.sum())
        columns[angle] = -TURN * (turns + xp.round(mean / TURN))
    return xp.stack(columns, axis=1)


def find_seams(
    xs: Float[Array, "sample variable"], angles: tuple[int, ...]
) -> Float[Array, " angle"]:
    """Where each angle's range starts: at −π if it is ever well below 0, else at 0."""
    return -np.pi * (xs[:, np.array(angles)] < -0.5).any(axis=0)
