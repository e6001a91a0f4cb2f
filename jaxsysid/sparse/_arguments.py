"""Checking the solvers' arguments, and gathering their results target by target."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..core import Status, as_inexact, is_traced, namespace, require_memory, require_x64
from ._problem import Penalty
from ._solution import Solution

Failures = dict[str, Array]


class Checked(NamedTuple):
    """A solution, and the part of its status that is the caller's mistake."""

    solution: Solution
    arguments: Status

    def unwrap(self) -> Solution:
        """The solution, after raising for bad arguments where they are concrete."""
        # Reading the code first spares the usual call a tenth of a millisecond.
        if not is_traced(self.arguments.code) and int(self.arguments.code):
            self.arguments.throw()
        return self.solution


def read_regression(G: Any, y: Any, *, real: bool) -> tuple[Array, Array]:
    """`G` as `(row, term)` and `y` as `(row,)` or `(row, target)`."""
    require_x64()
    shape = getattr(G, "shape", ())
    if len(shape) == 2 and math.prod(shape) > 10**6:  # asking costs a small solve
        require_memory(
            8 * (4 * shape[0] * shape[1] + 4 * min(shape) ** 2),
            f"A regression on `G` of shape {shape}",
            "Use fewer terms or fewer rows.",
        )
    read = _read_real if real else _read
    G, y = read(G, "G"), read(y, "y")
    if G.ndim != 2 or not G.size:
        raise ValueError(
            f"`G` must be a matrix (row, term) that is not empty, but has shape "
            f"{G.shape}. For a batch of matrices, use `jax.vmap`."
        )
    if y.ndim not in (1, 2) or len(y) != len(G) or not y.size:
        raise ValueError(
            f"`y` must have shape ({len(G)},) or ({len(G)}, target), one row for each "
            f"row of `G`, but has shape {y.shape}."
        )
    return G, y


def read_per_target(value: Any, argument: str, y: Array) -> Array:
    """A number, or one for each target, as `(target,)`."""
    array = _read_shaped(value, argument, {(), y.shape[1:]}, "target")
    return namespace(array).broadcast_to(array, (y.size // len(y),))


def read_per_term(value: Any, argument: str, G: Array, y: Array) -> Array:
    """A number, one for each term or one for each coefficient, as `(target, term)`.

    All these forms then share one compiled program.
    """
    shapes = {(), G.shape[1:], G.shape[1:] + y.shape[1:]}
    array = _read_shaped(value, argument, shapes, "term")
    return namespace(array).broadcast_to(array.T, (y.size // len(y), G.shape[1]))


def read_penalty(weights: Any, lower: Any, upper: Any, G: Array, y: Array) -> Penalty:
    """The options that `lasso`, `lasso_cv` and `basis_pursuit` share."""
    return Penalty(
        read_per_term(1.0 if weights is None else weights, "weights", G, y),
        read_per_term(-np.inf if lower is None else lower, "lower", G, y),
        read_per_term(np.inf if upper is None else upper, "upper", G, y),
    )


def _read(value: Any, argument: str) -> Array:
    if isinstance(value, jax.Array) and value.dtype in (np.float64, np.complex128):
        return value  # it stays on its device
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    return as_inexact(value, argument)


def _read_real(value: Any, argument: str) -> Array:
    array = _read(value, argument)
    if array.dtype.kind == "c":
        raise TypeError(
            f"`{argument}` must be real. Of the sparse solvers only `stlsq` takes a "
            "complex `G` and `y`; for the others, stack real and imaginary parts."
        )
    return array


def _read_shaped(value: Any, argument: str, shapes: set, each: str) -> Array:
    array = _read_real(value, argument)
    if array.shape not in shapes:
        raise ValueError(
            f"`{argument}` must be a number or have a value for each {each}. Its "
            f"shape is {array.shape}, not {' or '.join(map(str, sorted(shapes)))}."
        )
    return array


def failures_of(
    G: Array, y: Array, penalty: Penalty | None, **sizes: Array
) -> Failures:
    """What is wrong with the arguments' values. `sizes` must not be negative."""
    # A product is the quickest pass over `G`, and it carries any NaN or infinity.
    sums, peaks = jnp.abs(jnp.ones(len(G)) @ G), jnp.abs(y).max(axis=0)
    failures = {
        f"`{name}` holds NaN, infinity or a value beyond 1e150. Drop those rows, or "
        "rescale.": ~(values < 1e150).all()
        for name, values in (("G", sums), ("y", peaks))
    }
    failures["`y` is below 1e-150, and too small to square. Rescale it."] = (
        (peaks > 0) & (peaks < 1e-150)
    ).any()
    if penalty is not None:
        sizes["weights"] = penalty.weights
        _, lower, upper = penalty
        valid = (lower <= upper) & (lower < jnp.inf) & (upper > -jnp.inf)
        failures["`lower` and `upper` leave a term no finite value."] = ~valid.all()
    for name, size in sizes.items():
        valid = (size >= 0) & (size < jnp.inf)
        failures[f"`{name}` must be finite and not negative."] = ~valid.all()
    return failures


def each_target(
    solve: Callable[..., tuple[Solution, Failures]],
    y: Array,
    options: Any,
    mistakes: Failures,
) -> Checked:
    """`solve(target, options)` for each column of `y` and each row of the `options`."""
    solution, failures = jax.vmap(solve, (1, 0))(y.reshape(len(y), -1), options)
    failures = {reason: flags.any() for reason, flags in failures.items()}
    arguments = Status.of(mistakes)
    coefficients = jnp.where(arguments.ok, solution.coefficients.T, jnp.nan)
    gap, steps, alpha = jax.tree.map(
        lambda values: values.reshape(y.shape[1:]),
        (solution.gap, solution.steps, solution.alpha),
    )
    coefficients = coefficients.reshape(-1, *y.shape[1:])
    status = Status.of(mistakes | failures)
    return Checked(Solution(coefficients, gap, steps, status, alpha), arguments)
