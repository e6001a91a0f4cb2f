"""The kind of model, and the state that it builds from the measured variables."""

import dataclasses

import numpy as np
from jaxtyping import Array, Inexact, Int

from ..core import namespace


@dataclasses.dataclass(frozen=True)
class Form:
    """How measured variables become a model's state.

    Attributes:
        discrete: Whether the model is a map.
        depth: A flow's order, or a map's lags. The state holds this many blocks: the
            measured variables, then their velocities or their past values.
        feedthrough: Whether a map also sees the inputs of the sample that it predicts.
        angles: The positions of the measured variables that wrap at 2π.
    """

    discrete: bool = False
    depth: int = 1
    feedthrough: bool = False
    angles: tuple[int, ...] = ()

    def state_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The names of the whole state."""
        if self.discrete:
            return _shifted(names, range(0, -self.depth, -1))
        return tuple(name + "'" * n for n in range(self.depth) for name in names)

    def input_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The names of the inputs that the model is called with."""
        return _shifted(names, self.input_shifts)

    @property
    def input_shifts(self) -> range:
        """The samples, counted from the present one, whose inputs the model sees."""
        return range(self.feedthrough, -self.depth if self.discrete else -1, -1)

    def fitted(self, states: int) -> range:
        """The states whose equations are unknown; the others only pass a value on."""
        measured = states // self.depth
        return range(measured) if self.discrete else range(states - measured, states)

    def passed_on(self, states: int) -> dict[int, int]:
        """For each of those others, the state that is its right-hand side."""
        shift = states // self.depth * (-1 if self.discrete else 1)
        return {i: i + shift for i in range(states) if i not in self.fitted(states)}

    def spread_inputs(
        self, inputs: Inexact[Array, "sample input"], rows: Int[np.ndarray, " row"]
    ) -> Inexact[Array, "row _"]:
        """The model's inputs at `rows`."""
        return gather_shifted(inputs, rows, self.input_shifts)


def gather_shifted(values: Array, rows: np.ndarray, shifts: range) -> Array:
    """`values` at `rows` moved by each of `shifts`, side by side."""
    moved = (values[np.clip(rows + shift, 0, len(values) - 1)] for shift in shifts)
    return namespace(values).concatenate(list(moved), axis=1)


def _shifted(names: tuple[str, ...], shifts: range) -> tuple[str, ...]:
    return tuple(
        f"{name}[{shift:+}]" if shift else name for shift in shifts for name in names
    )
