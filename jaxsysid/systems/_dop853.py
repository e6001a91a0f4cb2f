"""DOP853 as a Diffrax solver.

Diffrax's own eighth-order method interpolates to fifth order only, so the values that
it saves between its steps are far less accurate than the steps themselves.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ._tableau import DENSE, ERRORS, NODES, STAGES

Field = Callable[[Array, Array], Array]

_END = 12
_FIRST, _LAST = np.eye(16)[[0, _END]]
_CHANGE = STAGES[_END]
_POLYNOMIAL = np.stack(
    [_CHANGE, _FIRST - _CHANGE, 2 * _CHANGE - _FIRST - _LAST, *DENSE]
)


class ErrorPair(NamedTuple):
    """A step's differences from two embedded methods."""

    fifth: Float[Array, "*state"]
    third: Float[Array, "*state"]


def _combine(weights: Any, rates: Float[Array, "stage *state"]) -> Array:
    """Σ weights × rates, written out so that XLA fuses it and skips known zeros."""
    known = isinstance(weights, np.ndarray)
    stages = np.flatnonzero(weights) if known else range(len(rates) - 1)
    return jax.tree.reduce(jnp.add, [weights[i] * rates[i] for i in stages])


def _stages(
    field: Field, t0: Array, step: Array, y0: Array, rate: Array, count: int
) -> Float[Array, "stage *state"]:
    """The rates at the first `count` stages of a step, of which the first is `rate`."""

    def add_stage(carry: tuple, stage: tuple) -> tuple[tuple, None]:
        (y, rates), (index, node, following) = carry, stage
        rate = field(t0 + node * step, y)
        rates = jax.lax.dynamic_update_index_in_dim(rates, rate, index, 0)
        return (y0 + step * _combine(following, rates), rates), None

    # A loop, so that the system is compiled once and not fifteen times.
    rates = jnp.zeros((count, *y0.shape)).at[0].set(rate)
    start = y0 + step * NODES[1] * rate, rates
    stages = np.arange(16), NODES, np.roll(STAGES, -1, axis=0)
    (_, rates), _ = jax.lax.scan(add_stage, start, tuple(p[1:count] for p in stages))
    return rates


def bare_step(
    field: Field, t0: Array, step: Array, y0: Array, rate: Array
) -> tuple[Array, Array, ErrorPair]:
    """The state and the rate after a step with no dense output, and its errors."""
    rates = _stages(field, t0, step, y0, rate, _END + 1)
    errors = ErrorPair(*(step * _combine(row, rates) for row in ERRORS))
    return y0 + step * _combine(_CHANGE, rates), rates[_END], errors


def dense_step(
    field: Field, t0: Array, step: Array, y0: Array
) -> Callable[[Array], Array]:
    """The state within a step, as a function of time."""
    rates = _stages(field, t0, step, y0, field(t0, y0), 16)
    coefficients = tuple(step * _combine(row, rates) for row in _POLYNOMIAL)
    return _Interpolant(t0, t0 + step, y0, coefficients).evaluate


class _Interpolant(diffrax.AbstractLocalInterpolation):
    """The polynomial of degree seven across one step."""

    t0: Float[Array, ""]  # pyright: ignore[reportIncompatibleVariableOverride]
    t1: Float[Array, ""]  # pyright: ignore[reportIncompatibleVariableOverride]
    y0: Float[Array, "*state"]
    coefficients: tuple[Float[Array, "*state"], ...]

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Array:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        # Members of a batch that have finished go on taking empty steps.
        share = (t0 - self.t0) / jnp.where(self.t1 == self.t0, 1, self.t1 - self.t0)
        change = jnp.zeros_like(self.y0)
        for power, coefficient in reversed(list(enumerate(self.coefficients))):
            change = (change + coefficient) * (1 - share if power % 2 else share)
        return self.y0 + change


class Dop853(diffrax.AbstractAdaptiveSolver):
    """Eighth order with seventh-order dense output, in 15 evaluations a step.

    Its state is the rate at the start of the step.
    """

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = _Interpolant

    def order(self, terms: Any) -> int:
        return 8

    def func(self, terms: Any, t0: Any, y0: Array, args: Any) -> Array:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any) -> Array:
        return self.func(terms, t0, y0, args)

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Array,
        args: Any,
        solver_state: Array,
        made_jump: Any,
    ) -> tuple[Array, ErrorPair, dict[str, Any], Array, diffrax.RESULTS]:
        step = t1 - t0
        rates = _stages(
            lambda t, y: terms.vf(t, y, args), t0, step, y0, solver_state, 16
        )
        coefficients = tuple(step * _combine(row, rates) for row in _POLYNOMIAL)
        errors = ErrorPair(*(step * _combine(row, rates) for row in ERRORS))
        dense = {"y0": y0, "coefficients": coefficients}
        # The last coefficient draws on every stage: a step with a bad one is refused.
        y1 = jnp.where(jnp.isfinite(coefficients[-1]), y0 + coefficients[0], np.nan)
        return y1, errors, dense, rates[_END], diffrax.RESULTS.successful
