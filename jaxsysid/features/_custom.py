"""Libraries of users' own functions."""

import contextlib
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Inexact, Int

from ._basis import Group, Points, Table
from ._library import Expansion, Library
from ._terms import Factor, Variables


class _Functions(Table):
    """A row is a position in the functions' joined outputs."""

    functions: tuple[Callable[..., Any], ...]
    arities: tuple[int, ...] = eqx.field(static=True)

    def evaluate(
        self, rows: Int[Array, "term 1"], points: Points
    ) -> Inexact[Array, "term sample"]:
        def at(*point: Array) -> Array:
            calls = zip(self.functions, self.arities, strict=True)
            return jnp.concatenate([jnp.ravel(f(*point[:arity])) for f, arity in calls])

        values = jax.vmap(at, in_axes=1, out_axes=1)(points.x, points.u)
        return values.astype(jnp.result_type(values, points.x))[rows[:, 0]]


class Custom(Library):
    """Named functions of the state, written with `jax.numpy`.

    A function of two arguments is given the state and the inputs. It returns a number,
    or one number a state variable, which makes one term each. A function that is an
    Equinox module keeps its parameters as leaves, where `grad` reaches them.

    >>> Custom({"x/y": lambda x: x[0] / x[1], "tanh": jnp.tanh}).terms(["x", "y"])
    ('x/y', 'tanh(x)', 'tanh(y)')
    """

    labels: tuple[str, ...] = eqx.field(static=True)
    table: _Functions

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        if not isinstance(functions, Mapping) or not functions:
            raise TypeError('`Custom` takes a dict such as {"name": function}.')
        for label, function in functions.items():
            if not (isinstance(label, str) and label and callable(function)):
                raise TypeError(
                    f"`Custom` maps names to functions, not {label!r}: {function!r}."
                )
        self.labels = tuple(functions)
        self.table = _Functions(
            tuple(map(NamedFunction, functions, functions.values())),
            tuple(map(_arity, functions.values())),
        )

    def count_terms(self, variables: Variables) -> int:
        return len(self._labels(variables))

    def expand(self, variables: Variables) -> Expansion:
        terms = [(Factor("custom", label=label),) for label in self._labels(variables)]
        rows = np.arange(len(terms), dtype=np.int32)[:, None]
        yield Group((self.table,), (rows,)), terms  # pyright: ignore[reportArgumentType]

    def _labels(self, variables: Variables) -> list[str]:
        labels = []
        table = zip(self.labels, self.table.functions, self.table.arities, strict=True)
        for label, function, arity in table:
            arguments = [np.ones(len(names)) for names in variables[:arity]]
            shape = _output_shape(label, function, arguments)
            if math.prod(shape) == 1:
                labels.append(label)
            elif shape == (len(variables.states),):
                labels.extend(f"{label}({name})" for name in variables.states)
            else:
                raise ValueError(
                    f"The custom term {label!r} returns shape {shape}, but must return "
                    "a number, or one number a state variable."
                )
        return labels


class NamedFunction(eqx.Module):
    """A callable whose arrays are leaves and whose code is not, as `jax.jit` needs."""

    arrays: Any
    code: Any = eqx.field(static=True)
    name: str = eqx.field(static=True)

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self.arrays, self.code = eqx.partition(function, eqx.is_array)

    def __call__(self, *arguments: Any) -> Any:
        return eqx.combine(self.arrays, self.code)(*arguments)


def _arity(function: Callable[..., Any]) -> int:
    """2 if the function requires the inputs as well as the state, else 1."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return 2
    except ValueError:  # a builtin with no signature
        pass
    return 1


def _output_shape(
    label: str, function: Callable[..., Any], arguments: list[np.ndarray]
) -> tuple[int, ...]:
    try:
        # JAX clamps an index past the end, where NumPy raises; so try NumPy's arrays.
        with np.errstate(all="ignore"), contextlib.suppress(AttributeError):
            jax.eval_shape(lambda: function(*arguments))
        return jax.eval_shape(lambda *given: function(*given), *arguments).shape
    except IndexError as error:
        raise ValueError(
            f"The custom term {label!r} reads a variable that the data lack: {error}."
        ) from error
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"The custom term {label!r} cannot be traced by JAX. Write it with "
            "`jax.numpy`, and with `jnp.where` in place of `if`."
        ) from error
