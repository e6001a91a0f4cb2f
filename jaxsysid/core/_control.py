"""Control flow that is written once for plain calls and for transforms.

On concrete values, bookkeeping runs in NumPy between a few jitted stages, so that a
first call compiles little. Under a transform the same lines are traced.
"""

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import jax
import numpy as np
from jaxtyping import Bool, Int

from ._tracing import is_traced, namespace, round_up, under_jit

# An array here is NumPy's or JAX's by the way it is called, which no static type says.
if TYPE_CHECKING:
    Array = Any
else:
    from jaxtyping import Array

Tree = TypeVar("Tree")
Function = TypeVar("Function", bound=Callable[..., Any])


def settle(tree: Tree) -> Tree:
    """A stage's output as NumPy arrays, unless it is traced."""
    return tree if is_traced(tree) else jax.tree.map(np.asarray, tree)


def by_column(values: Any) -> Any:
    """The same matrix, stored so that NumPy is quick on a few long columns."""
    return values if is_traced(values) else np.asfortranarray(values)


def materialised(tree: Tree) -> Tree:
    """The same values, which XLA may not compute anew for each of their readers."""
    return jax.lax.optimization_barrier(tree) if is_traced(tree) else tree


def frozen(tree: Tree) -> Tree:
    """The same values, with no derivative."""
    return jax.lax.stop_gradient(tree) if is_traced(tree) else tree


def staged(*static: str) -> Callable[[Function], Function]:
    """Compile a function as a whole when its arguments are traced, and only then."""

    def decorate(function: Function) -> Function:
        compiled = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            version = compiled if is_traced(arguments) or under_jit() else function
            return version(*arguments, **options)

        return cast(Function, call)

    return decorate


def either(flag: Any, yes: Tree, no: Tree) -> Tree:
    """One of two pytrees of one structure."""
    if not is_traced(flag):
        return yes if flag else no
    return jax.tree.map(lambda a, b: jax.numpy.where(flag, a, b), yes, no)


def each(function: Callable[[Any], Tree], arguments: Any) -> Tree:
    """`function` of each slice along the first axis, stacked."""
    if is_traced(arguments):
        return jax.lax.map(function, arguments)
    results = [
        function(jax.tree.map(operator.itemgetter(index), arguments))
        for index in range(len(jax.tree.leaves(arguments)[0]))
    ]
    return jax.tree.map(lambda *parts: namespace(parts).stack(parts), *results)


def iterate(
    unfinished: Callable[[Tree], Any], step: Callable[[Tree], Tree], state: Tree
) -> Tree:
    """Apply `step` while `unfinished(state)`."""
    if under_jit():
        return jax.lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def one_by_one(function: Callable[..., Tree], *arguments: Any) -> Tree:
    """`function(*arguments)` with no derivative. On a CPU, `vmap` of it is a loop.

    In lockstep a batch waits for its slowest member and takes both sides of every
    branch. An accelerator gains more from the lockstep than it loses.
    """
    if is_traced(arguments) and jax.default_backend() == "cpu":
        function = jax.custom_batching.sequential_vmap(function)
    return function(*frozen(arguments))


def in_turn(function: Callable[..., Tree], *arguments: Any) -> Tree:
    """`function(*arguments)`, derivative and all. On a CPU, `vmap` of it is a loop.

    One member's intermediate arrays stay in the cache, where a whole batch's would not.
    """
    if not is_traced(arguments) or jax.default_backend() != "cpu":
        return function(*arguments)
    looped = jax.custom_jvp(jax.custom_batching.sequential_vmap(function))
    looped.defjvp(functools.partial(jax.jvp, function))
    return looped(*arguments)


def padded_size(size: int) -> int:
    """The least of 32, 48, 64, 96, 128, ... that holds `size`."""
    return round_up(max(size, 32))


def nearest(
    flags: Bool[Array, "sample *column"],
) -> tuple[Int[Array, "sample *column"], Int[Array, "sample *column"]]:
    """The last flagged row up to each row, or −1, and the next, or the length."""
    xp, size = namespace(flags), len(flags)
    rows = np.arange(size).reshape(-1, *[1] * (flags.ndim - 1))
    before, after = xp.where(flags, rows, -1), xp.where(flags, rows, size)
    if xp is np:
        return np.maximum.accumulate(before), np.minimum.accumulate(after[::-1])[::-1]
    return jax.lax.cummax(before), jax.lax.cummin(after, reverse=True)


def ratio(numerator: Any, denominator: Any, default: Any = 0) -> Any:
    """The quotient, or `default` where the denominator is not positive."""
    xp = namespace(numerator, denominator, default)
    positive = denominator > 0
    return xp.where(positive, numerator / xp.where(positive, denominator, 1), default)


def masked_median(values: Any, mask: Any) -> Any:
    """The median along the first axis of the values under `mask`; ∞ if none are."""
    xp = namespace(values, mask)
    ordered = xp.sort(xp.where(mask, values, np.inf), axis=0)
    count = mask.sum(axis=0, keepdims=True)
    return xp.take_along_axis(ordered, xp.minimum(count // 2, len(values) - 1), 0)[0]
