"""Choosing between two estimators' answers when the choice is traced."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex, Inexact

from ..core import is_traced
from ._expansion import Expansion, Observable, Solved


def choose(flag: Bool[Array, ""], first: Solved, second: Solved) -> Solved:
    """`first` if `flag`, else `second`; if it is traced, padded to the larger."""
    if not is_traced(flag):
        return first if flag else second
    modes, pencil, delays = jax.tree.map(
        lambda a, b: _select(flag, a, b), first[:3], second[:3]
    )
    return Solved(
        modes, pencil, delays, _Either(flag, first.expansion, second.expansion)
    )


class _Either(Expansion):
    flag: Bool[Array, ""]
    first: Expansion
    second: Expansion

    def eigenfunctions(
        self, xs: Inexact[Array, "snapshot state"]
    ) -> Complex[Array, "snapshot mode"]:
        return _select(self.flag, *(e.eigenfunctions(xs) for e in self._both))

    def initial(
        self,
        history: Inexact[Array, "snapshot state"],
        forced: Complex[Array, "snapshot mode"],
    ) -> Complex[Array, " mode"]:
        return _select(self.flag, *(e.initial(history, forced) for e in self._both))

    def expand(
        self, observable: Observable, keep: Bool[Array, " mode"]
    ) -> Complex[Array, "mode value"]:
        return _select(self.flag, *(e.expand(observable, keep) for e in self._both))

    @property
    def _both(self) -> tuple[Expansion, Expansion]:
        return self.first, self.second


def _select(flag: Array, first: Array, second: Array) -> Array:
    shape = [
        max(sizes) for sizes in zip(jnp.shape(first), jnp.shape(second), strict=True)
    ]

    def padded(array: Array) -> Array:
        widths = [
            (0, full - own) for full, own in zip(shape, jnp.shape(array), strict=True)
        ]
        return jnp.pad(array, widths) if widths else array

    return jnp.where(flag, padded(first), padded(second))
